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
	Kind  Kind
	At    Position
	Text  string
	Items []*Node
	// Fields has a mapping's entries, in order.
	Fields []Field
}

// Field is one entry of a mapping. At is where its key is.
type Field struct {
	Key   string
	At    Position
	Value *Node
}

func (n *Node) field(key string) *Field {
	if i := slices.IndexFunc(n.Fields, func(f Field) bool { return f.Key == key }); i >= 0 {
		return &n.Fields[i]
	}
	return nil
}

// Get returns a mapping's value for a key, or nil.
func (n *Node) Get(key string) *Node {
	if f := n.field(key); f != nil {
		return f.Value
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
