package cpu

import (
	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/vec"
)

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
	mapped   vec.Grid
	drawer   drawer
	chooser  chooser
	selector selector
	ranking  ranking
	// tokenInputs is a token's row of the layer inputs' embedding.
	tokenInputs []float32
	// strip is some rows of a scaled matrix, widened.
	strip []float32
	// states are a chain's, before and after a core, and tail is the last columns of a row of results.
	states  [2][]float32
	tail    [vec.Block]float32
	operand vec.Panel
}

func newWorker(b *Backend) *worker {
	e := extentOf(b.shape)
	queries, dim, pageTokens := blockTokens*e.group, e.headDim, b.cache.geometry.PageTokens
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
		mapped:      vec.NewGrid(e.group, dim),
		chooser:     newChooser(&b.shape.Routing),
		ranking:     b.newRanking(dim),
		tokenInputs: make([]float32, b.shape.Layers*b.shape.LayerInput),
		strip:       newStrip(b.shape),
		selector:    newSelector(&b.cache, dim, b.limits.Context),
		drawer:      newDrawer(b.ops, b.shape.Vocab),
		states:      [2][]float32{make([]float32, b.trains.stateFloats), make([]float32, b.trains.stateFloats)},
	}
	w.drawer.measuresEntropy = b.shape.TopRank() > 0
	return w
}
