package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

var implementations = map[string]vec.Ops{"native": vec.Native(), "portable": vec.Portable{}}

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 1)) }

func builtIn(tb testing.TB) *kernel.Library {
	tb.Helper()
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		tb.Fatal(err)
	}
	return lib
}

type formatPair struct{ keys, values *kernel.Format }

func (p formatPair) String() string { return p.keys.Name + "+" + p.values.Name }

func (p formatPair) compressed() bool { return p.keys.Compressed() || p.values.Compressed() }

func pairOf(lib *kernel.Library, keys, values string) formatPair {
	return formatPair{lib.Format(keys), lib.Format(values)}
}

// formatPairs returns every built-in format, mixed pairs, and formats that
// only a user's spec could define.
func formatPairs(tb testing.TB) []formatPair {
	tb.Helper()
	lib := builtIn(tb)
	var pairs []formatPair
	for i := range lib.Formats {
		pairs = append(pairs, formatPair{&lib.Formats[i], &lib.Formats[i]})
	}
	signs := lib.Format("vq4").Signs
	return append(pairs,
		pairOf(lib, "vq4", "tq2"), pairOf(lib, "bf16", "vq3"), pairOf(lib, "tq3", "f16"), pairOf(lib, "f16", "bf16"),
		formatPair{randomCodebook("3.5x2", 7, 2, signs), randomCodebook("1.25x4", 5, 4, "")},
		formatPair{randomCodebook("5x1", 5, 1, ""), &kernel.Format{Name: "rotated", Code: kernel.BF16, Bits: 16, Signs: signs}})
}

func randomCodebook(name string, bits, dims int, signs string) *kernel.Format {
	f := &kernel.Format{Name: name, Code: kernel.Codebook, Bits: float64(bits) / float64(dims), Dims: dims, Signs: signs}
	random := seeded(uint64(bits))
	for range dims << bits {
		f.Entries = append(f.Entries, float32(math.Round(32*random.NormFloat64())/32))
	}
	return f
}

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
	shape    *model.Shape
	weights  *model.Weights
	formats  formatPair
	geometry pages.Geometry
}

func newSetup(shape *model.Shape, formats formatPair, random *rand.Rand) setup {
	geometry := pages.Geometry{PageTokens: 16, Compressed: formats.compressed(), SinkPages: random.IntN(2), RecentPages: random.IntN(3)}
	return setup{shape, mixedWeights(shape, random), formats, geometry}
}

func (s setup) config(limits batch.Limits) backend.Config {
	return backend.Config{Shape: s.shape, Weights: s.weights, Keys: s.formats.keys, Values: s.formats.values, Limits: limits}
}

// rig is a back end whose pools start full of NaN, and hand pages out in a random order.
type rig struct {
	*Backend
	tb                  testing.TB
	freeExact, freeCold []int32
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
	counts := pages.Counts{Exact: limits.Sequences * ceilDiv(limits.Context, pageTokens)}
	if s.geometry.Compressed {
		counts.Cold = counts.Exact
	}
	if err := b.Reserve(s.geometry, counts); err != nil {
		tb.Fatal(err)
	}
	poison(b.cache.exact.data)
	poison(b.cache.cold.data)
	shuffled := func(count int) (list []int32) {
		for _, page := range random.Perm(count) {
			list = append(list, int32(page))
		}
		return list
	}
	return &rig{b, tb, shuffled(counts.Exact), shuffled(counts.Cold)}
}

func poison(data []byte) {
	for i := range data {
		data[i] = 0xff
	}
}

// sequence is given tokens, and how many of them the cache holds.
type sequence struct {
	tokens      []int32
	done        int
	exact, cold []int32
}

// next returns a sequence's next chunk. Exact pages that it may no longer read
// are poisoned and reused.
func (r *rig) next(s *sequence, count int) batch.Chunk {
	geometry := r.cache.geometry
	first, end := geometry.ColdRange(s.done)
	for page := first; page < end; page++ {
		if s.exact[page] != pages.None {
			poison(r.cache.exact.head(s.exact[page], 0)[:r.cache.exact.pageBytes()])
			r.freeExact = slices.Insert(r.freeExact, 0, s.exact[page])
			s.exact[page] = pages.None
		}
	}
	for len(s.exact)*pageTokens < s.done+count {
		s.exact, r.freeExact = append(s.exact, r.freeExact[0]), r.freeExact[1:]
		if geometry.Compressed {
			s.cold = append(s.cold, pages.None)
		}
	}
	first, end = geometry.Filled(s.done, count)
	for page := first; page < end; page++ {
		s.cold[page], r.freeCold = r.freeCold[0], r.freeCold[1:]
	}
	chunk := batch.Chunk{Tokens: s.tokens[s.done:][:count], Start: s.done, Exact: s.exact, Cold: s.cold, Sample: true}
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
