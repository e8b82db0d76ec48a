package server

import (
	"encoding/json"
	"errors"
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
func (o object) read(name, kind string, target any) {
	if o.has(name) && !o.try(name, target) {
		o.invalid(name, "must be %s", kind)
	}
}

func (o object) text(name string) (text string) {
	o.read(name, "a string", &text)
	return text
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
