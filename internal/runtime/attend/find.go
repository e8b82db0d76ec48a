package attend

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Need is an attention entry that a model calls for.
type Need struct {
	HeadDim, Group int
	Keys, Values   string
	// PageTokens is zero when any size will do.
	PageTokens int
}

func needOf(headDim, group int, pair kvplan.Pair, pageTokens int) Need {
	return Need{HeadDim: headDim, Group: group, Keys: pair.Keys.Name, Values: pair.Values.Name, PageTokens: pageTokens}
}

func (n Need) String() string {
	text := fmt.Sprintf("head dim %d with %s keys and %s values", n.HeadDim, n.Keys, n.Values)
	if n.PageTokens != 0 {
		text += fmt.Sprintf(" in pages of %d tokens", n.PageTokens)
	}
	return text
}

// servedBy leaves the group out, because an entry serves any.
func (n Need) servedBy(a *kernel.Attention) bool {
	return a.HeadDim == n.HeadDim && a.Keys == n.Keys && a.Values == n.Values && (n.PageTokens == 0 || a.PageTokens == n.PageTokens)
}

// MissingError lists the entries that no kernel folder has.
type MissingError struct{ Needs []Need }

func (e *MissingError) Error() string {
	var needs []string
	for _, n := range e.Needs {
		needs = append(needs, n.String())
	}
	return "no GPU kernel serves " + strings.Join(needs, ", or ")
}

// Missing returns a *MissingError with all that the plan lacks, or nil.
func Missing(lib *kernel.Library, layers []model.Attention, plan *kvplan.Plan) error {
	return missing(lib, layers, plan, nil)
}

func missing(lib *kernel.Library, layers []model.Attention, plan *kvplan.Plan, pinned []*kernel.Attention) error {
	var needs []Need
	for i, layer := range layers {
		for _, head := range plan.Heads[i] {
			for _, pair := range head.Tiers {
				n := needOf(layer.HeadDim, layer.Heads/layer.KVHeads, pair, plan.Geometry.PageTokens)
				if !slices.Contains(needs, n) && choose(lib, n, pinned) == nil {
					needs = append(needs, n)
				}
			}
		}
	}
	if needs == nil {
		return nil
	}
	return &MissingError{needs}
}

// Find picks the entry to serve a layer with; pageTokens 0 accepts any page size.
// Any entry of the right head dim and formats serves any query group, so the first
// one built for this group wins, and then the one that wastes the least on it.
func Find(lib *kernel.Library, headDim, group int, pair kvplan.Pair, pageTokens int) (*kernel.Attention, error) {
	n := needOf(headDim, group, pair, pageTokens)
	if a := choose(lib, n, nil); a != nil {
		return a, nil
	}
	return nil, &MissingError{[]Need{n}}
}

func choose(lib *kernel.Library, n Need, pinned []*kernel.Attention) (best *kernel.Attention) {
	if i := slices.IndexFunc(pinned, n.servedBy); i >= 0 {
		return pinned[i]
	}
	for i := range lib.Attention {
		switch a := &lib.Attention[i]; {
		case !n.servedBy(a):
		case a.Group == n.Group:
			return a
		case best == nil || fitsBetter(warpHeads(lib, a), warpHeads(lib, best), n.Group):
			best = a
		}
	}
	return best
}

func warpHeads(lib *kernel.Library, a *kernel.Attention) int {
	return max(1, lib.Kernel(a.Decode).Constants["warp_heads"])
}

// fitsBetter prefers fewer readings of each page, and then fewer idle heads.
func fitsBetter(heads, other, group int) bool {
	if intmath.CeilDiv(group, heads) != intmath.CeilDiv(group, other) {
		return heads > other
	}
	return heads < other
}
