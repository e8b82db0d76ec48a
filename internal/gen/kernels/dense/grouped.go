package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Group is a tile of rows from anywhere, which share one of several matrices that lie end to end.
type Group struct {
	// Matrix is negative if the tile is empty.
	Matrix tile.Val
	// Source gives the row of x for a line of the tile, and Target the row of out. Both are negative for an empty line.
	Source, Target func(line tile.Val) tile.Val
}

// Threads is the size of a block, for a Staged tile.
func (t Tile) Threads() int { return t.Warps * ir.WarpLanes }

// Grouped is the body of a Staged matmul in which a block has one group, and the tile of outputs BlockX.
// find declares any further parameters, and awaits the earlier kernels.
func (t Tile) Grouped(b *tile.Builder, bits int, find func() Group) {
	m := newMatmul(b, t, weightBits(bits))
	group := find()
	m.group = &group
	m.If(group.Matrix.Ge(0), func() {
		m.weights = m.bits.panelAt(m.weights, group.Matrix.Mul(m.panels), m.inputs).Named("matrix")
		staged(m)
	})
}

func (m *matmul) groupJob() job {
	zero := m.Int(0)
	return job{firstRow: zero, firstPanel: m.BlockX().Mul(m.tile.Outputs / panelOutputs), firstSlab: zero, endSlab: m.slabs, outRow: zero}
}

// sourceRow returns the row of x for a row of a job.
func (m *matmul) sourceRow(row tile.Val) tile.Val {
	if m.group == nil {
		return row
	}
	return m.group.Source(row).Max(0)
}

// stageTargets returns what gives the row of out for a row of the job, after a barrier.
func (m *matmul) stageTargets() func(row tile.Val) tile.Val {
	if m.group == nil {
		return func(row tile.Val) tile.Val { return row }
	}
	targets := m.Shared(4 * m.tile.Rows)
	m.For("line", m.Thread(), m.tile.Rows, m.tile.Threads(), func(line tile.Val) {
		target := m.group.Target(line)
		line.Mul(4).Store(targets, target.Lt(0).Select(m.rows, target))
	})
	return func(row tile.Val) tile.Val { return row.Mul(4).Load(targets, 1)[0] }
}

// findSources loads the rows that the thread copies for a group.
func (c *rowCopier) findSources() {
	for line := 0; c.group != nil && line < c.tile.Rows; line += c.step {
		c.gathered = append(c.gathered, c.group.Source(c.row.Add(line)).Named("source_row"))
	}
}

// gather is start for a group.
func (c *rowCopier) gather(target, input tile.Val) {
	bytes := input.Lt(c.inputs).Select(c.Int(vectorBytes), 0)
	for i, row := range c.gathered {
		line := i * c.step
		at := target.Add(swizzled(c.line.Add(line%groupRows), c.vector))
		c.Emit(ir.CopyAsync, line/groupRows*groupRows*lineBytes, at, c.x.At(row.Max(0), c.inputs.Mul(2)).At(input, 2), row.Ge(0).Select(bytes, 0))
	}
}

// Finisher is a matmul's epilogue, for a kernel with the grid (rows, tiles of outputs) whose threads have a quad of sums each.
type Finisher struct {
	*epilogue
	// Row and Output place the thread's quad. Outputs is the length of a row, which the quad may lie past.
	Row, Output, Outputs tile.Val
}

// NewFinisher declares the epilogue's parameters.
func NewFinisher(b *tile.Builder, threads int) Finisher {
	e := epilogueParams(b)
	return Finisher{e, b.BlockX().Named("row"), b.BlockY().Mul(threads).Add(b.Thread()).Mul(quadOutputs).Named("output"), e.outputs}
}

// Finish awaits the earlier kernels, and writes the quad that sums gives.
func (f Finisher) Finish(sums func() []tile.Val) {
	f.AdmitNext()
	f.If(f.has(normFlag).And(f.Output.Lt(f.outputs)), func() { f.gains.At(f.Output, 4).Prefetch(0) })
	f.AwaitEarlier()
	results := f.prepare(f.Int(0), []tile.Val{f.Row}, []tile.Val{f.Output})
	results.write([]tile.Val{f.Float(1)}, [][]tile.Val{sums()}, panelTeam-1)
}
