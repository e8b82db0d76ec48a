package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// scenario is a few steps over a few sequences, on a fresh cache.
type scenario struct {
	name                   string
	layers, kvHeads, group int
	sink, recent           int
	// tiers, if not set, is one, or none for two float formats. All have the entry's formats.
	tiers     int
	tierPages [pages.MaxTiers - 1]int
	// windows, if set, is by layer.
	windows             []int
	softCap, scoreScale float64
	// mapped gives each head a KeyMap. Calibrated keys always have one.
	mapped bool
	// history is the number of tokens that each sequence starts with. They are
	// written straight into the pools.
	history []int
	// steps has, for each step, the number of tokens that each sequence adds.
	steps [][]int
	// padding is the number of rows that a step has beyond its tokens.
	padding int
	// replay runs steps from graphs, captured once for each row count, with prefill and without.
	replay bool
	// ropeSpeed multiplies the frequencies, to reach the angles of far positions.
	ropeSpeed float64
	// dressed adds what other architectures do before the cache; see dress.
	dressed bool
	// picks, if set, is how many old pages a decode row reads, and keeps how many a pruning leaves.
	picks, keeps int
	rule         pages.Rule
	content
}

func singles(sequences int) []int { return slices.Repeat([]int{1}, sequences) }

func (s *subject) scenarios(options *Options) []scenario {
	p := s.entry.PageTokens
	all := slices.Concat(lengthScenarios(p), groupScenarios(p), contentScenarios(p), tierScenarios(p), s.scoreScenarios(),
		selectScenarios(p), s.pruneScenarios(p, options.Long))
	if options.Long {
		all = append(all, longScenarios()...)
	}
	for i := range all {
		s.complete(&all[i])
	}
	return all
}

func (s *subject) complete(c *scenario) {
	c.layers, c.kvHeads, c.group = cmp.Or(c.layers, len(c.windows), 1), cmp.Or(c.kvHeads, 1), cmp.Or(c.group, s.entry.Group)
	c.ropeSpeed, c.mapped = cmp.Or(c.ropeSpeed, 1), c.mapped || s.formats[keySide].Calibrated()
	if s.formats[keySide].Compressed() || s.formats[valueSide].Compressed() {
		c.tiers = cmp.Or(c.tiers, 1)
	}
	if c.history == nil {
		c.history = make([]int, len(c.steps[0]))
	}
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
		name: "head norms and a partial RoPE", kvHeads: 2, group: 1, dressed: true, history: []int{3, 0}, steps: [][]int{{1, 2}},
	}, {
		name: "long contexts", kvHeads: 2, sink: 1, recent: 2,
		history: []int{900, 2, 333}, steps: [][]int{singles(3), {1, 0, 0}, {0, 1, 5}},
	}, {
		name: "one graph serves unlike steps with prefill", kvHeads: 2, sink: 1, padding: 1, replay: true,
		history: []int{600, p - 1, 2*p + 3}, steps: [][]int{{1, 2, 3}, {0, 0, 6}, {1, 4, 1}},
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
		name: "skewed vectors", group: 1, content: content{reshape: skew}, steps: [][]int{{p + 2}, {1}},
	}, scenario{
		name: "constant vectors", group: 1, ropeSpeed: 1e-20, content: content{reshape: flatten}, steps: [][]int{{p + 2}, {1}},
	}, scenario{
		name: "rising scores", kvHeads: 2, group: 2, sink: 1, recent: 2, content: content{rise: 0.4},
		history: []int{300, 70}, steps: [][]int{{1, 20}, singles(2)},
	}, scenario{
		name: "a prompt's scores rise through many stages", group: 1, sink: 1, recent: 1, content: content{rise: 0.06},
		windows: []int{530}, history: []int{570}, steps: [][]int{{9}},
	}, scenario{
		name: "scores that rise again and again", kvHeads: 4, content: content{rise: 0.4, period: 53},
		history: []int{500}, steps: [][]int{{1}},
	})
}

func tierScenarios(p int) []scenario {
	mixed := []float64{0, 1e-7, 1, 30, 1e4, 1e9}
	return []scenario{{
		name: "decode through two tiers", layers: 2, group: 1, sink: 1, tiers: 2, tierPages: [2]int{2}, replay: true,
		history: []int{6*p - 1, 5}, steps: [][]int{singles(2), singles(2)},
	}, {
		name: "prefill through three tiers", kvHeads: 2, group: 1, recent: 1, tiers: 3, tierPages: [2]int{1, 1},
		history: []int{5*p - 3, 5*p + 2}, steps: [][]int{{5, 1}},
	}, {
		name: "a prompt of all sizes crosses two tiers at once", group: 1, tiers: 2, tierPages: [2]int{1},
		history: []int{2*p - 2}, steps: [][]int{{p + 4}, {1}}, content: content{sizes: [3][]float64{{1e-4, 1}, mixed, mixed}},
	}}
}

// longestWindow bounds the context that an entry's own window asks for.
const longestWindow = 1 << 13

// scoreScenarios cover what changes the scores: windows, caps, scales and maps.
func (s *subject) scoreScenarios() []scenario {
	p := s.entry.PageTokens
	all := []scenario{{
		name: "windows that start in the sink, a cold page, a recent page and the token", group: 1, sink: 1, recent: 1, tiers: 1,
		windows: []int{4*p + 1, 2*p + 11, p + 2, 1}, history: []int{4*p + 5, 4*p + 14}, steps: [][]int{{1, 4}},
	}, {
		name: "a prompt longer than its window", group: 2, padding: 1,
		windows: []int{19}, history: []int{p + 9, 3*p - 1}, steps: [][]int{{37, 1}, singles(2)},
	}, {
		name: "a window over two tiers", group: 1, sink: 1, tiers: 2, tierPages: [2]int{1},
		windows: []int{2*p + 7}, history: []int{5*p + 1, 5*p + 4}, steps: [][]int{{1, 5}},
	}, {
		name: "a soft cap and a score scale", group: 2, sink: 1, softCap: 2.5, scoreScale: 0.3,
		history: []int{3*p + 3, 2*p + 5}, steps: [][]int{{1, 3}},
	}, {
		name: "a soft cap far below some scores", group: 1, softCap: 30, content: content{sizes: [3][]float64{nil, {1, 1e3}}},
		history: []int{2*p + 3, p + 5}, steps: [][]int{{1, 3}},
	}, {
		name: "mapped keys", layers: 2, kvHeads: 2, group: 2, mapped: true, padding: 1,
		history: []int{p + 3, 5}, steps: [][]int{{1, 3}},
	}}
	if e := s.entry; e.Window != 0 || e.SoftCap != 0 || e.ScoreScale != 0 {
		length := min(e.Window, longestWindow) + 2*p
		all = append(all, scenario{
			name: "the entry's own window, cap and scale", sink: 1, recent: 1,
			windows: []int{e.Window}, softCap: e.SoftCap, scoreScale: e.ScoreScale,
			history: []int{length + p + 3, length - 1}, steps: [][]int{{1, 3}},
		})
	}
	return all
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
		name: "thousands of tokens to select from", kvHeads: 2, sink: 1, recent: 2, picks: 20,
		history: []int{9000, 2047, 100}, steps: [][]int{singles(3), singles(3)},
	}, {
		name: "large batch", kvHeads: 8, sink: 1, recent: 2, padding: 16,
		history: many, steps: [][]int{singles(len(many))},
	}, {
		name: "long prompt", kvHeads: 2, sink: 1, recent: 2,
		history: []int{0, 2047, 2500}, steps: [][]int{{300, 1, 19}},
	}, {
		name: "a long window over three tiers", kvHeads: 4, sink: 1, recent: 2, tiers: 3, tierPages: [2]int{2, 3},
		windows: []int{1500}, softCap: 50, history: []int{2047, 3000, 1400}, steps: [][]int{{1, 1, 150}, singles(3)},
	}}
}
