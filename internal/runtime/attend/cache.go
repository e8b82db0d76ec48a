// Package attend owns the KV pools on a kernel.Device, and launches the attention
// kernels on them.
package attend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Cache is the KV cache of one model.
type Cache struct {
	dev kernel.Device
	// runs is by layer.
	runs     [][]*run
	stacks   []*stack
	limits   batch.Limits
	geometry pages.Geometry
	works    []*work
	// counts sizes the pools, and hostSlots their counterparts in host.
	counts, hostSlots pages.Counts
	host              [pages.MaxPools]hostPool

	// Runs take turns with these buffers.
	queries, partials, stats, arrivals kernel.Ptr
	// scratch holds exact pages on their way from one tier to the next.
	scratch      kernel.Ptr
	scratchBytes int64
	// scores and picks have scoreWords each. They and the rest serve selection and eviction, and are zero without.
	scores, picks, rawScores kernel.Ptr
	scoreWords               int
	pruning                  *pruning
	owned                    []kernel.Ptr
}

// New loads the plan's kernels, and allocates all but the pools. A pinned entry is
// preferred to any other of its head dim, formats and page size.
func New(dev kernel.Device, lib *kernel.Library, layers []model.Attention, plan *kvplan.Plan, limits batch.Limits,
	pinned ...*kernel.Attention,
) (*Cache, error) {
	if err := checkPlan(layers, plan); err != nil {
		return nil, err
	}
	if err := missing(lib, layers, plan, pinned); err != nil {
		return nil, err
	}
	c := &Cache{dev: dev, limits: limits, geometry: plan.Geometry}
	for i, layer := range layers {
		c.runs = append(c.runs, c.cut(i, &layer, plan.Heads[i], func(pair kvplan.Pair) *kernel.Attention {
			return choose(lib, needOf(layer.HeadDim, layer.Heads/layer.KVHeads, pair, plan.Geometry.PageTokens), pinned)
		}))
	}
	l := &loader{dev: dev, lib: lib, loaded: map[string]any{}, sequences: limits.Sequences}
	if plan.Sparsity.Evict.On() {
		c.pruning = c.newPruning()
	}
	for _, s := range c.stacks {
		if s.selects {
			s.work.sparsity = &plan.Sparsity
		}
		if err := l.loadStack(s, plan.Geometry.Tiers, c.evicts(s)); err != nil {
			return nil, err
		}
	}
	multiprocessors := dev.Info().Multiprocessors
	for _, r := range slices.Concat(c.runs...) {
		r.schedule = r.work.scheduleFor(r.demand(multiprocessors))
	}
	for _, w := range c.works {
		w.allocate()
	}
	if err := c.allocateBuffers(); err != nil {
		return nil, errors.Join(fmt.Errorf("attention buffers for %d rows: %w", limits.Rows, err), c.Close())
	}
	if err := c.uploadConstants(plan); err != nil {
		return nil, errors.Join(fmt.Errorf("attention constants: %w", err), c.Close())
	}
	return c, nil
}

func (c *Cache) allocateBuffers() (err error) {
	var queries, partials, results int64
	for _, r := range slices.Concat(c.runs...) {
		heads, headDim, slots := int64(r.heads()), int64(r.layer.HeadDim), int64(r.work.maxSlots(r.schedule))
		queries = max(queries, 2*int64(c.limits.Rows)*heads*headDim)
		partials, results = max(partials, 4*slots*heads*headDim), max(results, slots*heads)
		if r.work.geometry.Tiers > 1 {
			c.scratchBytes = max(c.scratchBytes, int64(r.work.maxJobs(c.limits.Rows))*r.pageBytes(Exact))
		}
	}
	scores, raw := c.sizeSparse()
	c.scoreWords = scores
	for _, buffer := range []struct {
		ptr   *kernel.Ptr
		bytes int64
	}{
		{&c.queries, queries}, {&c.partials, partials}, {&c.stats, 8 * results}, {&c.arrivals, 4 * results},
		{&c.scratch, c.scratchBytes}, {&c.scores, 4 * int64(scores)}, {&c.picks, 4 * int64(scores)}, {&c.rawScores, 4 * int64(raw)},
	} {
		if buffer.bytes > 0 && err == nil {
			*buffer.ptr, err = c.alloc(buffer.bytes)
		}
	}
	for _, w := range c.works {
		if err == nil {
			w.uploaded, err = c.alloc(4 * int64(cap(w.words)))
		}
	}
	if err == nil && c.pruning != nil {
		c.pruning.uploaded, err = c.alloc(4 * int64(cap(c.pruning.words)))
	}
	if err == nil && scores > 0 {
		// Shortlist loads the scores past a row's last too.
		err = c.dev.Fill(c.scores, 4*int64(scores), 0)
	}
	if err != nil {
		return err
	}
	return c.dev.Fill(c.arrivals, 4*results, 0)
}

func (c *Cache) uploadConstants(plan *kvplan.Plan) (err error) {
	frequencies := map[string]kernel.Ptr{}
	for i, runs := range c.runs {
		for _, r := range runs {
			table := ropeTable(r.layer)
			key := string(asBytes(table))
			if frequencies[key] == 0 {
				if frequencies[key], err = upload(c, table); err != nil {
					return err
				}
			}
			r.frequencies = frequencies[key]
			if maps := packMaps(plan.Heads[i][r.firstKVHead:][:r.kvHeads], r.layer.HeadDim); maps != nil {
				if r.maps, err = upload(c, maps); err != nil {
					return err
				}
			}
		}
	}
	return c.uploadSparse(plan)
}

// ropeTable returns a layer's frequencies, and then a byte for the axis of each.
func ropeTable(l *model.Attention) []float32 {
	span := len(l.RopeFrequencies)
	table := append(slices.Clone(l.RopeFrequencies), make([]float32, span/4)...)
	copy(asBytes(table[span:]), l.RopeAxes)
	return table
}

func upload[T int32 | float32](c *Cache, numbers []T) (kernel.Ptr, error) {
	p, err := c.alloc(4 * int64(len(numbers)))
	if err != nil {
		return 0, err
	}
	return p, c.dev.Write(p, asBytes(numbers))
}

func (c *Cache) alloc(bytes int64) (kernel.Ptr, error) {
	p, err := c.dev.Alloc(bytes)
	if err == nil {
		c.owned = append(c.owned, p)
	}
	return p, err
}

func asBytes[T int32 | float32](words []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}

// Queries returns the queries that the last Attend made for its last run of heads with
// equal formats: [row][head][channel] in the keys' exact code, after RoPE, the key map,
// the keys' rotation and the score scale.
func (c *Cache) Queries() kernel.Ptr { return c.queries }

// Close frees the pools and the buffers.
func (c *Cache) Close() error {
	var err error
	for _, p := range c.owned {
		err = cmp.Or(err, c.dev.Free(p))
	}
	c.owned = nil
	return err
}
