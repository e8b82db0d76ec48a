package attend

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const warpLanes, summaryAlign = 32, 16

// run is adjacent KV heads of one layer with equal formats, which one launch serves.
type run struct {
	*stack
	// level is the run's place in its stack.
	level, layerNumber int
	layer              *model.Attention
	firstKVHead        int
	schedule           *schedule
	// maps is zero when no head is calibrated.
	frequencies, maps kernel.Ptr
	// outlooks has outlookQueries for each KV head, or is zero.
	outlooks       kernel.Ptr
	outlookQueries int
}

// stack is the runs, of any layers, with the same pools, entries and number of KV heads.
// They lie at even steps in each pool, so that one launch can encode for them all.
type stack struct {
	work    *work
	kvHeads int
	// runs has that of each level.
	runs  []*run
	exact pool
	// tiers has one element, whose pool is empty, in the exact cache.
	tiers      []tier
	appendRows generated.Append
	merge      generated.Merge
	sparse
	// pools lists those above that have pages.
	pools []*pool
}

type tier struct {
	entry   *kernel.Attention
	cold    pool
	encode  generated.Encode
	restore generated.Restore
	decode  generated.Decode
	prefill generated.Prefill
	// bulkDecode stands in for decode from bulkSequences on.
	bulkDecode generated.Decode
}

func (s *stack) coldest() *kernel.Attention { return s.tiers[len(s.tiers)-1].entry }

func (r *run) group() int { return r.layer.Heads / r.layer.KVHeads }

func (r *run) heads() int { return r.kvHeads * r.group() }

func (r *run) mapped() int32 {
	if r.maps != 0 {
		return 1
	}
	return 0
}

// workerWarps is the number of warps that read one segment, for all the run's heads.
func (r *run) workerWarps(t *tier) int {
	return r.kvHeads * intmath.CeilDiv(r.group(), t.decode.Constants["warp_heads"])
}

// demand gives each tier as many workers as the multiprocessors hold at once.
func (r *run) demand(multiprocessors int) demand {
	d := demand{group: r.group(), window: r.layer.Window, selection: r.selection(multiprocessors)}
	d.prefillFinishes = len(r.tiers) == 1 && r.tiers[0].prefill.Constants["finishes"] > 0
	for i := range r.tiers {
		t := &r.tiers[i]
		d.workers[i] = max(1, multiprocessors*t.decode.Constants["resident_blocks"]*t.decode.Threads/warpLanes/r.workerWarps(t))
		d.blockUnits[i] = t.prefill.Constants["block_units"]
	}
	return d
}

// checkPlan refuses what would make a kernel leave its buffers.
func checkPlan(layers []model.Attention, plan *kvplan.Plan) error {
	g := plan.Geometry
	if len(layers) == 0 || len(plan.Heads) != len(layers) || g.Tiers > pages.MaxTiers || g.PageTokens <= 0 {
		return fmt.Errorf("a plan of %d layers with pages %+v cannot serve %d layers", len(plan.Heads), g, len(layers))
	}
	for i, layer := range layers {
		if layer.KVHeads <= 0 || layer.Heads%layer.KVHeads != 0 || len(layer.RopeFrequencies) > layer.HeadDim/2 {
			return fmt.Errorf("layer %d has %d query heads for %d KV heads, and %d RoPE frequencies for head dim %d",
				i, layer.Heads, layer.KVHeads, len(layer.RopeFrequencies), layer.HeadDim)
		}
		if span := len(layer.RopeFrequencies); span == 0 || span%4 != 0 {
			return fmt.Errorf("RoPE turns %d channels of layer %d, and the GPU kernels need a multiple of 8; run this model on the CPU", 2*span, i)
		}
		misfit := func(h kvplan.Head) bool {
			return len(h.Tiers) != max(1, g.Tiers) || h.Map != nil && !mapFits(h.Map, layer.HeadDim)
		}
		if len(plan.Heads[i]) != layer.KVHeads || slices.ContainsFunc(plan.Heads[i], misfit) {
			return fmt.Errorf("the plan's heads, tiers or maps do not fit layer %d", i)
		}
	}
	return cmp.Or(plan.CheckWindows(layers), checkSparsity(layers, plan))
}

func mapFits(m *kvplan.KeyMap, dim int) bool {
	return len(m.Mean) == dim && len(m.Keys) == dim*dim && len(m.Queries) == dim*dim
}

// cut divides a layer's heads into runs, and puts each on its stack.
func (c *Cache) cut(number int, layer *model.Attention, heads []kvplan.Head, entryOf func(kvplan.Pair) *kernel.Attention) (runs []*run) {
	entries := make([][]*kernel.Attention, len(heads))
	for i, head := range heads {
		for _, pair := range head.Tiers {
			entries[i] = append(entries[i], entryOf(pair))
		}
	}
	first := 0
	for end := 1; end <= len(heads); end++ {
		if end == len(heads) || !slices.Equal(entries[end], entries[first]) {
			s := c.stackOf(c.workFor(layer.Window), entries[first], end-first, heads[0].Selects)
			r := &run{stack: s, level: len(s.runs), layerNumber: number, layer: layer, firstKVHead: first, outlookQueries: len(heads[0].Outlooks)}
			runs, s.runs = append(runs, r), append(s.runs, r)
			first = end
		}
	}
	return runs
}

func (c *Cache) stackOf(w *work, entries []*kernel.Attention, kvHeads int, selects bool) *stack {
	for _, s := range c.stacks {
		if s.work == w && s.kvHeads == kvHeads && s.selects == selects &&
			slices.EqualFunc(s.tiers, entries, func(t tier, a *kernel.Attention) bool { return t.entry == a }) {
			return s
		}
	}
	s := &stack{work: w, kvHeads: kvHeads, sparse: sparse{selects: selects}}
	for i, a := range entries {
		s.tiers = append(s.tiers, tier{entry: a, cold: pool{tier: i, pageBytes: int32(a.Cold.Bytes), align: int64(a.Align)}})
	}
	s.exact = pool{tier: Exact, pageBytes: int32(s.coldest().Exact.Bytes), align: int64(s.coldest().Align)}
	for tier := Exact; tier < w.geometry.Tiers; tier++ {
		s.pools = append(s.pools, s.pool(tier))
	}
	if selects {
		s.summaries = pool{tier: w.geometry.Tiers - 1, pageBytes: int32(kernel.SummaryBytes(s.coldest().HeadDim)), align: summaryAlign}
		s.pools = append(s.pools, &s.summaries)
	}
	c.stacks = append(c.stacks, s)
	return s
}

// packMaps lays the heads' maps out for append, or returns nil if none has one.
func packMaps(heads []kvplan.Head, dim int) (packed []float32) {
	if !slices.ContainsFunc(heads, func(h kvplan.Head) bool { return h.Map != nil }) {
		return nil
	}
	for _, head := range heads {
		m := head.Map
		if m == nil {
			m = IdentityMap(dim)
		}
		packed = append(append(append(packed, m.Mean...), m.Keys...), m.Queries...)
	}
	return packed
}

// IdentityMap returns the map that changes neither keys nor queries.
func IdentityMap(dim int) *kvplan.KeyMap {
	identity := make([]float32, dim*dim)
	for i := range dim {
		identity[i*dim+i] = 1
	}
	return &kvplan.KeyMap{Mean: make([]float32, dim), Keys: identity, Queries: identity}
}
