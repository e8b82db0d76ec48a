package lowrank

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
)

// halfPatch is the width of one product's result.
const halfPatch = plan.PatchSide / 2

// link is what the later stages' loops have fixed for an earlier stage.
type link struct {
	x, rank tile.Val
	// input is the part of an input's index that the later stages' digits make.
	input tile.Val
	// batchLeft is how many digits the third stage's input mode has from the batch's first on.
	batchLeft tile.Val
	// ahead is the patch of the bond ahead.
	ahead tile.Val
}

// patchSums is a patch of results. It has no second half if that would be all padding.
type patchSums []tile.Accumulator

// contract returns the warp's sums of a stage, by place in the next stage's step of inputs and then by tile of outputs.
func (c *chain) contract(stage int, at link) [][]patchSums {
	if stage == 1 {
		return c.open(at)
	}
	sums := c.newSums(stage, 1)
	c.eachBondPatch(at.rank, func(behind tile.Val) {
		c.eachInput(stage, func(in tile.Val) {
			s, inner := c.train.Stages[stage], at
			inner.input, inner.batchLeft, inner.ahead = at.input.Add(in.Mul(s.InStride)), c.Int(s.In).Sub(in), behind
			earlier := c.contract(stage-1, inner)
			c.Note("Stage %d takes those sums, without the columns past the rank.", stage+1)
			masks, patch := c.bondMasks(at.rank, behind), c.patches(stage, at.ahead, behind, in)
			for i, tiles := range earlier {
				var lefts []tile.A
				for _, p := range tiles {
					lefts = append(lefts, masked(c.narrow(p.get()), masks))
				}
				c.multiply(stage, at, sums[0], lefts, func(out int) []tile.Val { return patch(out, i) })
			}
		})
	})
	return sums
}

// open runs the first two stages together, one place of their bond at a time, so that their work is in proportion to the rank.
func (c *chain) open(at link) [][]patchSums {
	sums := c.newSums(1, c.shape.Batch)
	var all []patchSums
	for _, tiles := range sums {
		all = append(all, tiles...)
	}
	c.eachInput(1, func(second tile.Val) {
		c.eachInput(0, func(first tile.Val) {
			x := c.gather(at, first, second)
			c.For("bond", c.warpDigit(c.shape.InputWarps, c.shape.BondWarps), at.rank, c.shape.BondWarps, func(bond tile.Val) {
				lefts := c.firstStage(c.patches(0, bond, c.Int(0), first), x)
				patch := c.patches(1, at.ahead, bond, second)
				c.multiply(1, at, all, lefts, func(out int) []tile.Val { return patch(out, 0) })
			})
		})
	})
	return sums
}

// firstStage returns a patch of first outputs by second inputs, for each place in the batch.
func (c *chain) firstStage(patch func(out, in int) []tile.Val, x [][][]tile.B) (results []tile.A) {
	var core []tile.A
	for i := range c.shape.Span {
		core = append(core, tile.A{Type: tile.BF16, Words: [4]tile.Val(patch(0, i))})
	}
	for _, halves := range x {
		var sums []tile.C
		for _, span := range halves {
			sum := c.Zero()
			for i, right := range span {
				sum = tile.Mma(core[i], right, sum)
			}
			sums = append(sums, sum)
		}
		results = append(results, c.narrow(sums))
	}
	return results
}

// multiply adds the product of each left operand with each of the tile's patches of a core.
func (c *chain) multiply(stage int, at link, sums []patchSums, lefts []tile.A, patch func(out int) []tile.Val) {
	var rights [][]tile.Val
	for out := range c.shape.Chunks[stage] {
		rights = append(rights, patch(out))
	}
	addHalf := func(half int) {
		for i, left := range lefts {
			for out, words := range rights {
				sums[i*len(rights)+out][half].AddProduct(left, tile.B{Type: tile.BF16, Words: [2]tile.Val(words[2*half:])})
			}
		}
	}
	addHalf(0)
	switch {
	case len(sums[0]) == 1:
	case stage == c.last:
		addHalf(1)
	default:
		c.If(at.rank.Gt(at.ahead.Mul(plan.PatchSide).Add(halfPatch)), func() { addHalf(1) })
	}
}

func (c *chain) newSums(stage, places int) [][]patchSums {
	columns := c.train.TopRank()
	if stage == c.last {
		columns = c.train.Stages[stage].Out
	}
	sums := make([][]patchSums, places)
	for place := range sums {
		for i := range c.shape.Patches(stage) {
			sums[place] = append(sums[place], c.Accumulators(fmt.Sprintf("s%d_%d_", stage+1, place*c.shape.Patches(stage)+i), halvesOf(columns)))
		}
	}
	return sums
}

// halvesOf returns how many halves of a patch an axis of that size uses.
func halvesOf(size int) int {
	if size <= halfPatch {
		return 1
	}
	return 2
}

func (p patchSums) get() (sums []tile.C) {
	for _, half := range p {
		sums = append(sums, half.Get())
	}
	return sums
}

// narrow rounds a patch of sums to a left operand, whose lanes hold the same places.
func (c *chain) narrow(halves []tile.C) tile.A {
	zero := c.Int(0)
	left := tile.A{Type: tile.BF16, Words: [4]tile.Val{zero, zero, zero, zero}}
	for i, sum := range halves {
		left.Words[2*i], left.Words[2*i+1] = tile.BF16.Pack(sum[0], sum[1]), tile.BF16.Pack(sum[2], sum[3])
	}
	return left
}

// bondMasks returns, for each half of a patch of a bond, the bits of the lane's pair that lie below the rank.
func (c *chain) bondMasks(rank, patch tile.Val) (masks [2]tile.Val) {
	left := rank.Sub(patch.Mul(plan.PatchSide)).Sub(c.InGroup().Mul(2))
	for half := range masks {
		one := left.Gt(half*halfPatch).Select(c.Int(0xffff), 0)
		masks[half] = left.Gt(half*halfPatch+1).Select(c.Int(-1), one).Named("mask")
	}
	return masks
}

func masked(left tile.A, masks [2]tile.Val) tile.A {
	for i, word := range left.Words {
		left.Words[i] = word.And(masks[i/2])
	}
	return left
}

func (c *chain) eachBondPatch(rank tile.Val, body func(patch tile.Val)) {
	if c.train.TopRank() <= plan.PatchSide {
		body(c.Int(0))
		return
	}
	c.For("bond_patch", 0, rank.CeilDiv(plan.PatchSide), 1, body)
}

// eachInput visits the warp's steps through a stage's Ins. A single step needs no loop, so no sums are carried round it.
func (c *chain) eachInput(stage int, body func(in tile.Val)) {
	warps, step, ins := 1, c.shape.InStep(stage), c.train.Stages[stage].Ins
	if stage == c.last {
		warps = c.shape.InputWarps
	}
	first, steps := c.warpDigit(1, warps).Mul(step), ins/step
	if steps == warps {
		body(first)
		return
	}
	c.For(fmt.Sprintf("in%d", stage+1), first, steps*step, warps*step, body)
}

// warpDigit returns a digit of the warp's index.
func (c *chain) warpDigit(unit, count int) tile.Val { return c.Warp().Div(unit).Rem(count) }
