package cpu

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// buffers holds what the threads share in a step. Grids have a row for each token.
type buffers struct {
	// update is what the last block adds to the residual; the next norm does so.
	residual, update, normed vec.Grid
	// The queries, keys and values are columns of qkv. It has no gaps, as Observe needs.
	qkv                   []float32
	queries, keys, values vec.Grid
	attended              vec.Grid
	gates, ups            vec.Grid
	rope, layerInputs     vec.Grid
	// These have a row for each of some draws.
	drawn, logits vec.Grid
	drawnRows     [logitRows]row
	// thin is the results between the two matrices of each product's pairs.
	thin [maxProducts]vec.Grid
	// vector is the gains or the bias of the current job.
	vector []float32
	// partials has all heads of each span of the split tiles.
	partials partial
	sampled  []batch.Sampled
}

// extent is the most of each size that any layer has.
type extent struct {
	heads, group, headDim, queries, qkv, gates int
	kvHeads                                    int
	fewestKVHeads                              int
}

func extentOf(s *model.Shape) extent {
	e := extent{gates: s.LayerInput, fewestKVHeads: s.Block(0).KVHeads}
	for i := range s.Layers {
		b := s.Block(i)
		e = extent{
			heads: max(e.heads, b.Heads), group: max(e.group, b.Heads/b.KVHeads), headDim: max(e.headDim, b.HeadDim),
			queries: max(e.queries, b.Heads*b.HeadDim), qkv: max(e.qkv, (b.Heads+2*b.KVHeads)*b.HeadDim),
			gates: max(e.gates, b.Intermediate), kvHeads: max(e.kvHeads, b.KVHeads), fewestKVHeads: min(e.fewestKVHeads, b.KVHeads),
		}
	}
	return e
}

func newBuffers(s *model.Shape, limits batch.Limits, splits, rank int) buffers {
	grid := func(width int) vec.Grid { return vec.NewGrid(limits.Rows, width) }
	e := extentOf(s)
	return buffers{
		residual: grid(s.Hidden), update: grid(s.Hidden), normed: grid(s.Hidden),
		qkv: make([]float32, limits.Rows*e.qkv), attended: grid(e.queries),
		gates: grid(e.gates), ups: grid(e.gates),
		rope: grid(e.headDim),
		// The last layer's input is read in whole blocks.
		layerInputs: grid((s.Layers-1)*s.LayerInput + vec.Pad(s.LayerInput)),
		drawn:       vec.NewGrid(min(logitRows, limits.Sequences), s.Hidden),
		logits:      vec.NewGrid(min(logitRows, limits.Sequences), s.Vocab),
		thin:        [maxProducts]vec.Grid{grid(rank), grid(rank), grid(rank)},
		vector:      make([]float32, max(s.Hidden, s.LayerInput, e.queries)),
		partials:    newPartial(splits*intmath.CeilDiv(limits.Context, spanTokens)*e.heads, e.headDim),
		sampled:     make([]batch.Sampled, limits.Sequences),
	}
}

// widestInput returns the most columns in a layer's matrices.
func widestInput(s *model.Shape) int {
	e := extentOf(s)
	return max(s.Hidden, e.gates, e.queries)
}

// bufferBytes estimates what newBuffers and newMixture take, as a float so that no limit overflows it.
func bufferBytes(s *model.Shape, limits batch.Limits, rank int) float64 {
	e, r := extentOf(s), &s.Routing
	perRow := 3*s.Hidden + e.qkv + e.queries + e.headDim + 2*e.gates + s.Layers*s.LayerInput + widestInput(s) + maxProducts*rank
	if r.Count > 0 {
		perRow += r.Count + s.Hidden + r.Chosen*(2*s.Hidden+3*r.Intermediate)
	}
	return 4 * (float64(limits.Rows)*float64(perRow) + float64(min(logitRows, limits.Sequences)*s.Vocab))
}
