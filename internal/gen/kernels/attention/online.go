package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// headroom is how far a score may exceed its row's reference before that is raised.
// Most stages then need no shuffle and leave the outputs alone.
const headroom = 6

// online is the running softmax of a prefill lane's two rows. Scores and outputs
// have an accumulator for every 8 tokens or channels.
type online struct {
	*task
	output         []tile.Accumulator
	reference, sum []*tile.Var
	// clearFirst and clearEnd bound tokens of the route that both rows see.
	clearFirst, clearEnd tile.Val
}

func newOnline(t *task, channels int) *online {
	b := t.b
	o := &online{
		task: t, output: b.Accumulators("out", channels/8),
		reference: b.Vars("reference", []tile.Val{b.Float(lowest), b.Float(lowest)}),
		sum:       b.Vars("sum", []tile.Val{b.Float(0), b.Float(0)}),
	}
	common := func(l leg) (first, end tile.Val) {
		first, _ = t.seen(l, t.positions[1])
		_, end = t.seen(l, t.positions[0])
		return first, end
	}
	coldFirst, coldEnd := common(t.route.cold)
	recentFirst, recentEnd := common(t.recent)
	mostlyCold := t.route.cold.end.Mul(2).Gt(t.length())
	o.clearFirst, o.clearEnd = mostlyCold.Select(coldFirst, recentFirst).Named("clear_first"), mostlyCold.Select(coldEnd, recentEnd).Named("clear_end")
	return o
}

// ofRow returns the lane's numbers of row r, in the order of their columns.
func ofRow(accumulators []tile.Accumulator, r int) (vars []*tile.Var) {
	for _, acc := range accumulators {
		vars = append(vars, acc[2*r:2*r+2]...)
	}
	return vars
}

// weigh turns the scores of the stage at index first of the route into weights, and
// returns them as a left operand for each tile.
func (o *online) weigh(scores []tile.Accumulator, first tile.Val) (weights []tile.A) {
	rows := [2][]*tile.Var{ofRow(scores, 0), ofRow(scores, 1)}
	capVars(o.b, o.softcap, slices.Concat(rows[:]...))
	o.mask(rows, first.Mul(kernel.TileTokens).Named("first_token"), 8*len(scores))
	o.raise(rows)
	for r, row := range rows {
		for _, score := range row {
			score.Set(exp2(score.Sub(o.reference[r])))
			o.sum[r].Set(o.sum[r].Add(score))
		}
	}
	h := o.exact.values.half()
	for i := 0; i < len(scores); i += 2 {
		x, y := scores[i].Get(), scores[i+1].Get()
		weights = append(weights, tile.A{Type: h, Words: [4]tile.Val{h.Pack(x[0], x[1]), h.Pack(x[2], x[3]), h.Pack(y[0], y[1]), h.Pack(y[2], y[3])}})
	}
	return weights
}

func (o *online) mask(rows [2][]*tile.Var, first tile.Val, tokens int) {
	b := o.b
	b.If(first.Lt(o.clearFirst).Or(first.Add(tokens).Gt(o.clearEnd)).Any(), func() {
		b.Note("Hide later tokens, those outside the window, and tiles that this warp reads from another pool.")
		// below has a bit for each of the lane's columns before a token.
		below := func(token tile.Val) tile.Val {
			column := token.Sub(first).Max(0).Min(tokens)
			count := column.Div(8).Mul(2).Add(column.Rem(8).Sub(b.InGroup().Mul(2)).Max(0).Min(2))
			return b.Int(-1).FunnelShr(0, b.Int(32).Sub(count))
		}
		for r, row := range rows {
			seen := b.Int(0)
			for _, l := range []leg{o.route.cold, o.sink, o.recent} {
				from, end := o.seen(l, o.positions[r])
				seen = seen.Or(below(from).Xor(-1).And(below(end)))
			}
			seen.Named("seen%d", r)
			for i, score := range row {
				score.Set(seen.And(1<<i).Ne(0).Select(score.Val, math.Inf(-1)))
			}
		}
	})
}

func (o *online) raise(rows [2][]*tile.Var) {
	var highest, exceeds [2]tile.Val
	for r, row := range rows {
		highest[r] = largest(tile.Values(row)).Named("highest%d", r)
		exceeds[r] = highest[r].Gt(o.reference[r].Add(headroom))
	}
	o.b.If(exceeds[0].Or(exceeds[1]).Any(), func() {
		o.b.Note("Raise the references.")
		for r, reference := range o.reference {
			raised := highest[r].Highest(tile.WithinGroup).Max(reference).Named("raised")
			scaleAll(append(ofRow(o.output, r), o.sum[r]), exp2(reference.Sub(raised)).Named("factor"))
			reference.Set(raised)
		}
	})
}

// largest compares in a tree, whose steps need not wait for each other.
func largest(x []tile.Val) tile.Val {
	if len(x) == 1 {
		return x[0]
	}
	return largest(x[:len(x)/2]).Max(largest(x[len(x)/2:]))
}

// eachRow runs body, which is emitted once, for the lane's two rows.
func (o *online) eachRow(body func(position tile.Val, p partial)) {
	o.b.For("row", 0, 2, 1, func(r tile.Val) {
		pick := func(vars ...*tile.Var) tile.Val { return r.Eq(0).Select(vars[0].Val, vars[1]) }
		p := partial{maximum: pick(o.reference...), sum: pick(o.sum...).Sum(tile.WithinGroup).Named("total")}
		for _, acc := range o.output {
			p.output = append(p.output, pick(acc[0], acc[2]), pick(acc[1], acc[3]))
		}
		body(o.positions[0].Add(r.Mul(8)).Named("position"), p)
	})
}

// leave stores a row's partial result, whose channels start at firstChannel.
func (o *online) leave(position tile.Val, p partial, firstChannel tile.Val) {
	b := o.b
	b.If(o.inChunk(position), func() {
		result := position.Sub(o.start).Mul(o.rowSlots).Add(o.firstSlot).Mul(o.heads).Add(o.head).Named("result")
		address := o.results.outputs.At(result, 4*o.HeadDim).At(firstChannel, 4).At(b.InGroup(), 8)
		for i := 0; i < len(p.output); i += 2 {
			address.Store(16*i, p.output[i:i+2]...)
		}
		b.If(b.InGroup().Eq(0), func() { o.results.stats.At(result, 8).Store(0, p.maximum, p.sum) })
	})
}

// finish normalises a row, undoes the values' rotation, and stores it in out.
func (o *online) finish(position tile.Val, p partial) {
	b, x, signs := o.b, p.output, o.ValueFormat.Signs
	inverse := p.sum.Apply(ir.Rcp).Named("inverse")
	factor := func(int) tile.Val { return inverse }
	if o.ValueFormat.Rotated() {
		// Butterflies treat all bits of a channel alike, so lanes may hold pairs as well as quads.
		x = team{b: b, lanes: 4, headDim: o.HeadDim}.mix(x)
		factor = func(i int) tile.Val {
			negative := 0 // a bit for each lane of the group
			for t := range 4 {
				if signs[i/2*8+2*t+i%2] == '-' {
					negative |= 1 << t
				}
			}
			return inverse.AsInt().Xor(b.Int(negative).Shr(b.InGroup()).Shl(31)).AsFloat()
		}
	}
	b.If(o.inChunk(position), func() {
		address := o.out.first.At(position.Sub(o.start).Add(o.firstRow), o.out.rowBytes).At(o.head, 2*o.HeadDim).At(b.InGroup(), 4)
		for i := 0; i < len(x); i += 2 {
			address.Store(8*i, tile.BF16.Pack(x[i].Mul(factor(i)), x[i+1].Mul(factor(i+1))))
		}
	})
}
