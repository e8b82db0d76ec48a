package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// The limits on the JSON of one conversation: its tools, arguments and variables.
const (
	maxValues      = 1 << 17
	maxNesting     = 64
	maxStringBytes = 1 << 20 // A template that expects a list makes a value of each character.
)

// jsonReader reads JSON as Python's json.loads does: keys keep their order, and 1 differs from 1.0.
type jsonReader struct {
	decoder *json.Decoder
	values  int
}

// read takes blank text as null.
func (r *jsonReader) read(text string) (jinja.Value, error) {
	text = cmp.Or(strings.TrimSpace(text), "null")
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return jinja.None(), fmt.Errorf("not valid JSON: %w", err)
	}
	r.decoder = json.NewDecoder(strings.NewReader(text))
	r.decoder.UseNumber()
	return r.value(0)
}

// readObject takes null as an empty object.
func (r *jsonReader) readObject(text string) (jinja.Value, error) {
	value, err := r.read(text)
	switch {
	case err != nil || value.IsDict():
		return value, err
	case value.IsNone():
		return jinja.NewDict(), nil
	}
	return value, errors.New("not a JSON object")
}

func (r *jsonReader) value(depth int) (jinja.Value, error) {
	if r.values++; r.values > maxValues {
		return jinja.None(), fmt.Errorf("the conversation's JSON has more than %d keys and values", maxValues)
	}
	token, err := r.decoder.Token()
	switch token := token.(type) {
	case json.Delim:
		return r.container(token, depth+1)
	case json.Number:
		if _, err := token.Float64(); err != nil {
			return jinja.None(), errors.New("a number is too large")
		}
	case string:
		if len(token) > maxStringBytes {
			return jinja.None(), errors.New("a string is longer than the limit of 1 MiB")
		}
	}
	return jinja.FromGoValue(token), err
}

func (r *jsonReader) container(opening json.Delim, depth int) (jinja.Value, error) {
	if depth > maxNesting {
		return jinja.None(), fmt.Errorf("nested more than %d deep", maxNesting)
	}
	var items []jinja.Value // An object's keys and values come in turn.
	for r.decoder.More() {
		item, err := r.value(depth)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := r.decoder.Token(); err != nil || opening == '[' {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for i := 0; i < len(items); i += 2 {
		object.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return object, nil
}
