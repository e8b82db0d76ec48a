package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// stageSlabs is the number of slabs of weights in a piped stage, and productSlabs the number that make a product's 64 lines.
	stageSlabs   = 4
	productSlabs = warpgroupRows / panelOutputs
	sumRowBytes  = 4 * panelOutputs
)

// piper builds a streaming matmul for Hopper, in which the weights are the left operand of a
// warpgroup's product. That takes two slabs at once. In a tile of two panels they have the same
// inputs. In a tile of one they follow each other, so the right operand has the activations of
// both, and each half of the warpgroup keeps only the columns that go with its slab.
//
// A block takes a run of jobs. Its warps have four roles, and meet only at signals:
// the first four multiply, and the others copy activations, do epilogues and copy weights.
type piper struct {
	*matmul
	// A stage has depth slabs of each of width panels, [slab][panel], and then each slab's activations.
	width, depth             int
	stageBytes, base         int
	ring, handover           *tile.Pipe
	outbox                   int
	across, firstJob, endJob tile.Val
}

// pipedDepth is the number of slabs of inputs in a stage. Each has a warp that copies its activations.
func pipedDepth(t Tile) int { return stageSlabs * panelOutputs / t.Outputs }

// pipedTakesPairs is false for a high tile of 8-bit operands, whose registers would then leave no room for the rounding kernel.
func pipedTakesPairs(t Tile, operands tile.Half) bool {
	return t.Outputs == panelOutputs && (t.Rows <= 16 || operands == tile.BF16)
}

func pipedStageBytes(t Tile) int {
	return stageSlabs*wide.slabBytes() + pipedDepth(t)*t.Rows*lineBytes
}

func piped(m *matmul) {
	t := m.tile
	p := &piper{matmul: m, width: t.Outputs / panelOutputs, depth: pipedDepth(t), stageBytes: pipedStageBytes(t)}
	p.base, p.outbox = m.SharedAligned(t.Stages*p.stageBytes, swizzleBytes), m.Shared(productSlabs*t.Rows*sumRowBytes)
	p.ring = m.NewPipe(t.Stages, p.depth*ir.WarpLanes+1, groupWarps)
	// Every lane arrives here, since racecheck reports a hazard if one arrives for its warp.
	p.handover = m.NewPipe(1, groupWarps*ir.WarpLanes, finishers(t)*ir.WarpLanes)
	_, p.across = m.tiles()
	jobs := p.across
	if m.group != nil {
		jobs = m.jobs()
	}
	p.firstJob, p.endJob = jobs.Mul(m.BlockX()).Div(m.blocks).Named("first_job"), jobs.Mul(m.BlockX().Add(1)).Div(m.blocks).Named("end_job")
	m.Barrier()
	// A shuffle shows the compiler that a warp has one role.
	warp, firstFinisher := m.Warp().Shuffle(0).Named("role"), groupWarps+p.depth
	m.IfElse(warp.Lt(groupWarps), p.multiply, func() {
		m.IfElse(warp.Lt(firstFinisher), p.copyRows, func() {
			m.IfElse(warp.Lt(firstFinisher+finishers(t)), func() { p.finish(firstFinisher) }, func() { m.If(m.Lane().Eq(0), p.copyWeights) })
		})
	})
}

// run is the jobs of a block that have the same rows and matrix.
type run struct {
	*piper
	firstRow, matrix, firstPanel, endPanel tile.Val
}

func (p *piper) eachRun(body func(run)) {
	if p.group == nil {
		body(run{p, p.Int(0), p.weights, p.firstJob.Mul(p.width), p.endJob.Mul(p.width)})
		return
	}
	p.For("tile", p.firstJob.Div(p.across), p.endJob.CeilDiv(p.across), 1, func(index tile.Val) {
		matrix, before := p.group.Matrix(index).Named("matrix"), index.Mul(p.across)
		end := matrix.Ge(0).Select(p.endJob.Sub(before).Min(p.across), 0)
		body(run{p, index.Mul(p.tile.Rows), p.pastMatrices(p.weights, matrix.Max(0).Mul(p.panels)), p.firstJob.Sub(before).Max(0).Mul(p.width), end.Mul(p.width)})
	})
}

func (r run) eachJob(body func(panel tile.Val)) {
	r.For("panel", r.firstPanel, r.endPanel, r.width, body)
}

// eachStage visits the stages of a job, and moves the cursor on after each.
func (p *piper) eachStage(at tile.Cursor, body func(stage, firstSlab tile.Val)) {
	p.For("slab", 0, p.slabs, p.depth, func(slab tile.Val) {
		body(at.Stage().Mul(p.stageBytes).Named("stage_at"), slab)
		at.Advance()
	})
}

// copyWeights need not wait for earlier kernels. Past the last slab or panel it repeats that one.
func (p *piper) copyWeights() {
	at, size := p.ring.Cursor(), wide.slabBytes()
	p.eachRun(func(r run) {
		p.findOutputScales(r.matrix)
		r.eachJob(func(first tile.Val) {
			var sources []tile.Val
			for i := range p.width {
				panel := first.Add(i).Min(p.panels.Sub(1))
				if sources = append(sources, wide.panelAt(r.matrix, panel, p.inputs).Named("source")); p.outputScales != nil {
					p.outputScales.At(panel, sumRowBytes).Prefetch(0)
				}
			}
			p.eachStage(at, func(stage, firstSlab tile.Val) {
				at.AwaitEmpty()
				p.Emit(ir.ArriveExpecting, 0, at.Full(), stageSlabs*size)
				for i := range stageSlabs {
					source := sources[i%p.width].At(firstSlab.Add(i/p.width).Min(p.slabs.Sub(1)), size)
					p.Emit(ir.BulkCopyOnce, p.base+i*size, stage, source, size, at.Full().Apply(ir.SharedAddress))
				}
			})
		})
	})
}

func (p *piper) copyRows() {
	p.AwaitEarlier()
	at, warp := p.ring.Cursor(), p.Warp().Sub(groupWarps)
	lines := warp.Mul(p.tile.Rows * lineBytes).Add(p.base + stageSlabs*wide.slabBytes()).Named("lines")
	p.eachRun(func(r run) {
		copier := p.newRowCopier(r.firstRow, p.Lane(), ir.WarpLanes)
		r.eachJob(func(tile.Val) {
			p.eachStage(at, func(stage, firstSlab tile.Val) {
				at.AwaitEmpty()
				copier.start(lines.Add(stage), firstSlab.Add(warp))
				p.Emit(ir.ArriveAfterCopies, 0, at.Full())
			})
		})
	})
	p.Emit(ir.CommitAsync, 0)
	p.Emit(ir.WaitAsync, 0)
}

// multiply keeps one stage's products running while it starts those of the next.
func (p *piper) multiply() {
	at, box := p.ring.Cursor(), p.handover.Cursor()
	untilTail := p.Var("until_tail", p.endJob.Sub(p.firstJob).Mul(p.slabs.CeilDiv(p.depth)).Sub(p.tailSlabs.Div(p.depth)))
	p.If(untilTail.Le(0), p.AdmitNext)
	p.eachRun(func(r run) {
		r.eachJob(func(tile.Val) {
			sums := tile.GroupSums(p.SumsOf(p.operands, "sum", productSlabs/p.width*p.tile.Rows/groupRows))
			sums.Settle()
			previous := p.Var("previous", p.Int(0))
			p.eachStage(at, func(stage, firstSlab tile.Val) {
				untilTail.Set(untilTail.Sub(1))
				p.If(untilTail.Eq(0), p.AdmitNext)
				at.AwaitFull()
				p.startProducts(sums, stage)
				p.Emit(ir.AwaitProducts, 1)
				p.If(firstSlab.Gt(0), func() { previous.ArriveAsWarp() })
				previous.Set(at.Empty())
			})
			p.Emit(ir.AwaitProducts, 0)
			sums.Settle()
			previous.ArriveAsWarp()
			box.AwaitEmpty()
			p.post(sums)
			p.Emit(ir.Arrive, 0, box.Full())
			box.Advance()
		})
	})
}

func (p *piper) startProducts(sums tile.GroupSums, stage tile.Val) {
	start := p.Int(p.base).Describe(vectorBytes, swizzleBytes, tile.Swizzle128).Plus(stage)
	p.Emit(ir.ProxyFence, 0)
	p.Emit(ir.BeginProducts, 0)
	for slab := 0; slab < stageSlabs; slab += productSlabs {
		weights, x := slab*wide.slabBytes(), stageSlabs*wide.slabBytes()+slab/p.width*p.tile.Rows*lineBytes
		for input := 0; input < slabInputs; input += stepInputs {
			sums.StartProduct(tile.GroupProduct{Type: p.operands, A: start.Plus(weights + 2*input), B: start.Plus(x + 2*input), Accumulate: 1})
		}
	}
	p.Emit(ir.CommitProducts, 0)
}

// post leaves the sums in the outbox: f32 [half of the warpgroup][row][output]. A lane has half a quad of each of its rows.
func (p *piper) post(sums tile.GroupSums) {
	half, groups := p.Warp().Div(2), p.tile.Rows/groupRows
	outbox := half.Mul(p.tile.Rows*sumRowBytes).At(quadOf(p.Group()).At(p.Warp().Rem(2), 2), 4).Named("outbox")
	for i := range 2 * groups {
		first, second := sums[i/2], sums[len(sums)-groups+i/2]
		own := func(j int) tile.Val { return half.Eq(0).Select(first[j].Val, second[j].Val).ToFloat() }
		outbox.At(laneRow(p.Builder, i), sumRowBytes).Store(p.outbox, own(i%2), own(i%2+2))
	}
}

// finish loads what an epilogue needs while its sums are made. A thread has a quad of each panel, in one row.
func (p *piper) finish(firstWarp int) {
	p.AwaitEarlier()
	box, thread := p.handover.Cursor(), p.Thread().Sub(firstWarp*ir.WarpLanes)
	p.eachRun(func(r run) {
		row := r.firstRow.Add(thread.Div(panelTeam)).Named("row")
		scales := p.scales(panelTeam, p.sourceRow(row))
		if p.findOutputScales(r.matrix); p.group != nil {
			row = p.target(row)
		}
		r.eachJob(func(panel tile.Val) {
			var quads []tile.Val
			for i := range p.width {
				quads = append(quads, panel.Add(i).Mul(panelOutputs).Add(thread.Rem(panelTeam).Mul(quadOutputs)).Named("output"))
			}
			results := p.prepare(p.Int(0), []tile.Val{row}, quads)
			if p.takesPairs() {
				paired := p.Vars("paired", results.earlier[0])
				p.If(p.has(pairFlag), func() { p.pairs.addTo(paired, panel, row, p.rows) })
				results.earlier[0] = tile.Values(paired)
			}
			results.write(scales, p.collect(box, thread), panelTeam-1)
		})
	})
}

func (p *piper) takesPairs() bool { return p.pairs != nil && pipedTakesPairs(p.tile, p.operands) }

// collect takes a finisher's quads out of the outbox.
func (p *piper) collect(box tile.Cursor, thread tile.Val) [][]tile.Val {
	box.AwaitFull()
	inbox := thread.Mul(vectorBytes).Named("inbox")
	first, second := loadFloats(inbox, p.outbox), loadFloats(inbox, p.outbox+p.tile.Rows*sumRowBytes)
	if p.takesPairs() {
		// Without it, ptxas takes the warp for divergent at the pairs' shuffles.
		p.WarpBarrier()
	}
	p.Emit(ir.Arrive, 0, box.Empty())
	box.Advance()
	if p.width == 1 {
		return [][]tile.Val{addAll(first, second)}
	}
	return [][]tile.Val{first, second}
}
