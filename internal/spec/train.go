package spec

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/yamlfile"
)

const (
	minCores, maxCores = 2, 4
	maxMode            = 1 << 16
	// maxWidth limits a layer's inputs, and its outputs.
	maxWidth = 1 << 20
	// maxCoreValues limits one core, whose bonds count as multiples of bondTile.
	maxCoreValues = 1 << 26
	bondTile      = 16
	// The work of a core between two bonds grows with the square of the rank.
	maxPairRank, maxChainRank = 256, 64
)

var defaultRanks = []int{1, 2, 4, 8, 16}

// Train is the shape of a tensor train. kernel.Train has the mathematics.
type Train struct {
	In, Out []int
	// Ranks rise.
	Ranks []int
}

func (r *reader) readTrains(section *yamlfile.Node) {
	for _, entry := range r.Entries(section, "tensor_train") {
		o := r.object(entry, "a tensor_train entry", yamlfile.Keys[TrainEntry]()...)
		o.Require("in", "add the modes of the input, such as `in: [16, 16, 16]`")
		o.Require("out", "add the modes of the output, such as `out: [16, 28, 32]`")
		t := Train{In: o.modes("in"), Out: o.modes("out"), Ranks: defaultRanks}
		if o.Values["ranks"] != nil {
			t.Ranks = o.ranks(len(t.In))
		}
		if t.In != nil && t.Out != nil && t.Ranks != nil && o.coresFit(t) {
			r.addTrain(t)
		}
	}
}

// addTrain joins the ranks of entries that would have the same kernels.
func (r *reader) addTrain(t Train) {
	for i, old := range r.spec.Trains {
		if slices.Equal(old.In, t.In) && slices.Equal(old.Out, t.Out) && slices.Max(old.Ranks) == slices.Max(t.Ranks) {
			r.spec.Trains[i].Ranks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(old.Ranks, t.Ranks))))
			return
		}
	}
	r.spec.Trains = append(r.spec.Trains, t)
}

// modes returns nil if they are absent or wrong.
func (o *object) modes(key string) []int {
	modes := o.wholes(key, "mode", maxMode, "")
	if modes == nil {
		return nil
	}
	at := o.Values[key].At
	if len(modes) < minCores || len(modes) > maxCores {
		o.Add(at, fmt.Sprintf("a train has %d to %d cores, and %s gives it %d", minCores, maxCores, key, len(modes)),
			"list one mode for each core, such as [16, 16, 16] for 4096")
		return nil
	}
	width := 1.0
	for _, mode := range modes {
		width *= float64(mode)
	}
	if width > maxWidth {
		o.Add(at, fmt.Sprintf("the modes of %s multiply to %.0f, and the limit is %d", key, width, maxWidth), "use smaller modes")
		return nil
	}
	return modes
}

// ranks returns nil if they are wrong.
func (o *object) ranks(cores int) []int {
	most, hint := maxPairRank, ""
	if cores > minCores {
		most, hint = maxChainRank, fmt.Sprintf(", or two cores for up to %d", maxPairRank)
	}
	ranks := o.wholes("ranks", "rank", most, hint)
	for i := 1; i < len(ranks); i++ {
		if ranks[i] <= ranks[i-1] {
			o.Add(o.Values["ranks"].Items[i].At, fmt.Sprintf("rank %d follows %d", ranks[i], ranks[i-1]), "list each rank once, the lowest first")
			return nil
		}
	}
	return ranks
}

// wholes reads a list of numbers from 1 to most, and returns nil if it is absent or wrong.
func (o *object) wholes(key, noun string, most int, hint string) (numbers []int) {
	list := o.Values[key]
	switch {
	case list == nil:
		return nil
	case list.Kind != yamlfile.List:
		o.Refuse(key, fmt.Sprintf("write a list of %ss, such as [8, 16]", noun))
		return nil
	case len(list.Items) == 0:
		o.Add(list.At, fmt.Sprintf("%s lists no %s", key, noun), "add some, such as [8, 16]")
	}
	for _, item := range list.Items {
		v, ok := item.Number()
		if !ok || v != math.Trunc(v) || v < 1 || v > float64(most) {
			o.Add(item.At, fmt.Sprintf("a %s cannot be %s", noun, item.Describe()), fmt.Sprintf("use a whole number from 1 to %d%s", most, hint))
			return nil
		}
		numbers = append(numbers, int(v))
	}
	return numbers
}

func (o *object) coresFit(t Train) bool {
	if len(t.Out) != len(t.In) {
		o.Add(o.Values["out"].At, fmt.Sprintf("out has %d modes, and in has %d", len(t.Out), len(t.In)), "give both one for each core; a mode may be 1")
		return false
	}
	bond := intmath.RoundUp(slices.Max(t.Ranks), bondTile)
	for k := range t.In {
		values := t.In[k] * t.Out[k] * bond
		if k > 0 && k < len(t.In)-1 {
			values *= bond
		}
		if values > maxCoreValues {
			o.Add(o.Values["in"].Items[k].At, fmt.Sprintf("core %d would take %d values, and the limit is %d", k+1, values, maxCoreValues),
				"use smaller modes, more cores or a lower top rank")
			return false
		}
	}
	return true
}
