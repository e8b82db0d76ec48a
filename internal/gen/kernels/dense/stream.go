package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// finishers is the number of warps that do a streaming block's epilogues, beside those that multiply.
func finishers(t Tile) int { return t.Rows * panelTeam / ir.WarpLanes }

// streamer builds a matmul for so few rows that reading the weights is all of its cost. A
// block takes one panel at a time, and its warps take the slabs in rounds. Each warp has
// a ring of its own in shared memory, which runs on from one panel into the next.
type streamer struct {
	*matmul
	stageBytes, outboxes int
	ring                 tile.Val
	copier               *rowCopier
}

// cursor is the slab that a warp fetches next.
type cursor struct{ panel, round *tile.Var }

func stream(m *matmul) {
	t := m.tile
	s := &streamer{matmul: m, stageBytes: m.bits.slabBytes() + t.Rows*lineBytes}
	s.ring = m.Warp().Mul(t.Stages * s.stageBytes).Add(m.Shared(t.Warps * t.Stages * s.stageBytes)).Named("ring")
	s.outboxes = m.Shared(t.Warps * t.Rows * panelOutputs * 4)
	s.copier = m.newRowCopier(m.Int(0), m.Lane(), ir.WarpLanes)
	multiplies := m.Warp().Lt(t.Warps).Named("multiplies")
	row := m.Thread().Div(panelTeam).Sub(t.Warps * ir.WarpLanes / panelTeam).Named("row")

	ownPanels := m.panels.Sub(m.BlockX()).CeilDiv(m.blocks)
	untilTail := m.Var("until_tail", ownPanels.Mul(m.slabs.CeilDiv(t.Warps)).Sub(m.tailSlabs.Div(t.Warps)))
	m.If(untilTail.Le(0), m.AdmitNext)
	ahead, stage, scale := s.newCursor(), m.Var("stage", m.Int(0)), m.Var("scale", m.Float(1))
	m.IfElse(multiplies, func() { s.fill(ahead) }, func() {
		m.AwaitEarlier()
		scale.Set(m.scales(panelTeam, row)[0])
	})
	m.For("panel", m.BlockX(), m.panels, m.blocks, func(panel tile.Val) {
		sums := newPanelSums(m.Builder, m.operands, "sum", t.Rows)
		paired := s.pairSums(sums)
		m.If(m.has(pairFlag).And(multiplies.Not()), func() { s.pairs.addTo(paired, panel, row, s.rows) })
		m.For("round", 0, multiplies.Select(m.slabs, 0), t.Warps, func(tile.Val) {
			untilTail.Set(untilTail.Sub(1))
			m.If(untilTail.Eq(0), m.AdmitNext)
			s.multiply(sums, stage.Val, ahead)
			stage.Set(nextStage(stage.Val, t.Stages, s.stageBytes))
		})
		output := panel.Mul(panelOutputs).Add(m.Lane().Rem(panelTeam).Mul(quadOutputs)).Named("output")
		m.Note("Finishers have no rounds, so they load what the epilogue needs meanwhile.")
		results := m.prepare(m.Int(0), []tile.Val{multiplies.Select(m.rows, row)}, []tile.Val{multiplies.Select(m.outputs, output)})
		m.Barrier()
		m.If(multiplies, func() { s.post(sums) })
		m.Barrier()
		m.If(multiplies.Not(), func() {
			results.earlier[0] = addAll(results.earlier[0], tile.Values(paired))
			results.write([]tile.Val{scale.Val}, [][]tile.Val{s.collect()}, panelTeam-1)
		})
	})
	m.Emit(ir.WaitAsync, 0)
}

// pairSums returns a quad for the adapters: sums that a finisher has no other use for, if they are floats.
func (s *streamer) pairSums(sums panelSums) tile.Accumulator {
	if s.operands == tile.Int8 {
		return s.Accumulators("paired", 1)[0]
	}
	return sums[0][0]
}

func (s *streamer) newCursor() cursor {
	return cursor{s.Var("next_panel", s.BlockX()), s.Var("next_round", s.Int(0))}
}

// take returns the cursor's panel and slab, and moves it on. A slab past the last stands for zeros.
func (s *streamer) take(c cursor) (panel, slab tile.Val) {
	panel, slab = c.panel.Val, c.panel.Lt(s.panels).Select(c.round.Add(s.Warp()), s.slabs).Named("slab")
	next := c.round.Add(s.tile.Warps)
	more := next.Lt(s.slabs)
	c.round.Set(more.Select(next, 0))
	c.panel.Set(more.Select(c.panel.Val, c.panel.Add(s.blocks)))
	return panel, slab
}

func (s *streamer) fetchWeights(stage, panel, slab tile.Val) {
	present, lane := slab.Lt(s.slabs), s.Lane().Mul(vectorBytes)
	source := s.weights.Offset(lane).At(present.Select(panel.Mul(s.slabs).Add(slab), 0), s.bits.slabBytes()).Named("source")
	s.bits.copySlab(s.Builder, s.ring.Add(lane).Add(stage), source, present.Select(s.Int(vectorBytes), 0))
}

func (s *streamer) fetchRows(stage, slab tile.Val) {
	s.copier.start(s.ring.Add(s.bits.slabBytes()).Add(stage), slab)
	s.Emit(ir.CommitAsync, 0)
}

// fill starts every stage of the ring. The weights need not wait for earlier kernels.
func (s *streamer) fill(ahead cursor) {
	eachStage := func(c cursor, fetch func(stage, panel, slab tile.Val)) {
		s.For("stage", 0, s.tile.Stages*s.stageBytes, s.stageBytes, func(stage tile.Val) {
			panel, slab := s.take(c)
			fetch(stage, panel, slab)
		})
	}
	eachStage(s.newCursor(), s.fetchWeights)
	s.AwaitEarlier()
	eachStage(ahead, func(stage, _, slab tile.Val) { s.fetchRows(stage, slab) })
}

// multiply takes a stage into registers, so that it can be refilled before the products.
func (s *streamer) multiply(sums panelSums, stage tile.Val, ahead cursor) {
	s.Emit(ir.WaitAsync, s.tile.Stages-1)
	s.WarpBarrier()
	words := s.bits.read(s.Builder, s.ring.Add(stage))
	var x [laneVectors][]vector
	for i := range x {
		x[i] = sums.operands(s.Builder, s.ring.Add(s.bits.slabBytes()).Add(stage), s.Group().Rem(min(s.tile.Rows, groupRows)), i)
	}
	s.WarpBarrier()
	panel, slab := s.take(ahead)
	s.fetchWeights(stage, panel, slab)
	s.fetchRows(stage, slab)
	for i := range x {
		sums.addProduct(s.operands, s.bits.expand(words, i), x[i])
	}
}

// post leaves a warp's sums in its outbox: f32 [row][output].
func (s *streamer) post(sums panelSums) {
	const rowBytes = 4 * panelOutputs
	outbox := s.Warp().Mul(s.tile.Rows*rowBytes).At(quadOf(s.Group()), 4).Named("outbox")
	s.If(laneRow(s.Builder, 0).Lt(s.tile.Rows), func() {
		for i := range sums.laneRows() {
			outbox.At(laneRow(s.Builder, i), rowBytes).Store(s.outboxes, sums.quad(i)...)
		}
	})
}

// collect adds up a finisher's quad over the outboxes, in a fixed order.
func (s *streamer) collect() []tile.Val {
	inbox := s.Thread().Sub(s.tile.Warps * ir.WarpLanes).Mul(vectorBytes).Named("inbox")
	total := loadFloats(inbox, s.outboxes)
	for warp := 1; warp < s.tile.Warps; warp++ {
		total = addAll(total, loadFloats(inbox, s.outboxes+warp*s.tile.Rows*panelOutputs*4))
	}
	return total
}
