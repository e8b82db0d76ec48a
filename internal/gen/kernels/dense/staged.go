package dense

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// warpRows is the most rows whose sums one warp holds.
	warpRows = 64
	// rowsTogether is as many of a lane's rows as an epilogue loads at once.
	rowsTogether = 4
)

// stager builds a matmul that passes both operands through one ring in shared memory.
// A stage holds a slab of each panel, as it is in global memory, and then the activations.
// Each warp copies whole slabs, and multiplies a rectangle of the tile.
type stager struct {
	*matmul
	job
	stageBytes, base int
	sources          []tile.Val
	copier           *rowCopier
	// The warp's rectangle starts at these places in the tile.
	warpRow, warpPanel tile.Val
	targetRow          func(row tile.Val) tile.Val
}

// stagedSplit returns the number of warps down a tile, and the panels that each multiplies.
func stagedSplit(t Tile) (down, warpPanels int) {
	panels := t.Outputs / panelOutputs
	down = max(t.Rows/warpRows, t.Warps/panels, 1)
	return down, panels * down / t.Warps
}

func staged(m *matmul) {
	t, s := m.tile, newStager(m)
	down, warpPanels := stagedSplit(t)
	s.warpRow = m.Warp().Rem(down).Mul(t.Rows / down).Named("warp_row")
	s.warpPanel = m.Warp().Div(down).Mul(warpPanels).Named("warp_panel")
	tail := s.endSlab.Sub(m.tailSlabs).Named("tail")
	m.If(tail.Lt(s.firstSlab), m.AdmitNext)
	s.fill()
	s.targetRow = m.stageTargets(s.job)
	scales := s.stageScales()

	sums := make([]panelSums, warpPanels)
	for p := range sums {
		sums[p] = newPanelSums(m.Builder, m.operands, fmt.Sprintf("sum%d", p), t.Rows/down)
	}
	full, spare := m.Var("full", m.Int(0)), m.Var("spare", m.Int((t.Stages-1)*s.stageBytes))
	m.For("slab", s.firstSlab, s.endSlab, 1, func(slab tile.Val) {
		m.If(slab.Eq(tail), m.AdmitNext)
		m.Note("Wait until this slab has landed, and every warp has left the one before.")
		m.Emit(ir.WaitAsync, t.Stages-2)
		m.Barrier()
		s.multiply(sums, full.Val, func() {
			s.fetchWeights(spare.Val, slab.Add(t.Stages-1))
			s.fetchRows(spare.Val, slab.Add(t.Stages-1))
		})
		spare.Set(full)
		full.Set(nextStage(full.Val, t.Stages, s.stageBytes))
	})
	m.Emit(ir.WaitAsync, 0)
	s.finish(sums, scales)
}

func newStager(m *matmul) *stager {
	t := m.tile
	s := &stager{matmul: m, job: m.job(m.BlockX())}
	s.stageBytes = s.weightBytes() + t.Rows*lineBytes
	s.base = m.Shared(t.Stages * s.stageBytes)
	s.copier = m.newRowCopier(s.firstRow, m.Thread(), t.Warps*ir.WarpLanes)
	for panel := 0; panel < t.Outputs/panelOutputs; panel += t.Warps {
		s.sources = append(s.sources, m.panel(s.firstPanel.Add(m.Warp()).Add(panel)))
	}
	return s
}

func (s *stager) weightBytes() int { return s.tile.Outputs / panelOutputs * s.bits.slabBytes() }

// asCopier runs body in the warps that have a panel to copy.
func (s *stager) asCopier(body func()) {
	if panels := s.tile.Outputs / panelOutputs; panels < s.tile.Warps {
		s.If(s.Warp().Lt(panels), body)
	} else {
		body()
	}
}

// fill starts all stages but one. The weights need not wait for earlier kernels.
func (s *stager) fill() {
	eachStage := func(fetch func(stage, slab tile.Val)) {
		s.For("stage", 0, s.tile.Stages-1, 1, func(i tile.Val) { fetch(i.Mul(s.stageBytes), s.firstSlab.Add(i)) })
	}
	eachStage(s.fetchWeights)
	s.AwaitEarlier()
	eachStage(s.fetchRows)
}

// fetchWeights copies no bytes past the last slab, which keeps the loop free of branches.
func (s *stager) fetchWeights(stage, slab tile.Val) {
	size, lane := s.bits.slabBytes(), s.Lane().Mul(vectorBytes)
	bytes := slab.Lt(s.endSlab).Select(s.Int(vectorBytes), 0).Named("bytes")
	s.asCopier(func() {
		for i, source := range s.sources {
			target := s.Warp().Mul(size).Add(lane).Add(s.base + i*s.tile.Warps*size).Add(stage)
			s.bits.copySlab(s.Builder, target, source.Offset(lane).At(slab.Min(s.endSlab.Sub(1)), size), bytes)
		}
	})
}

func (s *stager) fetchRows(stage, slab tile.Val) {
	s.copier.start(stage.Add(s.base+s.weightBytes()), slab.Lt(s.endSlab).Select(slab, s.slabs))
	s.Emit(ir.CommitAsync, 0)
}

// stageScales leaves the scale of each row of the tile in shared memory, and returns its offset.
func (s *stager) stageScales() int {
	const team = 4
	scales := s.Shared(4 * s.tile.Rows)
	s.For("row", s.Thread().Div(team), s.tile.Rows, s.tile.Warps*ir.WarpLanes/team, func(row tile.Val) {
		scale := s.scales(team, s.sourceRow(s.firstRow.Add(row)))[0]
		s.If(s.InGroup().Eq(0), func() { row.Mul(4).Store(scales, scale) })
	})
	return scales
}

// multiply adds a stage's products. It calls refill once its first loads are under way.
func (s *stager) multiply(sums []panelSums, stage tile.Val, refill func()) {
	words := make([][]tile.Val, len(sums))
	for p := range words {
		words[p] = s.bits.read(s.Builder, s.warpPanel.Add(p).Mul(s.bits.slabBytes()).Add(s.base).Add(stage))
	}
	lines := s.warpRow.Mul(lineBytes).Add(s.base + s.weightBytes()).Add(stage)
	for i := range laneVectors {
		x := sums[0].operands(s.Builder, lines, s.Group(), i)
		if i == 0 {
			refill()
		}
		for p := range sums {
			sums[p].addProduct(s.operands, s.bits.expand(words[p], i), x)
		}
	}
}

// finish writes a few rows at a time. It moves the next ones into their registers, so that one loop serves all.
func (s *stager) finish(sums []panelSums, scales int) {
	var quads []tile.Val
	for p := range sums {
		quads = append(quads, s.firstPanel.Add(s.warpPanel).Add(p).Mul(panelOutputs).Add(quadOf(s.Group())).Named("output"))
	}
	together := min(rowsTogether, sums[0].laneRows())
	s.For("rows", 0, len(sums[0])*groupRows, together/2*groupRows, func(first tile.Val) {
		var rows, factors []tile.Val
		var values [][]tile.Val
		for i := range together {
			row := s.warpRow.Add(first).Add(laneRow(s.Builder, i))
			rows, factors = append(rows, s.targetRow(s.firstRow.Add(row)).Named("row")), append(factors, row.Mul(4).Load(scales, 1)[0].AsFloat())
			for _, panel := range sums {
				values = append(values, panel.quad(i))
			}
		}
		s.prepare(s.outRow, rows, quads).write(factors, values, tile.AcrossGroups)
		for _, panel := range sums {
			for group := together / 2; group < len(panel); group++ {
				moveDown(panel[group-together/2], panel[group])
			}
		}
	})
}

func moveDown(to, from []tile.Accumulator) {
	for i := range from {
		tile.Assign(to[i], tile.Values(from[i]))
	}
}
