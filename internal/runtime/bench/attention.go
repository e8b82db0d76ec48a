package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// TimedDevice can say how long the work that a function starts takes on it.
type TimedDevice interface {
	kernel.Device
	Time(work func() error) (time.Duration, error)
	// Copy stays within the device, which fills large pools quickly.
	Copy(dst, src kernel.Ptr, bytes int64) error
}

// AttentionResult is the time of one layer's attention in a decode step.
type AttentionResult struct {
	Case
	// Ragged spells a batch of several lengths, of which Case then has the mean.
	Ragged     string `json:"ragged,omitempty"`
	Heads      int    `json:"heads"`
	Keys       string `json:"keys"`
	Values     string `json:"values"`
	HeadDim    int    `json:"head_dim"`
	PageTokens int    `json:"page_tokens"`
	// IdentityMap says that the keys need calibration, and that an identity key map,
	// which costs the same, stood in for it.
	IdentityMap bool `json:"identity_map,omitempty"`
	// Select is the budget of page selection, whose kernels are then timed too.
	Select       int     `json:"select,omitempty"`
	Layers       int     `json:"layers"`
	Microseconds float64 `json:"microseconds"`
	// Bytes is the size of the pages and summaries that one layer reads.
	Bytes int64 `json:"bytes"`
}

func (r AttentionResult) String() string {
	text := fmt.Sprintf("%-9s %s/%s  %8.1f µs a layer  %5.0f GB/s  over %d layers of head dim %d, pages of %d",
		cmp.Or(r.Ragged, r.Case.String()), r.Keys, r.Values, r.Microseconds, float64(r.Bytes)/r.Microseconds/1e3, r.Layers, r.HeadDim, r.PageTokens)
	if r.Select > 0 {
		text += fmt.Sprintf(", selecting %d tokens", r.Select)
	}
	if r.IdentityMap {
		text += ", with an identity key map in place of calibration"
	}
	return text
}

// Attention times all that the runtime does for attention in a decode step: the
// upload of the work lists, then the kernels of each layer from a
// graph, then the encoding of the pages that filled.
type Attention struct {
	Device  TimedDevice
	Library *kernel.Library
	Entry   *kernel.Attention
	// Shape gives the heads, and the most layers to spread a measurement over. Its head
	// dim gives way to the entry's, and its sliding windows are left out.
	Shape model.Shape
	// PoolBytes bounds the cache, by leaving layers out.
	PoolBytes int64
	Repeats   int
	// Select, unless zero, is the budget of page selection.
	Select int

	pair     kvplan.Pair
	geometry pages.Geometry
	sparsity pages.Sparsity
	cache    *attend.Cache
	qkv, out kernel.Ptr
	random   *rand.Rand
}

// Run measures each case. They share one cache, filled once.
func (a *Attention) Run(ctx context.Context, cases []Mix) (results []AttentionResult, err error) {
	a.begin()
	spared := pages.DefaultGeometry(a.Entry.PageTokens, true)
	a.sparsity = pages.Sparsity{SinkPages: spared.SinkPages, RecentPages: spared.RecentPages, Select: pages.Selection{Tokens: a.Select}}
	limits := batch.Limits{Context: (a.geometry.SinkPages + 1) * a.Entry.PageTokens}
	var counts pages.Counts
	for _, mix := range cases {
		limits.Rows = max(limits.Rows, mix.Even().Batch)
		for _, c := range mix {
			limits.Context = max(limits.Context, c.Context+a.Entry.PageTokens)
		}
		needs := a.needs(mix)
		counts.Exact, counts.Cold[0] = max(counts.Exact, needs.Exact), max(counts.Cold[0], needs.Cold[0])
	}
	limits.Sequences = limits.Rows
	a.reshape(max(1, min(a.Shape.Layers, int(a.PoolBytes/a.layerBytes(counts)))))

	if a.cache, err = attend.New(a.Device, a.Library, a.Shape.Attention(), a.plan(), limits, a.Entry); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, a.release()) }()
	if err := a.fill(counts, limits.Rows); err != nil {
		return nil, err
	}
	for _, c := range cases {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		result, err := a.measure(c)
		if err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

func (a *Attention) begin() {
	a.random = rand.New(rand.NewPCG(1, 1))
	a.pair = kvplan.Pair{Keys: a.Library.Format(a.Entry.Keys), Values: a.Library.Format(a.Entry.Values)}
	a.geometry = pages.DefaultGeometry(a.Entry.PageTokens, a.pair.Compressed())
}

func (a *Attention) reshape(layers int) {
	const ropeBase = 1e4
	s, dim := &a.Shape, a.Entry.HeadDim
	s.Layers, s.Windows, s.Blocks = layers, nil, nil
	if s.HeadDim != dim {
		s.HeadDim, s.ScoreScale, s.RopeFrequencies = dim, float32(1/math.Sqrt(float64(dim))), make([]float32, dim/2)
		for i := range s.RopeFrequencies {
			s.RopeFrequencies[i] = float32(math.Pow(ropeBase, -2*float64(i)/float64(dim)))
		}
	}
}

func (a *Attention) plan() *kvplan.Plan {
	head := kvplan.Head{Tiers: []kvplan.Pair{a.pair}, Selects: a.Select > 0}
	if a.pair.Keys.Calibrated() {
		head.Map = attend.IdentityMap(a.Shape.HeadDim)
	}
	layer := slices.Repeat([]kvplan.Head{head}, a.Shape.KVHeads)
	return &kvplan.Plan{Geometry: a.geometry, Sparsity: a.sparsity, Heads: slices.Repeat([][]kvplan.Head{layer}, a.Shape.Layers)}
}

func (a *Attention) release() error {
	errs := []error{a.cache.Close()}
	for _, p := range []kernel.Ptr{a.qkv, a.out} {
		if p != 0 {
			errs = append(errs, a.Device.Free(p))
		}
	}
	return errors.Join(errs...)
}

func (a *Attention) layerBytes(counts pages.Counts) int64 {
	bytes := int64(counts.Exact)*int64(a.Entry.Exact.Bytes) + int64(counts.Cold[0])*int64(a.Entry.Cold.Bytes)
	return bytes * int64(a.Shape.KVHeads)
}

// positions returns where the timed steps' tokens lie: one page's worth, centred
// on the context, so that every sequence fills exactly one page.
func (a *Attention) positions(c Case) (first, last int) {
	first = max(0, c.Context-a.Entry.PageTokens/2)
	return first, first + a.Entry.PageTokens - 1
}

// sequence gives a sequence the pages that it uses over the timed steps.
func (a *Attention) sequence(c Case, exact, cold func() int32) batch.Chunk {
	first, last := a.positions(c)
	coldFirst, coldEnd := a.geometry.ColdRange(first)
	chunk := batch.Chunk{Tokens: []int32{0}}
	for page := range last/a.Entry.PageTokens + 1 {
		if page < coldFirst || page >= coldEnd {
			chunk.Exact = append(chunk.Exact, exact())
		} else {
			chunk.Exact = append(chunk.Exact, pages.None)
		}
		if a.geometry.Tiers > 0 {
			chunk.Cold[0] = append(chunk.Cold[0], cold())
		}
	}
	return chunk
}

func (a *Attention) needs(mix Mix) pages.Counts {
	var counts pages.Counts
	for _, c := range mix {
		a.sequence(c, func() int32 { counts.Exact += c.Batch; return 0 }, func() int32 { counts.Cold[0] += c.Batch; return 0 })
	}
	return counts
}

// steps returns the timed steps, on shuffled pages. The sequences are staggered,
// as in real traffic, so that they fill their pages in different steps.
func (a *Attention) steps(mix Mix) []batch.Step {
	needs := a.needs(mix)
	exact, cold := a.shuffled(needs.Exact), a.shuffled(needs.Cold[0])
	steps := make([]batch.Step, a.Entry.PageTokens)
	for _, c := range mix {
		first, _ := a.positions(c)
		for range c.Batch {
			chunk := a.sequence(c, exact, cold)
			for s := range steps {
				chunk.Start = first + (s+len(steps[s].Chunks))%len(steps)
				chunk.Picks = a.sparsity.Picks(a.geometry, chunk.Start)
				steps[s].Chunks = append(steps[s].Chunks, chunk)
			}
		}
	}
	return steps
}

func (a *Attention) shuffled(count int) func() int32 {
	order := a.random.Perm(count)
	return func() int32 {
		count--
		return int32(order[count])
	}
}

func (a *Attention) measure(mix Mix) (result AttentionResult, err error) {
	steps, c := a.steps(mix), mix.Even()
	if err := a.cache.Prepare(&steps[0], c.Batch); err != nil {
		return result, err
	}
	elapsed, err := timeReplays(a.Device, a.Repeats, a.attendLayers, func(graph kernel.Graph) error { return a.replay(graph, steps) })
	if err != nil {
		return result, err
	}
	result = AttentionResult{
		Case: c, Select: a.Select, Heads: a.Shape.Heads, Keys: a.Entry.Keys, Values: a.Entry.Values, Layers: a.Shape.Layers,
		HeadDim: a.Entry.HeadDim, PageTokens: a.Entry.PageTokens, IdentityMap: a.pair.Keys.Calibrated(),
		Microseconds: elapsed.Seconds() * 1e6 / float64(len(steps)*a.Shape.Layers),
	}
	for _, part := range mix {
		result.Bytes += a.bytesRead(part)
	}
	if len(mix) > 1 {
		result.Ragged = mix.String()
	}
	return result, nil
}

func (a *Attention) attendLayers() error {
	for layer := range a.Shape.Layers {
		if err := a.cache.Attend(layer, a.qkv, a.out); err != nil {
			return err
		}
	}
	return nil
}

func (a *Attention) replay(graph kernel.Graph, steps []batch.Step) error {
	for i := range steps {
		if err := a.cache.Prepare(&steps[i], len(steps[i].Chunks)); err != nil {
			return err
		}
		if err := graph.Launch(); err != nil {
			return err
		}
		if err := a.cache.Finish(); err != nil {
			return err
		}
	}
	return nil
}

func (a *Attention) bytesRead(c Case) int64 {
	first, end := a.geometry.ColdRange(c.Context - 1)
	all := (c.Context-1)/a.Entry.PageTokens + 1
	read, summaries := pages.Counts{Exact: all - (end - first), Cold: [pages.MaxTiers]int{end - first}}, 0
	if picks := a.sparsity.Picks(a.geometry, c.Context-1); picks > 0 {
		first, end = a.sparsity.Old(a.geometry, c.Context-1)
		summaries = (end - first) * a.Shape.KVHeads * kernel.SummaryBytes(a.Shape.HeadDim)
		*read.Of(a.geometry.Coldest()) -= end - first - picks
	}
	return int64(c.Batch) * (a.layerBytes(read) + int64(summaries))
}
