package yamlfile

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

var wordPattern = regexp.MustCompile(`^\w{1,32}$`)

// Object is a mapping with a fixed set of keys.
type Object struct {
	*Problems
	// At is where the mapping is.
	At   Position
	what string
	// Values is nil if the node is not a mapping.
	Values map[string]*Node
	// misspelt holds the keys that an unknown one resembles: one slip is one problem.
	misspelt map[string]bool
}

// Object reads n as a mapping of the given keys. Messages call it what.
func (ps *Problems) Object(n *Node, what string, keys ...string) *Object {
	o := &Object{Problems: ps, At: n.At, what: what, misspelt: map[string]bool{}}
	if n.Kind != Mapping {
		ps.Add(n.At, fmt.Sprintf("%s must be a mapping, and this is %s", what, n.Describe()), fmt.Sprintf("write {%s: …}", keys[0]))
		return o
	}
	o.Values = map[string]*Node{}
	for _, f := range n.Fields {
		if slices.Contains(keys, f.Key) {
			o.Values[f.Key] = f.Value
			continue
		}
		remedy := "use " + OneOf(keys)
		if outer, inner, dotted := strings.Cut(f.Key, "."); dotted && slices.Contains(keys, outer) && wordPattern.MatchString(inner) {
			remedy = fmt.Sprintf("write %s: {%s: …}", outer, inner)
			o.misspelt[outer] = true
		} else if near, ok := Nearest(f.Key, keys); ok {
			remedy = fmt.Sprintf("did you mean %q?", near)
			o.misspelt[near] = true
		}
		ps.Add(f.At, fmt.Sprintf("unknown key %q in %s", f.Key, what), remedy)
	}
	return o
}

// Misspelt reports whether an unknown key was taken for a slip for this one.
func (o *Object) Misspelt(key string) bool { return o.misspelt[key] }

// Require reports a key that is absent.
func (o *Object) Require(key, remedy string) {
	if o.Values != nil && o.Values[key] == nil && !o.misspelt[key] {
		o.Add(o.At, fmt.Sprintf("%s needs %q", o.what, key), remedy)
	}
}

// Refuse reports that the value of key, which is present, is wrong.
func (o *Object) Refuse(key, remedy string) {
	n := o.Values[key]
	o.Add(n.At, fmt.Sprintf("%s cannot be %s", key, n.Describe()), remedy)
}

// Whole returns the number at key, or fallback if there is none. If the value
// is not a whole number that valid accepts, it adds a problem and returns zero.
func (o *Object) Whole(key string, fallback int64, remedy string, valid func(int64) bool) int64 {
	n := o.Values[key]
	if n == nil {
		return fallback
	}
	v, ok := n.Number()
	if !ok || v != math.Trunc(v) || math.Abs(v) > 1<<53 || !valid(int64(v)) {
		o.Refuse(key, remedy)
		return 0
	}
	return int64(v)
}

// Choice returns the word at key, or fallback if there is none. If the value
// is not among the words, it adds a problem and returns "".
func (o *Object) Choice(key, fallback string, words ...string) string {
	n := o.Values[key]
	switch {
	case n == nil:
		return fallback
	case n.Kind != Scalar:
		o.Refuse(key, "use "+OneOf(words))
	case slices.Contains(words, n.Text):
		return n.Text
	default:
		o.Add(n.At, fmt.Sprintf("%s %s is not supported", key, n.Describe()), Suggest(n.Text, words, "use "+OneOf(words)))
	}
	return ""
}

// Entries returns the items of a section that is a list. It may be absent or empty.
func (ps *Problems) Entries(n *Node, section string) []*Node {
	if n == nil {
		return nil
	}
	if n.Kind != List && n.Kind != Empty {
		ps.Add(n.At, fmt.Sprintf("%s must be a list, and this is %s", section, n.Describe()), "start each entry with `- `")
	}
	return n.Items
}

// OtherVersion reports, and adds as a problem, a version that is not ours. The file's other keys then mean nothing.
func (ps *Problems) OtherVersion(root *Node, ours int, remedy string) bool {
	n := root.Get("version")
	if n == nil {
		return false
	}
	if v, ok := n.Number(); ok && v == float64(ours) {
		return false
	}
	ps.Add(n.At, fmt.Sprintf("version is %s, and this Kerf reads version %d", n.Describe(), ours), remedy)
	return true
}
