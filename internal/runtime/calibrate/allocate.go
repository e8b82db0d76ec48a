package calibrate

import (
	"cmp"
	"maps"
	"slices"
)

// offer is one way to store a layer.
type offer struct {
	bytes int
	kl    float64
}

// route is a choice for each of the first layers, with their total bytes and KL.
type route struct {
	offer
	choice int
	before *route
}

// allocate picks an offer for each layer, for the least total KL within the
// budget. It returns nil if even the smallest do not fit. The answer is exact: after
// each layer it keeps every route that no other beats in both bytes and KL.
func allocate(layers [][]offer, budget int) []int {
	routes := []*route{{}}
	for _, offers := range layers {
		best := map[int]*route{}
		for _, before := range routes {
			for choice, o := range offers {
				total := offer{before.bytes + o.bytes, before.kl + o.kl}
				if rival := best[total.bytes]; total.bytes <= budget && (rival == nil || total.kl < rival.kl) {
					best[total.bytes] = &route{total, choice, before}
				}
			}
		}
		if routes = frontier(best); len(routes) == 0 {
			return nil
		}
	}
	choices, r := make([]int, len(layers)), routes[len(routes)-1]
	for layer := range slices.Backward(choices) {
		choices[layer], r = r.choice, r.before
	}
	return choices
}

// frontier returns the routes along which KL falls as bytes rise.
func frontier(byBytes map[int]*route) []*route {
	var kept []*route
	for _, r := range slices.SortedFunc(maps.Values(byBytes), func(a, b *route) int { return cmp.Compare(a.bytes, b.bytes) }) {
		if len(kept) == 0 || r.kl < kept[len(kept)-1].kl {
			kept = append(kept, r)
		}
	}
	return kept
}
