package batch

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Prune compacts one sequence's old pages, in the coldest pool of the layers with no
// window. Each KV head of each layer keeps its best tokens, in order and with their codes.
// Of equals, the earlier token is kept.
type Prune struct {
	// From is the full pages that hold the candidates, and To the fewer that take those
	// kept. Each To[i] is From[i], or a page that holds nothing.
	From, To []int32
	// Position is the place in RoPE of the sequence's next token.
	Position int
	Rule     pages.Rule
}

// Lot returns the score that the Random rule gives one of a KV head's candidates, at a position.
// The head has its number in the whole model, so sharding changes no choice.
func Lot(position, layer, kvHead, candidate int) float32 {
	return Noise(LotSeed(layer, kvHead)+uint32(position), uint32(candidate))
}

// LotSeed is what Lot adds to the position.
func LotSeed(layer, kvHead int) uint32 { return uint32(layer)<<26 + uint32(kvHead)<<20 }

// CheckPrunes refuses a pruning that would take a device outside a pool of so many pages, or
// that has more candidates than the limits allow. It allocates nothing.
func (s *Step) CheckPrunes(g pages.Geometry, pool int, limits Limits) error {
	outside := func(page int32) bool { return page < 0 || int(page) >= pool }
	for i := range s.Prunes {
		switch p := &s.Prunes[i]; {
		case i >= limits.Sequences || len(p.From) > g.PagesOf(limits.Context):
			return fmt.Errorf("pruning %d, of %d pages, is past the limits %+v", i, len(p.From), limits)
		case len(p.To) == 0 || len(p.To) >= len(p.From):
			return fmt.Errorf("pruning %d would turn %d pages into %d", i, len(p.From), len(p.To))
		case slices.ContainsFunc(p.From, outside) || slices.ContainsFunc(p.To, outside):
			return fmt.Errorf("pruning %d has a page outside the pool of %d", i, pool)
		case p.Rule < pages.Scored || p.Rule > pages.Random:
			return fmt.Errorf("pruning %d has the unknown rule %d", i, p.Rule)
		}
	}
	return nil
}
