package dense

import (
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	groupWarps = ir.GroupThreads / ir.WarpLanes
	// warpgroupRows is the height of a warpgroup's product, and stepInputs its depth.
	warpgroupRows = 64
	stepInputs    = 16
	swizzleBytes  = groupRows * lineBytes
	// panelsTogether is as many panels as an epilogue loads at once.
	panelsTogether = 2
)

// grouper builds a matmul for Hopper's warpgroups. The first fills a ring with slabs of
// 16-bit weights and activations, and runs ahead into the next job during an epilogue.
// Each of the others multiplies one or two bands of 64 rows by all the tile's panels.
type grouper struct {
	*matmul
	stageBytes, base int
	pipe             *tile.Pipe
}

func warpgroups(m *matmul) {
	t := m.tile
	g := &grouper{matmul: m, stageBytes: (t.Outputs + t.Rows) * lineBytes}
	g.base = m.SharedAligned(t.Stages*g.stageBytes, swizzleBytes)
	// Each producer arrives for its activations, and each of their warps for its weights.
	g.pipe = m.NewPipe(t.Stages, ir.GroupThreads+groupWarps, t.Warps)
	m.Barrier()
	m.IfElse(m.Warp().Lt(groupWarps), g.produce, g.consume)
}

// sources returns the addresses of the panels that a producing warp copies.
func (g *grouper) sources(j job) (panels []tile.Val) {
	for panel := 0; panel < g.tile.Outputs/panelOutputs; panel += groupWarps {
		panels = append(panels, g.inMatrix(j, g.panel(j.firstPanel.Add(g.Warp()).Add(panel))))
	}
	return panels
}

// rebalance moves registers from the producers to the consumers, if there are too many warps for all to have enough.
func (g *grouper) rebalance(op ir.Op) {
	registers := map[ir.Op]int{ir.ShrinkRegisters: 104, ir.GrowRegisters: 200}
	if g.bits == wide {
		registers = map[ir.Op]int{ir.ShrinkRegisters: 72, ir.GrowRegisters: 216}
	}
	if g.tile.Warps > groupWarps {
		g.Emit(op, registers[op])
	}
}

func (g *grouper) produce() {
	g.rebalance(ir.ShrinkRegisters)
	early := g.Var("early", g.startEarly())
	g.AwaitEarlier()
	at := g.pipe.Cursor()
	g.For("job", g.BlockX(), g.jobs(), g.blocks, func(index tile.Val) {
		j := g.job(index)
		copier, fillWeights := g.newRowCopier(j.firstRow, g.Thread(), ir.GroupThreads), g.weightFiller(j, j.firstSlab.Add(early))
		last := index.Add(g.blocks).Ge(g.jobs())
		tail := last.Select(j.endSlab.Sub(g.tailSlabs.Max(1)).Max(j.firstSlab), -1).Named("tail")
		g.For("slab", j.firstSlab, j.endSlab, 1, func(slab tile.Val) {
			g.If(slab.Eq(tail), g.AdmitNext)
			at.AwaitEmpty()
			copier.start(g.stageAt(at).Add(g.tile.Outputs*lineBytes), slab)
			g.Emit(ir.ArriveAfterCopies, 0, at.Full())
			g.IfElse(early.Gt(0), func() { early.Set(early.Sub(1)) }, func() { fillWeights(at, slab) })
			at.Advance()
		})
		g.prefetchResidual(j)
	})
	g.Emit(ir.CommitAsync, 0)
	g.Emit(ir.WaitAsync, 0)
}

// startEarly fills the first stages with weights, which need not wait for earlier kernels. It returns their number.
func (g *grouper) startEarly() tile.Val {
	if g.group != nil {
		return g.Int(0)
	}
	j := g.job(g.BlockX())
	count := j.endSlab.Sub(j.firstSlab).Min(g.tile.Stages)
	at, fillWeights := g.pipe.Cursor(), g.weightFiller(j, j.firstSlab)
	g.For("slab", j.firstSlab, j.firstSlab.Add(count), 1, func(slab tile.Val) {
		fillWeights(at, slab)
		at.Advance()
	})
	return count
}

func (g *grouper) stageAt(at tile.Cursor) tile.Val {
	return at.Stage().Mul(g.stageBytes).Add(g.base).Named("stage_at")
}

// weightFiller returns what puts a warp's slabs in a stage, from the first on, and arrives at its signal.
func (g *grouper) weightFiller(j job, first tile.Val) func(at tile.Cursor, slab tile.Val) {
	sources, size, stride := g.sources(j), g.bits.slabBytes(), groupWarps*wide.slabBytes()
	if g.bits == wide {
		return func(at tile.Cursor, slab tile.Val) {
			target, signal := g.stageAt(at).At(g.Warp(), wide.slabBytes()), at.Full()
			g.If(g.Lane().Eq(0), func() {
				g.Emit(ir.ArriveExpecting, 0, signal, len(sources)*size)
				copyAll := func(op ir.Op) {
					for p, source := range sources {
						g.Emit(op, p*stride, target, source.At(slab, size), size, signal.Apply(ir.SharedAddress))
					}
				}
				g.Note("Weights that few tiles read should not push the activations and the kernels' own code out of L2.")
				g.IfElse(g.rows.Le(2*g.tile.Rows), func() { copyAll(ir.BulkCopyOnce) }, func() { copyAll(ir.BulkCopy) })
			})
		}
	}
	held := make([][]*tile.Var, len(sources))
	for p, source := range sources {
		held[p] = g.Vars("held", g.bits.read(g.Builder, source.At(first.Min(j.endSlab.Sub(1)), size)))
	}
	return func(at tile.Cursor, slab tile.Val) {
		target := g.stageAt(at).At(g.Warp(), wide.slabBytes())
		for p, source := range sources {
			words := tile.Values(held[p])
			tile.Assign(held[p], g.bits.read(g.Builder, source.At(slab.Add(1).Min(j.endSlab.Sub(1)), size)))
			for i := range laneVectors {
				for q, expanded := range g.bits.expand(words, i) {
					target.Add(laneVector(g.Builder, g.Group(), i)).Store(p*stride+q*swizzleBytes, expanded...)
				}
			}
		}
		at.Full().ArriveAsWarp()
	}
}

// prefetchResidual brings what an epilogue will add to into L2, while the last stages are multiplied.
func (g *grouper) prefetchResidual(j job) {
	output, end := j.firstPanel.Mul(panelOutputs), g.has(addFlag).Select(j.firstRow.Add(g.tile.Rows).Min(g.rows), 0)
	g.For("row", j.firstRow.Add(g.Thread()), end, ir.GroupThreads, func(row tile.Val) {
		g.Emit(ir.BulkPrefetch, 0, g.addend.At(row, g.outputs.Mul(4)).At(output, 4), g.outputs.Sub(output).Min(g.tile.Outputs).Mul(4))
	})
}

func (g *grouper) consume() {
	g.rebalance(ir.GrowRegisters)
	g.AwaitEarlier()
	at := g.pipe.Cursor()
	// A shuffle shows the compiler that the descriptors are the same in all lanes.
	warp := g.Warp().Shuffle(0).Sub(groupWarps)
	weights := g.Int(g.base).Describe(vectorBytes, swizzleBytes, tile.Swizzle128)
	x := warp.Div(groupWarps).Mul(warpgroupRows*lineBytes).Add(g.base+g.tile.Outputs*lineBytes).Describe(vectorBytes, swizzleBytes, tile.Swizzle128)
	scaled, scales := g.Var("scaled_row", g.Int(-1)), g.EqualVars("scale", 2*g.tile.Rows/g.passRows(), g.Float(1))
	g.For("job", g.BlockX(), g.jobs(), g.blocks, func(index tile.Val) {
		j := g.job(index)
		row := j.firstRow.Add(warp.Mul(2 * groupRows)).Add(g.Group()).Named("row")
		g.If(j.firstRow.Ne(scaled), func() {
			scaled.Set(j.firstRow)
			for i := 0; i < len(scales); i += 2 {
				first := row.Add(i / 2 * g.passRows())
				tile.Assign(scales[i:i+2], g.scales(4, g.sourceRow(first), g.sourceRow(first.Add(groupRows))))
			}
		})
		rows := g.passTargets(row)
		g.findOutputScales(g.inMatrix(j, g.weights))
		g.finish(j, g.multiply(j, at, x, weights), rows, tile.Values(scales))
	})
}

// passTargets returns what gives a lane's two rows of out in a pass. A group has one pass, whose rows are loaded at once.
func (g *grouper) passTargets(row tile.Val) func(pass tile.Val) []tile.Val {
	if g.group != nil {
		rows := []tile.Val{g.target(row), g.target(row.Add(groupRows))}
		return func(tile.Val) []tile.Val { return rows }
	}
	return func(pass tile.Val) []tile.Val {
		return []tile.Val{row.Add(pass.Mul(g.passRows())), row.Add(pass.Mul(g.passRows())).Add(groupRows)}
	}
}

// passRows is the number of rows that one product of every consumer covers.
func (g *grouper) passRows() int { return g.tile.Warps / groupWarps * warpgroupRows }

// multiply keeps one stage's products running while it starts those of the next.
func (g *grouper) multiply(j job, at tile.Cursor, x, weights tile.Descriptor) tile.GroupSums {
	sums := tile.GroupSums(g.SumsOf(g.operands, "sum", g.tile.Rows/g.passRows()*g.tile.Outputs/8))
	sums.Settle()
	previous := g.Var("previous", g.Int(0))
	g.For("slab", j.firstSlab, j.endSlab, 1, func(slab tile.Val) {
		at.AwaitFull()
		g.Emit(ir.ProxyFence, 0)
		g.Emit(ir.BeginProducts, 0)
		stage := at.Stage().Mul(g.stageBytes)
		for input := 0; input < slabInputs; input += stepInputs {
			for pass, some := range slices.Collect(slices.Chunk(sums, g.tile.Outputs/8)) {
				rows := x.Plus(stage).Plus(pass*g.passRows()*lineBytes + 2*input)
				some.StartProduct(tile.GroupProduct{Type: g.operands, A: rows, B: weights.Plus(stage).Plus(2 * input), Accumulate: 1})
			}
		}
		g.Emit(ir.CommitProducts, 0)
		g.Emit(ir.AwaitProducts, 1)
		g.If(slab.Gt(j.firstSlab), func() { previous.ArriveAsWarp() })
		previous.Set(at.Empty())
		at.Advance()
	})
	g.Emit(ir.AwaitProducts, 0)
	sums.Settle()
	previous.ArriveAsWarp()
	return sums
}

// finish writes a few panels at a time. It moves the next ones into their registers, so that one loop serves all.
func (g *grouper) finish(j job, sums tile.GroupSums, rowsOf func(pass tile.Val) []tile.Val, scales []tile.Val) {
	const together = panelsTogether * quadOutputs
	first := j.firstPanel.Mul(panelOutputs).Add(g.InGroup().Mul(quadOutputs))
	g.For("done", 0, 8*len(sums), panelsTogether*panelOutputs, func(done tile.Val) {
		pass, offset := done.Div(g.tile.Outputs), done.Rem(g.tile.Outputs)
		rows := rowsOf(pass)
		factors := []tile.Val{pass.Eq(0).Select(scales[0], scales[len(scales)-2]), pass.Eq(0).Select(scales[1], scales[len(scales)-1])}
		var quads []tile.Val
		for i := range 2 * panelsTogether {
			quads = append(quads, first.Add(offset).Add(i*panelOutputs/2).Named("output"))
		}
		var values [][]tile.Val
		for r := range rows {
			for panel := range slices.Chunk(sums[:together], quadOutputs) {
				for column := 2 * r; column < 2*r+2; column++ {
					values = append(values, []tile.Val{panel[0][column].ToFloat(), panel[1][column].ToFloat(), panel[2][column].ToFloat(), panel[3][column].ToFloat()})
				}
			}
		}
		g.prepare(j.outRow, rows, quads).write(factors, values, tile.WithinGroup)
		moveDown(sums, sums[together:])
	})
}
