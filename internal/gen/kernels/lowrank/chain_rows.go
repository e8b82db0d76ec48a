package lowrank

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Selectors that join the low halves of two words, and their high halves.
const lowHalves, highHalves = 0x5410, 0x7632

// sumsBytes is the size of half a patch of floats.
const sumsBytes = 4 * plan.PatchSide * halfPatch

// gather reads a row's inputs as right operands, summed along the first stage's digit and
// with the second's as columns. They are by place in the batch, by half of the columns and by patch of the span.
func (c *chain) gather(at link, firstPatch, secondPatch tile.Val) [][][]tile.B {
	first, second := c.train.Stages[0], c.train.Stages[1]
	g := &gatherer{
		chain: c, at: at,
		first:  firstPatch.Mul(plan.PatchSide).Add(c.InGroup().Mul(2)),
		second: secondPatch.Mul(plan.PatchSide).Add(c.Group()),
	}
	g.corner = at.input.Add(g.first.Mul(first.InStride)).Add(g.second.Mul(second.InStride)).Named("corner")
	x := make([][][]tile.B, c.shape.Batch)
	for half := range halvesOf(second.In) {
		for place := range x {
			x[place] = append(x[place], nil)
		}
		for i := range c.shape.Span {
			upper, lower := g.pairs(i*plan.PatchSide, half*halfPatch), g.pairs(i*plan.PatchSide+halfPatch, half*halfPatch)
			for place := range x {
				x[place][half] = append(x[place][half], tile.B{Type: tile.BF16, Words: [2]tile.Val{upper[place], lower[place]}})
			}
		}
	}
	return x
}

// gatherer reads inputs near a corner, at which the lane has those digits of the first two stages.
type gatherer struct {
	*chain
	at                    link
	first, second, corner tile.Val
}

// pairs returns, for each place in the batch, the inputs at two successive digits of the first stage.
func (g *gatherer) pairs(down, across int) (words []tile.Val) {
	if g.train.GathersVectors(g.shape) {
		low, high := g.vector(down, across), g.vector(down+1, across)
		for i := range low {
			words = append(words, low[i].Prmt(high[i], lowHalves), low[i].Prmt(high[i], highHalves))
		}
		return tile.Named("x", words)
	}
	for place := range g.shape.Batch {
		low, lowOdd := g.single(down, across, place)
		high, highOdd := g.single(down+1, across, place)
		words = append(words, low.Prmt(high, lowOdd.Mul(0x22).Add(highOdd.Mul(0x2200)).Add(lowHalves)))
	}
	return tile.Named("x", words)
}

func (g *gatherer) vector(down, across int) []tile.Val {
	return g.read(g.at.x.At(g.corner, 2), 2*g.distance(down, across, 0), g.shape.Batch/2, down, across, 0)
}

// single returns the word that holds an input, and 1 if that is its high half.
func (g *gatherer) single(down, across, place int) (word, odd tile.Val) {
	distance := g.distance(down, across, place)
	index := g.corner.Add(distance % 2)
	return g.read(g.at.x.At(index.Div(2), 4), distance/2*4, 1, down, across, place)[0], index.Rem(2)
}

func (g *gatherer) distance(down, across, place int) int {
	stages := g.train.Stages
	distance := down*stages[0].InStride + across*stages[1].InStride
	if place > 0 {
		distance += place * stages[2].InStride
	}
	return distance
}

// read gives zeros where a digit lies past its mode.
func (g *gatherer) read(base tile.Val, offset, words, down, across, place int) []tile.Val {
	stages := g.train.Stages
	if down >= stages[0].In {
		return []tile.Val{g.Int(0), g.Int(0)}[:words]
	}
	var conditions []tile.Val
	if stages[0].In != stages[0].Ins*plan.PatchSide && stages[0].In != halfPatch {
		conditions = append(conditions, g.first.Lt(stages[0].In-down))
	}
	if stages[1].In%plan.PatchSide != 0 && stages[1].In != halfPatch {
		conditions = append(conditions, g.second.Lt(stages[1].In-across))
	}
	if len(stages) > 2 && stages[2].In != stages[2].Ins {
		conditions = append(conditions, g.at.batchLeft.Gt(place))
	}
	if conditions == nil {
		return base.Load(offset, words)
	}
	return loadWhere(g.Builder, "input", tile.Fold(conditions, tile.Val.And), base, offset, words)
}

// result is one output of a lane.
type result struct{ at, inside, earlier tile.Val }

// finish adds up the warps' sums in a fixed order, and writes them. Each warp takes some halves of patches.
func (c *chain) finish(row tile.Val, sums []patchSums) {
	warps, halves := c.shape.Warps(), len(sums)*len(sums[0])
	lane := c.Lane().Mul(sumsBytes / ir.WarpLanes)
	c.Barrier()
	outbox := lane.At(c.Warp(), halves*sumsBytes).Named("outbox")
	for i, p := range sums {
		for half, sum := range p.get() {
			outbox.Store(c.outbox+(i*len(p)+half)*sumsBytes, sum[:]...)
		}
	}
	var results [][]result
	for first := 0; first < halves; first += warps {
		results = append(results, c.results(row, c.Warp().Add(first), len(sums[0])))
	}
	scale := c.from.scales(ir.WarpLanes, row)[0]
	c.Barrier()
	for round, four := range results {
		inbox := lane.At(c.Warp().Add(round*warps).Min(halves-1), sumsBytes).Named("inbox")
		total := tile.Floats(inbox.Load(c.outbox, 4))
		for warp := 1; warp < warps; warp++ {
			for i, part := range tile.Floats(inbox.Load(c.outbox+warp*halves*sumsBytes, 4)) {
				total[i] = total[i].Add(part)
			}
		}
		for i, r := range four {
			y := total[i].Fma(scale, r.earlier).Named("y")
			c.If(r.inside, func() { r.at.Store(0, y) })
		}
	}
}

// results places the lane's four sums of one of the tile's halves of patches. An index past the last has none inside.
func (c *chain) results(row, index tile.Val, patchHalves int) (results []result) {
	first, last := c.train.Stages[0], c.train.Stages[c.last]
	column := index.Rem(patchHalves).Mul(halfPatch).Add(c.InGroup().Mul(2))
	index = index.Div(patchHalves)
	conditions := []tile.Val{index.Lt(c.shape.Patches(c.last))}
	line := c.firstOuts[0].Mul(plan.PatchSide).Add(c.Group())
	output := line.Mul(first.OutStride)
	for stage := c.last; stage > 0; stage-- {
		s, chunk := c.train.Stages[stage], c.shape.Chunks[stage]
		digit := c.firstOuts[stage].Add(index.Rem(chunk))
		if stage == c.last {
			column = column.Add(digit.Mul(plan.PatchSide))
			digit = column
		} else if s.Out%chunk != 0 {
			conditions = append(conditions, digit.Lt(s.Out))
		}
		output, index = output.Add(digit.Mul(s.OutStride)), index.Div(chunk)
	}
	for i := range 4 {
		down, across, inside := i/2*halfPatch, i%2, tile.Fold(conditions, tile.Val.And)
		if first.Out%plan.PatchSide != 0 {
			inside = inside.And(line.Lt(first.Out - down))
		}
		if last.Out%(c.shape.Chunks[c.last]*patchHalves*halfPatch) != 0 {
			inside = inside.And(column.Lt(last.Out - across))
		}
		at := c.to.at(row, output.Add(down*first.OutStride+across*last.OutStride).Mul(c.outStep)).Named("result")
		results = append(results, result{at, inside, c.to.earlier(at, inside, 1)[0]})
	}
	return results
}
