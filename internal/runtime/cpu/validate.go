package cpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	syscpu "golang.org/x/sys/cpu"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/runtime/kernel"
)

var errNotPositive = errors.New("the model has a size that is not positive")

func checkConfig(config backend.Config) error {
	s, limits := config.Shape, config.Limits
	switch {
	case syscpu.IsBigEndian:
		return errors.New("the CPU device needs a little-endian processor")
	case min(s.Layers, s.Hidden, s.Vocab) <= 0:
		return errNotPositive
	case len(config.Weights.Layers) != s.Layers:
		return fmt.Errorf("the model has %d layers, but weights for %d", s.Layers, len(config.Weights.Layers))
	case s.Windows != nil && (len(s.Windows) != s.Layers || slices.Min(s.Windows) < 0):
		return fmt.Errorf("the sliding windows %v do not suit %d layers", s.Windows, s.Layers)
	case min(limits.Rows, limits.Sequences, limits.Context) <= 0:
		return fmt.Errorf("the limits %+v are not all positive", limits)
	}
	if f := config.WeightFormat; f != nil && (f.Float() || quant.Supported(f) != nil) {
		return fmt.Errorf("the weights cannot be quantised to format %s", f.Name)
	}
	if err := checkBlocks(s, config.Weights); err != nil {
		return err
	}
	for i, l := range config.Weights.Layers {
		if l.Experts != nil && config.Collective == nil {
			if _, held := l.Experts.Held(); held != s.Routing.Count {
				return fmt.Errorf("layer %d has weights for %d of its %d experts", i, held, s.Routing.Count)
			}
		}
	}
	for _, t := range tensors(s, config.Weights) {
		if t.Rows != t.rows || t.Cols != t.cols || !readable(t.Matrix, config.WeightFormat) {
			return fmt.Errorf("the %s weights are not a %d×%d matrix of floats", t.name, t.rows, t.cols)
		}
	}
	return cmp.Or(checkTrains(config), checkPlan(config.Plan, s.Attention()))
}

func checkPlan(plan *kvplan.Plan, layers []model.Attention) error {
	const maxPageTokens = 128
	if plan == nil || len(plan.Heads) != len(layers) {
		return fmt.Errorf("the KV plan is not one for %d layers", len(layers))
	}
	g := plan.Geometry
	if g.PageTokens < blockTokens || g.PageTokens > maxPageTokens || g.PageTokens%blockTokens != 0 ||
		g.Tiers < 0 || g.Tiers > pages.MaxTiers || min(g.SinkPages, g.RecentPages) < 0 ||
		g.Tiers > 1 && slices.Min(g.TierPages[:g.Tiers-1]) < 1 {
		return fmt.Errorf("the page geometry %+v is impossible", g)
	}
	for layer, heads := range plan.Heads {
		if len(heads) != layers[layer].KVHeads {
			return fmt.Errorf("layer %d of the KV plan is not one for %d KV heads", layer, layers[layer].KVHeads)
		}
		for h := range heads {
			err := checkHead(&heads[h], g, layers[layer].HeadDim)
			if err == nil && plan.Sparsity.Evict.On() && layers[layer].Window == 0 {
				err = checkEviction(&heads[h], layers[layer].HeadDim)
			}
			if err != nil {
				return fmt.Errorf("layer %d, KV head %d: %w", layer, h, err)
			}
		}
	}
	return plan.CheckWindows(layers)
}

func checkHead(h *kvplan.Head, g pages.Geometry, dim int) error {
	if len(h.Tiers) != max(g.Tiers, 1) {
		return fmt.Errorf("%d pairs of formats do not suit %d cold tiers", len(h.Tiers), g.Tiers)
	}
	coldest := h.Coldest()
	switch m := h.Map; {
	case m == nil && coldest.Keys.Calibrated():
		return fmt.Errorf("format %s needs calibration", coldest.Keys.Name)
	case m != nil && (len(m.Mean) != dim || len(m.Keys) != dim*dim || len(m.Queries) != dim*dim):
		return fmt.Errorf("the calibration is not one for head dim %d", dim)
	}
	for _, pair := range h.Tiers {
		if err := cmp.Or(checkFormat(pair.Keys, coldest.Keys, true, g, dim), checkFormat(pair.Values, coldest.Values, false, g, dim)); err != nil {
			return err
		}
	}
	return nil
}

func checkFormat(f, coldest *kernel.Format, keys bool, g pages.Geometry, dim int) error {
	switch limit := min(len(f.Signs), kernel.MaxHeadDim); {
	case f.Rotated() && dim > limit:
		return fmt.Errorf("format %s rotates head dims up to %d, and the model's is %d; use f16", f.Name, limit, dim)
	case f.Compressed() && g.Tiers == 0:
		return fmt.Errorf("format %s needs a cold tier", f.Name)
	case f.ExactCode() != coldest.ExactCode():
		return fmt.Errorf("formats %s and %s have different exact pages", f.Name, coldest.Name)
	}
	for _, p := range f.Parts(dim) {
		if (p.Code == kernel.Codebook || p.Code == kernel.Table) && len(p.Entries) != p.Dims<<p.IndexBits() {
			return fmt.Errorf("format %s is inconsistent", f.Name)
		}
	}
	return f.Fits(keys, dim, g.PageTokens)
}

// checkStep runs before anything is written, so a refused step changes nothing.
func (b *Backend) checkStep(step *batch.Step) error {
	if !b.cache.reserved() {
		return errors.New("the CPU device has no KV cache reserved")
	}
	if rows := step.Rows(); rows > b.limits.Rows || len(step.Chunks) > b.limits.Sequences {
		return fmt.Errorf("a step of %d tokens in %d chunks is past the limits %+v", rows, len(step.Chunks), b.limits)
	}
	for i := range step.Chunks {
		if err := b.checkChunk(&step.Chunks[i]); err != nil {
			return fmt.Errorf("chunk %d: %w", i, err)
		}
	}
	return cmp.Or(b.checkPrunes(step), step.CheckCopies(b.cache.pools.counts(), b.cache.host.counts()))
}

func (b *Backend) checkChunk(chunk *batch.Chunk) error {
	count := len(chunk.Tokens)
	if count == 0 || chunk.Start < 0 || chunk.Start > b.limits.Context-count {
		return fmt.Errorf("%d tokens from position %d are not within the context of %d", count, chunk.Start, b.limits.Context)
	}
	for _, token := range chunk.Tokens {
		if token < 0 || int(token) >= b.shape.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, b.shape.Vocab)
		}
	}
	return cmp.Or(b.checkChoices(chunk), chunk.CheckGiven(b.shape.Hidden, b.shape.Deepstack), chunk.CheckDraw(b.shape.Vocab, b.limits.Context),
		b.cache.checkTables(chunk), chunk.CheckPicks(&b.cache.sparsity, b.cache.geometry))
}

// checkChoices refuses AutoRank too: the CPU queues no steps, so each entropy is known in time.
func (b *Backend) checkChoices(chunk *batch.Chunk) error {
	if err := chunk.CheckRanks(b.shape.TopRank(), &batch.Ladder{}); err != nil {
		return err
	}
	if slot := chunk.Adapter; slot < 0 || slot >= len(b.slots) || slot > 0 && b.slots[slot] == nil {
		return fmt.Errorf("slot %d holds no adapter", slot)
	}
	return nil
}

// checkTables requires every page that a chunk reads, writes or encodes: those that its
// sequence holds before it, and those that it takes.
func (c *cache) checkTables(chunk *batch.Chunk) (err error) {
	g := c.geometry
	full := chunk.Start / g.PageTokens
	for _, span := range g.Spans(full) {
		err = cmp.Or(err, c.check(chunk, span))
	}
	for _, pool := range g.Pools() {
		first, end := g.Taken(pool, full*g.PageTokens, chunk.Start%g.PageTokens+len(chunk.Tokens))
		err = cmp.Or(err, c.check(chunk, pages.Span{Pool: pool, First: first, End: end}))
	}
	return err
}

func (c *cache) check(chunk *batch.Chunk, span pages.Span) error {
	table, size := chunk.Table(span.Pool), c.pools[arenaOf(span.Pool)].pages
	for page := span.First; page < span.End; page++ {
		if page >= len(table) || table[page] < 0 || int(table[page]) >= size {
			name := [maxForms]string{"exact", "first cold", "second cold", "third cold"}[1+pages.TierOf(span.Pool)]
			if pages.Slides(span.Pool) {
				name = "windowed layers' " + name
			}
			return fmt.Errorf("page %d has no place in the %s pool", page, name)
		}
	}
	return nil
}
