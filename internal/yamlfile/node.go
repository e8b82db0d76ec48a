// Package yamlfile reads the YAML that people write, strictly and within limits,
// and reports each problem as "FILE:LINE:COL: cause; remedy".
package yamlfile

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Kind is what a node holds.
type Kind uint8

// The kinds.
const (
	Empty Kind = iota
	Scalar
	List
	Mapping
)

// Node is a YAML value with aliases and merge keys resolved. An alias shares
// the children of its anchor, so nothing is copied in depth.
type Node struct {
	Kind   Kind
	At     Position
	Text   string
	Items  []*Node
	fields []field
}

type field struct {
	key   string
	at    Position
	value *Node
}

func (n *Node) field(key string) *field {
	if i := slices.IndexFunc(n.fields, func(f field) bool { return f.key == key }); i >= 0 {
		return &n.fields[i]
	}
	return nil
}

// Get returns a mapping's value for a key, or nil.
func (n *Node) Get(key string) *Node {
	if f := n.field(key); f != nil {
		return f.value
	}
	return nil
}

// Number reads a scalar as YAML 1.2 does: a leading zero does not mean octal.
func (n *Node) Number() (float64, bool) {
	if digits, ok := strings.CutPrefix(n.Text, "0x"); ok {
		v, err := strconv.ParseUint(digits, 16, 64)
		return float64(v), err == nil
	}
	v, err := strconv.ParseFloat(n.Text, 64)
	return v, err == nil && !math.IsNaN(v) && !math.IsInf(v, 0)
}

// Describe names the value in a message.
func (n *Node) Describe() string {
	switch n.Kind {
	case Empty:
		return "empty"
	case List:
		return "a list"
	case Mapping:
		return "a mapping"
	default:
		if _, ok := n.Number(); ok {
			return n.Text
		}
		return strconv.Quote(n.Text)
	}
}
