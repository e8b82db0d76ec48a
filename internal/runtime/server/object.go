package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
)

// object is a JSON object that is read a field at a time, so that an error can name its
// parameter. Names match exactly, the last of equal names counts, and null is the same as absent.
// A bad field reads as its fallback, and a whole body keeps the first such error.
type object struct {
	values map[string]json.RawMessage
	// path leads to the object, and ends in a dot unless it is empty.
	path  string
	first *error
}

func (o object) err() error { return *o.first }

func (o object) refuse(err error) {
	if *o.first == nil {
		*o.first = err
	}
}

func (o object) invalid(name, format string, args ...any) {
	o.refuse(invalid(o.path+name, format, args...))
}

func (o object) has(name string) bool {
	raw := o.values[name]
	return raw != nil && string(raw) != "null"
}

func (o object) require(name string) {
	if !o.has(name) {
		o.invalid(name, "is required")
	}
}

// try reports whether a field is there and has the target's type.
func (o object) try(name string, target any) bool {
	return o.has(name) && json.Unmarshal(o.values[name], target) == nil
}

// read is try for a field that has only one type.
func (o object) read(name, kind string, target any) bool {
	if o.try(name, target) {
		return true
	}
	if o.has(name) {
		o.invalid(name, "must be %s", kind)
	}
	return false
}

func (o object) text(name string) (text string) {
	o.read(name, "a string", &text)
	return text
}

// texts reads a string or a list of strings, if the field is one.
func (o object) texts(name string) (list []string, ok bool) {
	var one string
	if o.try(name, &one) {
		return []string{one}, true
	}
	// A long list of numbers is told by its start, since decoding would go on to its end.
	if start := o.firstInList(name); start != '"' && start != ']' || !o.try(name, &list) {
		return nil, false
	}
	return list, true
}

// firstInList returns the first byte after a list's opening bracket, or zero if the field is no list.
func (o object) firstInList(name string) byte {
	rest, ok := bytes.CutPrefix(o.values[name], []byte("["))
	if !ok {
		return 0
	}
	return bytes.TrimSpace(rest)[0]
}

func (o object) flag(name string, fallback bool) bool {
	o.read(name, "true or false", &fallback)
	return fallback
}

func (o object) number(name string, fallback float32, low, high float64) float32 {
	if !o.has(name) {
		return fallback
	}
	var x float64
	if !o.try(name, &x) || x < low || x > high {
		o.invalid(name, "must be a number from %g to %g", low, high)
		return fallback
	}
	return float32(x)
}

func (o object) count(name string, fallback, low, high int) int {
	if !o.has(name) {
		return fallback
	}
	var n whole
	if !o.try(name, &n) || n < whole(low) || n > whole(high) {
		o.invalid(name, "must be a whole number from %d to %d", low, high)
		return fallback
	}
	return int(n)
}

func (o object) child(name string) object {
	child := object{path: o.path + name + ".", first: o.first}
	o.read(name, "an object", &child.values)
	return child
}

func (o object) children(name string) []object {
	var list []map[string]json.RawMessage
	if !o.read(name, "a list of objects", &list) {
		return nil
	}
	children := make([]object, len(list))
	for i, values := range list {
		children[i] = object{values, fmt.Sprintf("%s%s[%d].", o.path, name, i), o.first}
	}
	return children
}

// longerThan reports, without decoding them, that a list of numbers or one in a list of such has more than most.
func (o object) longerThan(name string, most int) bool {
	for list := range bytes.SplitSeq(o.values[name], []byte("[")) {
		if list, _, _ = bytes.Cut(list, []byte("]")); bytes.Count(list, []byte(",")) >= most {
			return true
		}
	}
	return false
}

// tokens reads a list of a model's token ids.
func (o object) tokens(name string, vocab, most int) []int32 {
	if o.longerThan(name, most) {
		o.invalid(name, "has more than the limit of %d ids", most)
		return nil
	}
	var list []whole
	o.read(name, "a list of token ids", &list)
	return o.checkTokens(name, list, vocab)
}

func (o object) checkTokens(name string, list []whole, vocab int) []int32 {
	ids := make([]int32, len(list))
	for i, id := range list {
		if id < 0 || id >= whole(vocab) {
			o.invalid(name, "has the token id %d; the model's ids are 0 to %d", id, vocab-1)
			return nil
		}
		ids[i] = int32(id)
	}
	return ids
}

// whole is an integer, which may be spelled 16.0 or 1e3. In a list, null is not taken for zero.
type whole int64

var errNotWhole = errors.New("not a whole number")

func (w *whole) UnmarshalJSON(data []byte) error {
	if n, err := strconv.ParseInt(string(data), 10, 64); err == nil {
		*w = whole(n)
		return nil
	}
	const exact = 1 << 53
	x, err := strconv.ParseFloat(string(data), 64)
	if err != nil || x != math.Trunc(x) || math.Abs(x) > exact {
		return errNotWhole
	}
	*w = whole(x)
	return nil
}
