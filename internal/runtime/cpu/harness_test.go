package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const slotRank = 40

var implementations = map[string]vec.Ops{"native": vec.Native(), "portable": vec.Portable{}}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 1)) }

func newShape(layers, hidden, intermediate, heads, kvHeads, headDim, vocab int) *model.Shape {
	s := &model.Shape{
		Layers: layers, Hidden: hidden, Intermediate: intermediate, Heads: heads, KVHeads: kvHeads, HeadDim: headDim,
		Vocab: vocab, Context: 8192, NormEps: 1e-5, ScoreScale: float32(1 / math.Sqrt(float64(headDim))),
	}
	for i := range headDim / 2 {
		s.RopeFrequencies = append(s.RopeFrequencies, float32(math.Pow(1000, -2*float64(i)/float64(headDim))))
	}
	return s
}

// mixedWeights gives each matrix a random type and a random alignment.
func mixedWeights(s *model.Shape, random *rand.Rand) *model.Weights {
	draw := func(rows, cols int, mean, deviation float64) model.Matrix {
		m := model.Matrix{Rows: rows, Cols: cols, DType: model.F32 + model.DType(random.IntN(3))}
		skew := random.IntN(4)
		data := make([]byte, skew, skew+rows*cols*m.DType.Size())
		for range rows * cols {
			switch v := float32(mean + deviation*random.NormFloat64()); m.DType {
			case model.F32:
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
			case model.F16:
				data = binary.LittleEndian.AppendUint16(data, half.F16(v))
			case model.BF16:
				data = binary.LittleEndian.AppendUint16(data, half.BF16(v))
			}
		}
		m.Data = data[skew:]
		return m
	}
	linear := func(rows, cols int) model.Matrix { return draw(rows, cols, 0, 1.5/math.Sqrt(float64(cols))) }
	norm := func() model.Matrix { return draw(1, s.Hidden, 1, 0.2) }
	queries, keys := s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
	w := &model.Weights{Embedding: draw(s.Vocab, s.Hidden, 0, 1), Norm: norm(), Head: linear(s.Vocab, s.Hidden)}
	for range s.Layers {
		w.Layers = append(w.Layers, model.Layer{
			AttentionNorm: norm(), Query: linear(queries, s.Hidden), Key: linear(keys, s.Hidden), Value: linear(keys, s.Hidden),
			Output: linear(s.Hidden, queries), MLPNorm: norm(),
			Gate: linear(s.Intermediate, s.Hidden), Up: linear(s.Intermediate, s.Hidden), Down: linear(s.Hidden, s.Intermediate),
		})
	}
	return w
}

func randomTokens(random *rand.Rand, count, vocab int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(vocab))
	}
	return tokens
}

// setup is a model and the form of its cache.
type setup struct {
	shape   *model.Shape
	weights *model.Weights
	plan    *kvplan.Plan
	// format is that of the layers' matrices, or nil.
	format *kernel.Format
	// adapters fill the slots from 1 on.
	adapters []*model.Adapter
}

func newSetup(shape *model.Shape, random *rand.Rand, tiers ...kvplan.Pair) setup {
	return setup{shape: shape, weights: mixedWeights(shape, random), plan: uniform(shape, tiers...)}
}

func (s setup) config(limits batch.Limits) backend.Config {
	config := backend.Config{Shape: s.shape, Weights: s.weights, WeightFormat: s.format, Plan: s.plan, Limits: limits}
	if s.adapters != nil {
		config.Adapters = backend.AdapterSlots{Count: len(s.adapters) + 1, Rank: slotRank}
	}
	return config
}

// rig is a back end whose pools start full of NaN, and hand pages out in a random order.
type rig struct {
	*Backend
	tb   testing.TB
	free [maxForms][]int32
}

func (s setup) start(tb testing.TB, ops vec.Ops, threads int, limits batch.Limits, random *rand.Rand) *rig {
	tb.Helper()
	b, err := open(s.config(limits), threads, ops)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Error(err)
		}
	})
	counts := pages.Counts{Exact: limits.Sequences * intmath.CeilDiv(limits.Context, s.plan.Geometry.PageTokens)}
	for tier := range s.plan.Geometry.Tiers {
		counts.Cold[tier] = counts.Exact
	}
	if err := b.Reserve(counts); err != nil {
		tb.Fatal(err)
	}
	for i, adapter := range s.adapters {
		prepared, err := b.PrepareAdapter(adapter)
		if err != nil {
			tb.Fatal(err)
		}
		if err := prepared.Activate(1 + i); err != nil {
			tb.Fatal(err)
		}
	}
	r := &rig{Backend: b, tb: tb}
	for form, pool := range b.cache.pools {
		poison(pool.data)
		for _, page := range random.Perm(pool.pages) {
			r.free[form] = append(r.free[form], int32(page))
		}
	}
	return r
}

func poison(data []byte) {
	for i := range data {
		data[i] = 0xff
	}
}

// sequence is given tokens, and how many of them the cache holds.
type sequence struct {
	tokens []int32
	// ranks is nil, or has one for each token.
	ranks []int32
	slot  int
	// given covers the first tokens, and shift is for the others.
	given  []batch.Given
	shift  int32
	done   int
	tables [maxForms][]int32
}

func (s *sequence) givenAt(position int) batch.Given {
	if position < len(s.given) {
		return s.given[position]
	}
	place := int32(position) + s.shift
	return batch.Given{Place: [3]int32{place, place, place}}
}

// next returns a sequence's next chunk. Pages that it may no longer read are
// poisoned and reused.
func (r *rig) next(s *sequence, count int) batch.Chunk {
	g := r.cache.geometry
	take := func(form int) (page int32) {
		page, r.free[form] = r.free[form][0], r.free[form][1:]
		return page
	}
	for len(s.tables[exact])*g.PageTokens < s.done+count {
		s.tables[exact] = append(s.tables[exact], take(exact))
		for tier := range g.Tiers {
			s.tables[1+tier] = append(s.tables[1+tier], pages.None)
		}
	}
	for tier := range g.Tiers {
		// The form before this tier has the tier's number.
		table, pool := s.tables[tier], &r.cache.pools[tier]
		for page := g.SinkPages; page <= s.done/g.PageTokens-g.Age(tier); page++ {
			if table[page] != pages.None {
				poison(pool.data[int(table[page])*pool.pageBytes:][:pool.pageBytes])
				r.free[tier], table[page] = slices.Insert(r.free[tier], 0, table[page]), pages.None
			}
		}
		first, end := g.Filled(tier, s.done, count)
		for page := first; page < end; page++ {
			s.tables[1+tier][page] = take(1 + tier)
		}
	}
	chunk := batch.Chunk{Tokens: s.tokens[s.done:][:count], Start: s.done, Exact: s.tables[exact], Sample: true}
	if chunk.Adapter = s.slot; s.ranks != nil {
		chunk.Ranks = s.ranks[s.done:][:count]
	}
	copy(chunk.Cold[:], s.tables[1:])
	chunk.Shift = s.shift
	if count == 1 {
		chunk.Picks = r.cache.sparsity.Picks(g, s.done)
	}
	for i := 0; s.done < len(s.given) && i < count; i++ {
		chunk.Given = append(chunk.Given, s.givenAt(s.done+i))
	}
	s.done += count
	// Every other draw is greedy.
	chunk.Temperature, chunk.Seed = float32(s.done%2)*0.9, uint32(s.done)
	return chunk
}

func (r *rig) step(chunks ...batch.Chunk) []batch.Sampled {
	r.tb.Helper()
	sampled, err := r.Step(&batch.Step{Chunks: chunks})
	if err != nil {
		r.tb.Fatal(err)
	}
	return sampled
}

// logitsOf returns the logits of some rows of the last step.
func (r *rig) logitsOf(first, rows int) [][]float32 {
	r.tb.Helper()
	all := make([]float32, rows*r.shape.Vocab)
	if err := r.Logits(first, all); err != nil {
		r.tb.Fatal(err)
	}
	return slices.Collect(slices.Chunk(all, r.shape.Vocab))
}
