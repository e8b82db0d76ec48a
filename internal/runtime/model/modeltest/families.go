package modeltest

import (
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/runtime/model"
)

// Sizes are those that a family's other sizes are multiples of. HeadDim is a multiple of 4.
type Sizes struct{ Hidden, Intermediate, HeadDim, Vocab int }

// Family is some blocks that occur together.
type Family struct {
	Name  string
	shape func(s *model.Shape)
	parts parts
}

// parts names the weights that a shape does not show.
type parts struct{ biases, outNorms, scales, routerBias, apart bool }

// Families use every block between them. Those that have experts say so in their names.
var Families = []Family{
	{"biases", scaledRope, parts{biases: true}},
	{"axes", withAxes, parts{}},
	{"all heads", partlyTurned, parts{biases: true}},
	{"out-norms", windowed, parts{outNorms: true}},
	{"borrowing", borrowing, parts{outNorms: true, scales: true}},
	{"softmax experts", softmaxExperts, parts{}},
	{"grouped experts", groupedExperts, parts{biases: true, routerBias: true}},
	{"experts apart", expertsApart, parts{outNorms: true, scales: true, apart: true}},
}

// Make returns a small model of the family, with bf16 weights of which none is a default.
func (f Family) Make(random *rand.Rand, sizes Sizes) (*model.Shape, *model.Weights) {
	s := &model.Shape{
		Architecture: f.Name, Layers: 3, Hidden: sizes.Hidden, Intermediate: sizes.Intermediate, Heads: 4, KVHeads: 2,
		HeadDim: sizes.HeadDim, Vocab: sizes.Vocab, Context: 8192, NormEps: 1e-5,
		ScoreScale: float32(1 / math.Sqrt(float64(sizes.HeadDim))), RopeFrequencies: frequencies(sizes.HeadDim/2, 1000),
	}
	first := s.Block(0)
	for range s.Layers {
		s.Blocks = append(s.Blocks, first)
	}
	f.shape(s)
	return s, maker{random, s, f.parts}.weights()
}

func frequencies(pairs int, base float64) []float32 {
	all := make([]float32, pairs)
	for i := range all {
		all[i] = float32(math.Pow(base, -float64(i)/float64(pairs)))
	}
	return all
}

func eachBlock(s *model.Shape, change func(b *model.Block)) {
	for i := range s.Blocks {
		change(&s.Blocks[i])
	}
}

func scaledRope(s *model.Shape) { eachBlock(s, func(b *model.Block) { b.RopeScale = 1.2 }) }

func withAxes(s *model.Shape) {
	axes := make([]uint8, s.HeadDim/2)
	for i := range axes {
		axes[i] = uint8(i % 3)
	}
	s.Deepstack = 2
	eachBlock(s, func(b *model.Block) { b.HeadNorm, b.RopeAxes = model.EachHead, axes })
}

func partlyTurned(s *model.Shape) {
	turned := frequencies(s.HeadDim/4, 500)
	eachBlock(s, func(b *model.Block) { b.HeadNorm, b.RopeFrequencies, b.RopeScale = model.AllHeads, turned, 1.1 })
}

func windowed(s *model.Shape) {
	s.Activation, s.EmbeddingScale, s.LogitCap = model.GELU, 1.5, 4
	eachBlock(s, func(b *model.Block) { b.HeadNorm, b.Window = model.EachHead, 21 })
	s.Blocks[1].Window, s.Blocks[1].RopeFrequencies = 0, frequencies(s.HeadDim/2, 1e5)
	s.Windows = []int{21, 0, 21}
}

// twoHeadDims gives the global layer one wide KV head, of which a part turns.
func twoHeadDims(s *model.Shape) {
	windowed(s)
	eachBlock(s, func(b *model.Block) { b.NormValues = true })
	global := &s.Blocks[1]
	global.KVHeads, global.HeadDim, global.KeysAreValues = 1, 2*s.HeadDim, true
	global.RopeFrequencies = frequencies(s.HeadDim, 1e5)
	clear(global.RopeFrequencies[s.HeadDim/4:])
}

func borrowing(s *model.Shape) {
	twoHeadDims(s)
	s.LayerInput = s.HeadDim
	for _, lender := range []int{1, 2} {
		b := s.Blocks[lender]
		b.Borrows, b.Lender, b.Intermediate = true, lender, 2*s.Intermediate
		s.Layers, s.Blocks, s.Windows = s.Layers+1, append(s.Blocks, b), append(s.Windows, b.Window)
	}
}

func softmaxExperts(s *model.Shape) {
	withAxes(s)
	s.Routing = model.Routing{Count: 8, Chosen: 3, Intermediate: s.Intermediate, Scale: 1}
	eachBlock(s, func(b *model.Block) { b.Routed, b.Intermediate = true, 0 })
}

func groupedExperts(s *model.Shape) {
	partlyTurned(s)
	s.Routing = model.Routing{Count: 12, Chosen: 4, Intermediate: s.Intermediate, Sigmoid: true, Groups: 4, GroupsChosen: 2, Normalized: true, Scale: 2.5}
	eachBlock(s, func(b *model.Block) { b.Routed = true })
	s.Blocks[0].Routed, s.Blocks[0].Intermediate = false, 2*s.Intermediate
}

func expertsApart(s *model.Shape) {
	twoHeadDims(s)
	s.Routing = model.Routing{Count: 5, Chosen: 2, Intermediate: 2 * s.Intermediate, Normalized: true, Scale: 1}
	eachBlock(s, func(b *model.Block) { b.Routed = true })
}
