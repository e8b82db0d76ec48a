package chat

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

const maxJSONDepth = 200

var jsonEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\n': `\n`, '\r': `\r`, '\t': `\t`, '\b': `\b`, '\f': `\f`}

// jsonWriter writes what Python's json.dumps does, since any other spelling would be other tokens.
type jsonWriter struct {
	strings.Builder
	asciiOnly, sortKeys bool
	multiline           bool
	indent              string
	comma, colon        string
}

// toJSON is transformers' tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False).
func toJSON(args []jinja.Value, options map[string]jinja.Value) (jinja.Value, error) {
	option := func(position int, name string) jinja.Value {
		if position < len(args) {
			return args[position]
		}
		if value, ok := options[name]; ok {
			return value
		}
		return jinja.None()
	}
	w := &jsonWriter{
		asciiOnly: option(1, "ensure_ascii").IsTruthy(),
		sortKeys:  option(4, "sort_keys").IsTruthy(),
		comma:     ", ",
		colon:     ": ",
	}
	if indent := option(2, "indent"); indent.IsInt() {
		w.multiline, w.comma, w.indent = true, ",", strings.Repeat(" ", max(0, int(indent.AsInt())))
	} else if indent.IsString() {
		w.multiline, w.comma, w.indent = true, ",", indent.AsString()
	}
	if pair := option(3, "separators"); pair.IsList() && pair.AsList().Len() == 2 {
		w.comma, w.colon = pair.AsList().Get(0).AsString(), pair.AsList().Get(1).AsString()
	}
	err := w.value(args[0], 0)
	return jinja.NewString(w.String()), err
}

func (w *jsonWriter) value(v jinja.Value, depth int) error {
	switch {
	case depth > maxJSONDepth:
		return errors.New("tojson: the value contains itself or is nested too deeply")
	case w.Len() > maxOutputBytes:
		return errOutputTooLong
	case v.IsNone():
		w.WriteString("null")
	case v.IsBool():
		fmt.Fprint(w, v.AsBool())
	case v.IsInt():
		fmt.Fprint(w, v.AsInt())
	case v.IsFloat():
		w.WriteString(pythonFloat(v.AsFloat()))
	case v.IsString():
		w.quoted(v.AsString())
	case v.IsList():
		return w.container("[", "]", v.AsList().Len(), depth, func(i int) error {
			return w.value(v.AsList().Get(i), depth+1)
		})
	case v.IsDict():
		return w.dict(v.AsDict(), depth)
	default:
		return errors.New("tojson: the value is undefined or a function")
	}
	return nil
}

func (w *jsonWriter) dict(d *jinja.Dict, depth int) error {
	keys := d.Keys
	if w.sortKeys {
		keys = slices.Sorted(slices.Values(keys))
	}
	return w.container("{", "}", len(keys), depth, func(i int) error {
		w.quoted(keys[i])
		w.WriteString(w.colon)
		return w.value(d.Data[keys[i]], depth+1)
	})
}

func (w *jsonWriter) container(opening, closing string, length, depth int, item func(int) error) error {
	w.WriteString(opening)
	for i := range length {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.newline(depth + 1)
		if err := item(i); err != nil {
			return err
		}
	}
	if length > 0 {
		w.newline(depth)
	}
	w.WriteString(closing)
	return nil
}

func (w *jsonWriter) newline(depth int) {
	if w.multiline {
		w.WriteString("\n" + strings.Repeat(w.indent, depth))
	}
}

func (w *jsonWriter) quoted(text string) {
	w.WriteByte('"')
	for _, r := range text {
		if escape, ok := jsonEscapes[r]; ok {
			w.WriteString(escape)
		} else if r < ' ' || w.asciiOnly && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		} else {
			w.WriteRune(r)
		}
	}
	w.WriteByte('"')
}

func pythonFloat(x float64) string {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	if x == math.Trunc(x) {
		return strconv.FormatFloat(x, 'f', 1, 64)
	}
	return strconv.FormatFloat(x, 'f', -1, 64)
}
