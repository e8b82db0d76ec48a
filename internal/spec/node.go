package spec

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

type kind uint8

const (
	emptyKind kind = iota
	scalarKind
	listKind
	mappingKind
)

// node is a YAML value with aliases and merge keys resolved. An alias shares
// the children of its anchor, so nothing is copied in depth.
type node struct {
	kind   kind
	at     position
	text   string
	items  []*node
	fields []field
}

type field struct {
	key   string
	at    position
	value *node
}

func (n *node) field(key string) *field {
	if i := slices.IndexFunc(n.fields, func(f field) bool { return f.key == key }); i >= 0 {
		return &n.fields[i]
	}
	return nil
}

func (n *node) without(key string) *node {
	rest := *n
	rest.fields = slices.DeleteFunc(slices.Clone(n.fields), func(f field) bool { return f.key == key })
	return &rest
}

// number reads a scalar as YAML 1.2 does: a leading zero does not mean octal.
func (n *node) number() (float64, bool) {
	if digits, ok := strings.CutPrefix(n.text, "0x"); ok {
		v, err := strconv.ParseUint(digits, 16, 64)
		return float64(v), err == nil
	}
	v, err := strconv.ParseFloat(n.text, 64)
	return v, err == nil && !math.IsNaN(v) && !math.IsInf(v, 0)
}

// describe names the value in a message.
func (n *node) describe() string {
	switch n.kind {
	case emptyKind:
		return "empty"
	case listKind:
		return "a list"
	case mappingKind:
		return "a mapping"
	default:
		if _, ok := n.number(); ok {
			return n.text
		}
		return strconv.Quote(n.text)
	}
}
