package spec

import (
	"fmt"

	"github.com/kerf/kerf/internal/yamlfile"
)

// object is a mapping of a spec, with a fixed set of keys.
type object struct{ *yamlfile.Object }

// object reads n as a mapping of the given keys. Messages call it what.
func (r *reader) object(n *yamlfile.Node, what string, keys ...string) *object {
	return &object{r.Object(n, what, keys...)}
}

// multiple reads a multiple of step, from step to most.
func (o *object) multiple(key string, fallback, step, most int64) int {
	remedy := fmt.Sprintf("use a multiple of %d from %d to %d", step, step, most)
	if step == 1 {
		remedy = fmt.Sprintf("use a whole number from 1 to %d", most)
	}
	return int(o.Whole(key, fallback, remedy, func(v int64) bool { return v >= step && v <= most && v%step == 0 }))
}

// between reads a number from least to most, or zero if there is none.
func (o *object) between(key string, least, most float64) float64 {
	n := o.Values[key]
	if n == nil {
		return 0
	}
	v, ok := n.Number()
	if !ok || v < least || v > most {
		o.Refuse(key, fmt.Sprintf("use a number from %g to %g, or remove it", least, most))
		return 0
	}
	return v
}

// misfit reports m, unless it is nil, at the format that key names.
func (o *object) misfit(key string, m *misfit) {
	if m != nil {
		o.Add(o.Values[key].At, m.cause, m.remedy)
	}
}
