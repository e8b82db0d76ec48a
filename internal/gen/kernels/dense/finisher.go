package dense

import "github.com/kerf/kerf/internal/ir/tile"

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
