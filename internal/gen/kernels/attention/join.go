package attention

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// partial is a softmax over some of a row's tokens.
type partial struct {
	maximum, sum tile.Val
	output       []tile.Val
}

// joiner is a team that sums up partial results of one head of one row.
type joiner struct {
	team
	maximum, sum *tile.Var
	output       []*tile.Var
}

func newJoiner(t team) joiner {
	b := t.b
	return joiner{t, b.Var("maximum", b.Float(lowest)), b.Var("sum", b.Float(0)), b.Vars("total", t.zeros())}
}

// source is a list of partial results.
type source struct {
	partials
	read reader
	// result maps a place in the list to an index of the arrays.
	result func(place tile.Val) tile.Val
}

// gather joins the results before end in batches of adjacent ones, whose loads are in flight together.
func (j joiner) gather(from source, start, end, step any, batch int) {
	j.b.For("batch", start, end, step, func(first tile.Val) {
		loaded := make([]partial, batch)
		for i := range loaded {
			present := first.Add(i).Lt(end)
			result := from.result(present.Select(first.Add(i), first))
			stats := tile.Floats(from.read(from.stats.At(result, 8), 0, 2))
			loaded[i] = partial{stats[0], present.Select(stats[1], 0), j.loadWith(from.read, from.outputs.At(result, 4*j.headDim))}
		}
		j.join(loaded)
	})
}

func (j joiner) join(others []partial) {
	raised := j.maximum.Val
	for _, p := range others {
		raised = raised.Max(p.maximum)
	}
	scaleAll(append([]*tile.Var{j.sum}, j.output...), exp2(j.maximum.Sub(raised.Named("raised"))).Named("factor"))
	j.maximum.Set(raised)
	for _, p := range others {
		// A sum of zero marks a slot that saw no token, or a repeated one.
		weight := p.sum.Gt(0).Select(exp2(p.maximum.Sub(raised)), 0).Named("weight")
		j.sum.Set(p.sum.Fma(weight, j.sum))
		for i, out := range j.output {
			out.Set(p.output[i].Fma(weight, out))
		}
	}
}

// leave writes the total as one more partial result.
func (j joiner) leave(to partials, result tile.Val) {
	j.store(to.outputs.At(result, 4*j.headDim), tile.Values(j.output))
	j.b.If(j.member().Eq(0), func() { to.stats.At(result, 8).Store(0, j.maximum.Val, j.sum.Val) })
}

// finished returns the total, normalised and without the values' rotation. The whole warp must call it.
func (j joiner) finished(values *kernel.Format) []tile.Val {
	return j.unrotate(times(tile.Values(j.output), j.sum.Gt(0).Select(j.sum.Apply(ir.Rcp), 0)), values)
}
