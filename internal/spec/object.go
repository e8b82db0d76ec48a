package spec

import (
	"fmt"
	"math"
	"slices"
)

// object is a mapping with a fixed set of keys.
type object struct {
	*problems
	at   position
	what string
	// values is nil if the node is not a mapping.
	values map[string]*node
	// misspelt holds the keys that an unknown one resembles: one slip is one problem.
	misspelt map[string]bool
}

// object reads n as a mapping of the given keys. Messages call it what.
func (ps *problems) object(n *node, what string, keys ...string) *object {
	o := &object{problems: ps, at: n.at, what: what, misspelt: map[string]bool{}}
	if n.kind != mappingKind {
		ps.add(n.at, fmt.Sprintf("%s must be a mapping, and this is %s", what, n.describe()), fmt.Sprintf("write {%s: …}", keys[0]))
		return o
	}
	o.values = map[string]*node{}
	for _, f := range n.fields {
		if slices.Contains(keys, f.key) {
			o.values[f.key] = f.value
			continue
		}
		remedy := "use " + oneOf(keys)
		if near, ok := nearest(f.key, keys); ok {
			remedy = fmt.Sprintf("did you mean %q?", near)
			o.misspelt[near] = true
		}
		ps.add(f.at, fmt.Sprintf("unknown key %q in %s", f.key, what), remedy)
	}
	return o
}

func (o *object) require(key, remedy string) {
	if o.values != nil && o.values[key] == nil && !o.misspelt[key] {
		o.add(o.at, fmt.Sprintf("%s needs %q", o.what, key), remedy)
	}
}

// refuse reports that the value of key, which is present, is wrong.
func (o *object) refuse(key, remedy string) {
	n := o.values[key]
	o.add(n.at, fmt.Sprintf("%s cannot be %s", key, n.describe()), remedy)
}

// whole returns the number at key, or fallback if there is none. If the value
// is not a whole number that valid accepts, it adds a problem and returns zero.
func (o *object) whole(key string, fallback int64, remedy string, valid func(int64) bool) int64 {
	n := o.values[key]
	if n == nil {
		return fallback
	}
	v, ok := n.number()
	if !ok || v != math.Trunc(v) || math.Abs(v) > 1<<53 || !valid(int64(v)) {
		o.refuse(key, remedy)
		return 0
	}
	return int64(v)
}

// multiple reads a multiple of step, from step to most.
func (o *object) multiple(key string, fallback, step, most int64) int {
	remedy := fmt.Sprintf("use a multiple of %d from %d to %d", step, step, most)
	if step == 1 {
		remedy = fmt.Sprintf("use a whole number from 1 to %d", most)
	}
	return int(o.whole(key, fallback, remedy, func(v int64) bool { return v >= step && v <= most && v%step == 0 }))
}

// between reads a number from least to most, or zero if there is none.
func (o *object) between(key string, least, most float64) float64 {
	n := o.values[key]
	if n == nil {
		return 0
	}
	v, ok := n.number()
	if !ok || v < least || v > most {
		o.refuse(key, fmt.Sprintf("use a number from %g to %g, or remove it", least, most))
		return 0
	}
	return v
}

// misfit reports m, unless it is nil, at the format that key names.
func (o *object) misfit(key string, m *misfit) {
	if m != nil {
		o.add(o.values[key].at, m.cause, m.remedy)
	}
}

// choice returns the word at key, or fallback if there is none. If the value
// is not among the words, it adds a problem and returns "".
func (o *object) choice(key, fallback string, words ...string) string {
	n := o.values[key]
	switch {
	case n == nil:
		return fallback
	case n.kind != scalarKind:
		o.refuse(key, "use "+oneOf(words))
	case slices.Contains(words, n.text):
		return n.text
	default:
		o.add(n.at, fmt.Sprintf("%s %s is not supported", key, n.describe()), "use "+oneOf(words))
	}
	return ""
}

// entries returns the items of a section that is a list. It may be absent or empty.
func (ps *problems) entries(n *node, section string) []*node {
	if n == nil {
		return nil
	}
	if n.kind != listKind && n.kind != emptyKind {
		ps.add(n.at, fmt.Sprintf("%s must be a list, and this is %s", section, n.describe()), "start each entry with `- `")
	}
	return n.items
}
