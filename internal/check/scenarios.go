package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// scenario is a few steps over a few sequences, on a fresh cache.
type scenario struct {
	name                   string
	layers, kvHeads, group int
	sink, recent           int
	// history is the number of tokens that each sequence starts with. They are
	// written straight into the pools.
	history []int
	// steps has, for each step, the number of tokens that each sequence adds.
	steps [][]int
	// padding is the number of rows that a step has beyond its tokens.
	padding int
	// replay runs steps of single tokens from graphs, captured once for each row count.
	replay bool
	// ropeSpeed multiplies the frequencies, to reach the angles of far positions.
	ropeSpeed float64
	content
}

func singles(sequences int) []int { return slices.Repeat([]int{1}, sequences) }

func scenariosFor(entry *kernel.Attention, long bool) []scenario {
	p := entry.PageTokens
	all := slices.Concat(lengthScenarios(p), groupScenarios(p), contentScenarios(p))
	if long {
		all = append(all, longScenarios()...)
	}
	for i := range all {
		s := &all[i]
		s.layers, s.kvHeads, s.group = cmp.Or(s.layers, 1), cmp.Or(s.kvHeads, 1), cmp.Or(s.group, entry.Group)
		s.ropeSpeed = cmp.Or(s.ropeSpeed, 1)
		if s.history == nil {
			s.history = make([]int, len(s.steps[0]))
		}
	}
	return all
}

func lengthScenarios(p int) []scenario {
	return []scenario{{
		name: "short prompts", sink: 1, recent: 2, padding: 2,
		steps: [][]int{{1, 15, 16, 17}, singles(4)},
	}, {
		name: "short contexts", kvHeads: 3, sink: 1, recent: 2,
		history: []int{0, 14, 15, 16}, steps: [][]int{singles(4)},
	}, {
		name: "a page that decode fills is cold at once", layers: 2, kvHeads: 2, padding: 1, replay: true,
		history: []int{p - 2, 3*p + 4}, steps: [][]int{singles(2), singles(2), singles(2)},
	}, {
		name: "a page that decode fills is cold later", sink: 1, recent: 2,
		history: []int{3*p - 1}, steps: [][]int{{1}, {2*p - 1}, {1}, {1}},
	}, {
		name: "ragged batch", kvHeads: 2, sink: 1, recent: 2, padding: 3,
		history: []int{5*p + 3, 0, 4*p + 7, 6*p - 1, 4*p - 1},
		steps:   [][]int{{1, 4*p + 6, 21, 1, 2}, {3, 1, 1, 0, 1}},
	}, {
		name: "ragged batch with no sink or recent pages", layers: 2, group: 2, ropeSpeed: 2000,
		history: []int{5, p - 1, 2 * p}, steps: [][]int{{2*p + 2, 1, 2}, singles(3)},
	}, {
		name: "long contexts", kvHeads: 2, sink: 1, recent: 2,
		history: []int{900, 2, 333}, steps: [][]int{singles(3), {1, 0, 0}, {0, 1, 5}},
	}}
}

func groupScenarios(p int) []scenario {
	var all []scenario
	for _, group := range []int{1, 3, 7, 12} {
		all = append(all, scenario{
			name: fmt.Sprint("query group ", group), kvHeads: 2, group: group, sink: group % 2, recent: 1, padding: 1,
			history: []int{4*p + 2, 3*p + 13}, steps: [][]int{{1, 2}, singles(2)},
		})
	}
	return all
}

func contentScenarios(p int) []scenario {
	sizes := func(query, key, value []float64) content { return content{sizes: [3][]float64{query, key, value}} }
	someZero, tiny, huge := []float64{0, 1}, []float64{1e-4, 1e-6, 1e-30}, []float64{3e4}
	beyond, mixed := []float64{1e5, 1e6, 1e9}, []float64{0, 1e-7, 1, 30, 1e4}
	all := []scenario{
		{name: "zero vectors", content: sizes(someZero, someZero, someZero)},
		{name: "zero values", content: sizes(nil, nil, []float64{0})},
		{name: "tiny vectors", content: sizes([]float64{1, 1e4}, tiny, tiny)},
		{name: "huge vectors", content: sizes([]float64{1e-4}, huge, huge)},
		{name: "vectors beyond f16", content: sizes(append(beyond, 1e-5), beyond, beyond)},
		{name: "vectors of all sizes", content: sizes(mixed, mixed, mixed)},
	}
	for i := range all {
		all[i].group, all[i].history, all[i].steps = 2, []int{0, 3*p + 1}, [][]int{{p + 3, 1}, singles(2)}
	}
	return append(all, scenario{
		name: "rising scores", kvHeads: 2, group: 2, sink: 1, recent: 2, content: content{rise: 0.4},
		history: []int{300, 70}, steps: [][]int{{1, 20}, singles(2)},
	}, scenario{
		name: "scores that rise again and again", kvHeads: 4, content: content{rise: 0.4, period: 53},
		history: []int{500}, steps: [][]int{{1}},
	})
}

func longScenarios() []scenario {
	many := make([]int, 48)
	for i := range many {
		many[i] = i * i * 37 % 251
	}
	return []scenario{{
		name: "thousands of tokens", kvHeads: 8, sink: 1, recent: 2, padding: 1, replay: true,
		history: []int{6000, 4095, 1500}, steps: [][]int{singles(3), singles(3), {1, 0, 0}},
	}, {
		name: "thousands of rising scores", kvHeads: 8, content: content{rise: 0.4, period: 53},
		history: []int{10000}, steps: [][]int{{1}},
	}, {
		name: "large batch", kvHeads: 8, sink: 1, recent: 2, padding: 16,
		history: many, steps: [][]int{singles(len(many))},
	}, {
		name: "long prompt", kvHeads: 2, sink: 1, recent: 2,
		history: []int{0, 2047, 2500}, steps: [][]int{{300, 1, 19}},
	}}
}
