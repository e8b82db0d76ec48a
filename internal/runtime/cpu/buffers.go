package cpu

import (
	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// buffers holds what the threads share in a step. Grids have a row for each token.
type buffers struct {
	// update is what the last block adds to the residual; the next norm does so.
	residual, update, normed vec.Grid
	// qkv has no gaps, as Observe needs. The queries, keys and values are its columns.
	qkv, queries, keys, values vec.Grid
	attended                   vec.Grid
	gates, ups                 vec.Grid
	rope                       vec.Grid
	// These have a row for each of some draws.
	drawn, logits vec.Grid
	drawnRows     [logitRows]row
	// thin is the results between the two matrices of each product's pairs.
	thin [maxProducts]vec.Grid
	// gains is the weights of the current norm.
	gains []float32
	// partials has all heads of each span of the split tiles.
	partials partial
	sampled  []batch.Sampled
}

func newBuffers(s *model.Shape, limits batch.Limits, splits, rank int) buffers {
	grid := func(width int) vec.Grid { return vec.NewGrid(limits.Rows, width) }
	queries, keys := s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
	qkv := vec.Grid{Data: make([]float32, limits.Rows*(queries+2*keys)), Stride: queries + 2*keys}
	return buffers{
		residual: grid(s.Hidden), update: grid(s.Hidden), normed: grid(s.Hidden),
		qkv: qkv, queries: qkv, keys: qkv.At(0, queries), values: qkv.At(0, queries+keys), attended: grid(queries),
		gates: grid(s.Intermediate), ups: grid(s.Intermediate),
		rope:     grid(s.HeadDim),
		drawn:    vec.NewGrid(min(logitRows, limits.Sequences), s.Hidden),
		logits:   vec.NewGrid(min(logitRows, limits.Sequences), s.Vocab),
		thin:     [maxProducts]vec.Grid{grid(rank), grid(rank), grid(rank)},
		gains:    make([]float32, s.Hidden),
		partials: newPartial(splits*ceilDiv(limits.Context, spanTokens)*s.Heads, s.HeadDim),
		sampled:  make([]batch.Sampled, limits.Sequences),
	}
}

// widestInput returns the most columns in a layer's matrices.
func widestInput(s *model.Shape) int { return max(s.Hidden, s.Intermediate, s.Heads*s.HeadDim) }

// bufferBytes estimates what newBuffers takes, as a float so that no limit overflows it.
func bufferBytes(s *model.Shape, limits batch.Limits, rank int) float64 {
	perRow := 3*s.Hidden + (2*s.Heads+2*s.KVHeads+1)*s.HeadDim + 2*s.Intermediate + widestInput(s) + maxProducts*rank
	return 4 * (float64(limits.Rows)*float64(perRow) + float64(min(logitRows, limits.Sequences)*s.Vocab))
}

// worker is one thread's scratch space. Its methods are the tasks of a step.
type worker struct {
	*Backend
	// These have a row for each query of a tile and one KV head.
	tileQueries, scores vec.Grid
	total, latest       partial
	// One side of a block in float32, in each order, and of a page by token.
	byToken, byChannel, page []float32
	panel                    vec.Panel
	scratch                  *codec.Scratch
	// mapped has a row for each query head of a group.
	mapped vec.Grid
	drawer drawer
	// states are a chain's, before and after a core, and block is the last columns of a pair's results.
	states  [2][]float32
	block   [vec.Block]float32
	operand vec.Panel
}

func newWorker(b *Backend) *worker {
	queries, dim, pageTokens := blockTokens*b.group, b.shape.HeadDim, b.cache.geometry.PageTokens
	w := &worker{
		Backend:     b,
		tileQueries: vec.NewGrid(queries, dim),
		scores:      vec.NewGrid(queries, spanTokens),
		total:       newPartial(queries, dim),
		latest:      newPartial(queries, dim),
		byToken:     make([]float32, blockTokens*vec.Pad(dim)),
		byChannel:   make([]float32, blockTokens*vec.Pad(dim)),
		page:        make([]float32, pageTokens*dim),
		scratch:     codec.NewScratch(b.ops, dim, pageTokens),
		mapped:      vec.NewGrid(b.group, dim),
		drawer:      newDrawer(b.ops, b.shape.Vocab),
		states:      [2][]float32{make([]float32, b.trains.stateFloats), make([]float32, b.trains.stateFloats)},
	}
	w.drawer.measuresEntropy = b.shape.TopRank() > 0
	return w
}
