package lowrank

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// BuildChains returns a kernel for each tiling of a train.
func BuildChains(t *plan.Train) ([]*ir.Kernel, error) {
	var kernels []*ir.Kernel
	for i, shape := range t.Shapes {
		head := ir.Kernel{
			Name:   t.Tilings[i].Kernel,
			Family: "chain",
			Doc: "Multiplies each row by a tensor train, at the row's own rank. The grid is (tiles, row_step): " +
				"a block takes one tile of the outputs, in every row_step-th row.",
			Threads: shape.Warps() * ir.WarpLanes, MinBlocks: shape.Blocks(),
		}
		k, err := tile.Build(head, func(b *tile.Builder) { newChain(b, t, shape).run() })
		if err != nil {
			return nil, fmt.Errorf("train %s: %w", &t.Train, err)
		}
		kernels = append(kernels, k)
	}
	return kernels, nil
}

// chain builds the kernel of a train. Every product has 16 digits of the first stage's output
// mode as its rows, so one stage's sums are the next one's left operand, and stay in registers.
// The warps of a block meet only to add up their results.
type chain struct {
	*batch
	from  *source
	to    *target
	train *plan.Train
	shape plan.ChainShape
	last  int

	cores, outStep, rowStep tile.Val
	// firstOuts is where the block's tile starts in each stage's Outs.
	firstOuts []tile.Val
	// slices is where the lane's words of the tile's first patch lie, for each stage.
	slices []tile.Val
	outbox int
}

func newChain(b *tile.Builder, t *plan.Train, shape plan.ChainShape) *chain {
	c := &chain{batch: batchParams(b), train: t, shape: shape, last: len(t.Stages) - 1}
	c.from, c.to = c.sourceParams(), c.targetParams()
	c.outStep = b.Param("out_step", ir.I32, "is the number of floats from one result of a row to the next")
	c.cores = b.Param("cores", ir.Ptr, "is the packed cores")
	c.rowStep = b.Param("row_step", ir.I32, "is the height of the grid")
	c.outbox = b.Shared(shape.OutboxBytes())
	return c
}

func (c *chain) run() {
	c.findTile()
	c.fetchCores()
	c.AwaitEarlier()
	c.AdmitNext()
	c.For("row", c.BlockY(), c.rows, c.rowStep, func(row tile.Val) {
		at := link{x: c.from.row(row), rank: c.rank(row, c.train.TopRank()), input: c.Int(0), ahead: c.Int(0)}
		c.finish(row, c.contract(c.last, at)[0])
	})
}

func (c *chain) findTile() {
	index := c.BlockX()
	for stage, chunk := range c.shape.Chunks {
		first := c.Int(0)
		if tiles := c.train.Tiles(c.shape, stage); tiles > 1 {
			first, index = index.Rem(tiles).Mul(chunk).Named("first_out%d", stage), index.Div(tiles)
		}
		c.firstOuts = append(c.firstOuts, first)
	}
}

// fetchCores copies the resident slices to shared memory. No kernel writes cores, so this need not wait.
func (c *chain) fetchCores() {
	const laneBytes = plan.PatchBytes / ir.WarpLanes
	lane := c.Lane().Mul(laneBytes)
	for stage, s := range c.train.Stages {
		slice := c.cores.Offset(c.firstOuts[stage].Mul(s.SliceBytes()).Add(lane).Add(s.Offset)).Named("slice%d", stage)
		if !c.shape.Resident[stage] {
			c.slices = append(c.slices, slice)
			continue
		}
		bytes := c.shape.Chunks[stage] * s.SliceBytes()
		copied := lane.Add(c.Shared(bytes)).Named("core%d", stage)
		c.For("offset", c.Warp().Mul(plan.PatchBytes), bytes, c.shape.Warps()*plan.PatchBytes, func(offset tile.Val) {
			c.Emit(ir.CopyAsync, 0, copied.Add(offset), slice.Offset(offset), laneBytes)
		})
		c.slices = append(c.slices, copied)
	}
	c.Emit(ir.CommitAsync, 0)
	c.Emit(ir.WaitAsync, 0)
	c.Barrier()
}

// patches returns a reader of a stage's patches: those of the tile's Outs, and of Ins from in on.
func (c *chain) patches(stage int, ahead, behind, in tile.Val) func(out, in int) []tile.Val {
	s := c.train.Stages[stage]
	first := c.slices[stage].At(ahead.Mul(s.Behinds).Add(behind).Mul(s.Ins).Add(in), plan.PatchBytes).Named("patches")
	return func(out, in int) []tile.Val {
		return tile.Named("w", first.Load(out*s.SliceBytes()+in*plan.PatchBytes, 4))
	}
}
