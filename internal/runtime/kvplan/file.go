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
// Zero values are defaults. The JSON Schema of plans takes its keys, limits and
// descriptions from these fields.
type File struct {
	// Comment is written above the plan.
	Comment string `yaml:"-"`
	// Keys is the format of keys wherever no tier or override names another.
	Keys string `yaml:"keys,omitempty" jsonschema:"default=f16"`
	// Values is the format of values wherever no tier or override names another.
	Values string `yaml:"values,omitempty" jsonschema:"default=f16"`
	// Sink is the number of tokens at the start of a sequence that stay exact.
	Sink *int `yaml:"sink,omitempty" jsonschema:"minimum=0,maximum=16777216,default=16"`
	// Recent is the number of tokens before a token's own page that it reads exact.
	Recent *int `yaml:"recent,omitempty" jsonschema:"minimum=0,maximum=16777216,default=32"`
	// PageTokens is the number of tokens in a page. The default is that of the kernels.
	PageTokens int `yaml:"page_tokens,omitempty" jsonschema:"minimum=16,maximum=128,multipleOf=16"`
	// Calibration is the path of the moments from `kerf calibrate`, relative to the plan.
	Calibration string `yaml:"calibration,omitempty"`
	// KeyMaps, if false, maps only the keys whose format cannot do without.
	KeyMaps *bool `yaml:"key_maps,omitempty" jsonschema:"default=true"`
	// Tiers gives formats by age, the youngest first. Without any, there is one.
	Tiers []Tier `yaml:"tiers,omitempty" jsonschema:"maxItems=3"`
	// Overrides give formats by layer and KV head. They apply in order.
	Overrides []Override `yaml:"overrides,omitempty"`
	// Select reads only some of a long context.
	Select *Select `yaml:"select,omitempty"`
	// Evict keeps only some of a long context.
	Evict *Evict `yaml:"evict,omitempty"`

	// SeededCentres makes up the centres that a calibration lacks, for a model with random weights.
	SeededCentres bool `yaml:"-"`

	// path is empty unless the plan was read from a file.
	path string
	at   places
	// tiersMisread says that the tiers have a problem already, of which others would only be echoes.
	tiersMisread bool
}

// Tier is the formats of pages of some ages.
type Tier struct {
	// Name is what overrides call the tier.
	Name string `yaml:"name,omitempty"`
	// Tokens is how many tokens the tier holds. The last tier holds all older ones, and gives no number.
	Tokens int `yaml:"tokens,omitempty" jsonschema:"minimum=1,maximum=16777216"`
	// Keys is the format of the tier's keys. The default is the plan's.
	Keys string `yaml:"keys,omitempty"`
	// Values is the format of the tier's values. The default is the plan's.
	Values string `yaml:"values,omitempty"`

	at places
}

// Override changes formats in some layers, KV heads and tier. To name none is to name all.
type Override struct {
	// Layers is the layers to change. The default is all.
	Layers Ranges `yaml:"layers,omitempty,flow"`
	// Heads is the KV heads to change. The default is all.
	Heads Ranges `yaml:"heads,omitempty,flow"`
	// Tier is the name of the tier to change. The default is all.
	Tier string `yaml:"tier,omitempty"`
	// Keys is the new format of the keys.
	Keys string `yaml:"keys,omitempty"`
	// Values is the new format of the values.
	Values string `yaml:"values,omitempty"`

	at      places
	misread bool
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
