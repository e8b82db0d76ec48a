package kvplan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/yamlfile"
)

// Version is the version of the plan file.
const Version = 1

// ExactFormat is the format of keys and values for which a plan names none.
const ExactFormat = "f16"

// File is a plan as it is written, for any model that has its layers and heads.
// Zero values are defaults.
type File struct {
	// Comment is written above the plan.
	Comment string `yaml:"-"`
	// Keys and Values are the formats wherever no tier or override names others.
	Keys   string `yaml:"keys,omitempty"`
	Values string `yaml:"values,omitempty"`
	// Sink and Recent are in tokens.
	Sink       *int `yaml:"sink,omitempty"`
	Recent     *int `yaml:"recent,omitempty"`
	PageTokens int  `yaml:"page_tokens,omitempty"`
	// Calibration is the path of the moments, relative to the plan.
	Calibration string `yaml:"calibration,omitempty"`
	// KeyMaps, if false, maps only the keys whose format cannot do without.
	KeyMaps *bool `yaml:"key_maps,omitempty"`
	// Tiers is the youngest first. Without any, there is one.
	Tiers []Tier `yaml:"tiers,omitempty"`
	// Overrides apply in order.
	Overrides []Override `yaml:"overrides,omitempty"`

	// path is empty unless the plan was read from a file.
	path string
	at   places
}

// Tier is the formats of pages of some ages.
type Tier struct {
	Name string `yaml:"name,omitempty"`
	// Tokens is how many the tier holds. The last holds all older ones, and has zero.
	Tokens int    `yaml:"tokens,omitempty"`
	Keys   string `yaml:"keys,omitempty"`
	Values string `yaml:"values,omitempty"`

	at places
}

// Override changes formats in some layers, KV heads and tier. To name none is to name all.
type Override struct {
	Layers Ranges `yaml:"layers,omitempty,flow"`
	Heads  Ranges `yaml:"heads,omitempty,flow"`
	Tier   string `yaml:"tier,omitempty"`
	Keys   string `yaml:"keys,omitempty"`
	Values string `yaml:"values,omitempty"`

	at places
}

// places has where the value of each key was written, and under "" the mapping itself.
type places map[string]yamlfile.Position

func (p places) of(key string) yamlfile.Position { return cmp.Or(p[key], p[""]) }

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last int }

// MarshalYAML writes a number, or FIRST-LAST.
func (r Range) MarshalYAML() (any, error) {
	if r.First == r.Last {
		return r.First, nil
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last), nil
}

// Ranges is a set of layers or KV heads, counted from zero.
type Ranges []Range

// Only returns the fewest ranges that hold the numbers.
func Only(numbers ...int) Ranges {
	var set Ranges
	for _, n := range slices.Sorted(slices.Values(numbers)) {
		if last := len(set) - 1; last >= 0 && n <= set[last].Last+1 {
			set[last].Last = n
		} else {
			set = append(set, Range{n, n})
		}
	}
	return set
}

// selects reports whether n is in the set, or the set is empty.
func (set Ranges) selects(n int) bool {
	return len(set) == 0 || slices.ContainsFunc(set, func(r Range) bool { return r.First <= n && n <= r.Last })
}

// beyond returns a number in the set that is not below count.
func (set Ranges) beyond(count int) (int, bool) {
	for _, r := range set {
		if r.Last >= count {
			return r.Last, true
		}
	}
	return 0, false
}
