// Package sample builds the two kernels that draw a token from each row of
// logits. The first summarises each run of 256 tokens. The second joins the
// summaries, which is all that a row without filters needs. For other rows they
// tell it which few runs to read again.
package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// A warp takes a run at a time.
	laneTokens = 8
	runTokens  = laneTokens * ir.WarpLanes

	// A result is pairs of a token and its log-probability: the drawn one, then the likeliest.
	// The entropy follows them.
	topTokens     = 20
	pairBytes     = 8
	entropyOffset = (1 + topTokens) * pairBytes
	resultBytes   = entropyOffset + pairBytes

	// lowest stands for minus infinity, and is safe to subtract from itself.
	lowest  = -math.MaxFloat32
	noToken = math.MaxInt32
)

var minusInfinity = math.Inf(-1)

// Build returns the kernels' names and the kernels.
func Build() (names []string, kernels []*ir.Kernel, err error) {
	return tile.BuildAll(buildRuns, buildPick)
}

// row is a block's part of the parameters that both kernels take.
type row struct {
	*tile.Builder
	draw
	results, logits, summaries, values tile.Val
	vocab, stride, runs                tile.Val
}

func newRow(b *tile.Builder) *row {
	results := b.Param("results", ir.Ptr, "is 21 pairs of an i32 token and an f32 log-probability for each row: the drawn one, then the likeliest, then tokens of -1; "+
		"and an f32 entropy, if it is wanted, and a spare word")
	scratch := b.Param("scratch", ir.Ptr, "has run_bytes for each run of each row")
	logits := b.Param("logits", ir.Ptr, "is f32 [rows][vocab, rounded up to a multiple of 4]")
	draws := b.Param("draws", ir.Ptr, drawsDoc)
	vocab := b.Param("vocab", ir.I32, "is the number of tokens")

	index := b.BlockX().Named("row")
	r := &row{Builder: b, draw: loadDraw(draws.At(index, drawBytes)), results: results, vocab: vocab}
	r.stride, r.runs = vocab.CeilDiv(4).Mul(4).Named("stride"), vocab.CeilDiv(runTokens).Named("runs")
	r.logits = logits.At(index, r.stride.Mul(4)).Named("row_logits")
	r.summaries = scratch.At(index.Mul(r.runs), runBytes).Named("summaries")
	r.values = r.summaries.At(r.runs, summaryBytes).Named("values")
	return r
}

// firstToken is the first that the lane holds of a run.
func (r *row) firstToken(run tile.Val) tile.Val {
	return run.Mul(runTokens).Add(r.Lane().Mul(laneTokens)).Named("first")
}

// loadLogits returns the lane's logits, with minus infinity past the vocabulary.
func (r *row) loadLogits(first tile.Val) []tile.Val {
	var logits []tile.Val
	for i := 0; i < laneTokens; i += 4 {
		logits = append(logits, tile.Floats(r.logits.At(first.Add(i).Min(r.stride.Sub(4)), 4).Load(0, 4))...)
	}
	left := r.vocab.Sub(first).Named("left")
	for i, logit := range logits {
		logits[i] = left.Gt(i).Select(logit, minusInfinity)
	}
	return tile.Named("logit", logits)
}

// ordered makes logits safe to compare and subtract: a NaN becomes minus
// infinity, which is never drawn, and infinity the largest number.
func ordered(logits []tile.Val) []tile.Val {
	values := make([]tile.Val, len(logits))
	for i, logit := range logits {
		values[i] = logit.Max(minusInfinity).Min(math.MaxFloat32)
	}
	return tile.Named("value", values)
}

func ln(x tile.Val) tile.Val { return x.Apply(ir.Log2).Mul(math.Ln2) }
