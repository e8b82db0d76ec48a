package lowrank

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// shrinkTile is the rows of a group, and the slabs that a warp loads at once.
type shrinkTile struct{ rows, slabs int }

// shrinker builds the product of a group's rows with its slot's down matrices. An item is one
// step of one part. The warps share out the slabs of the block's split, while one more finds the rows' scales.
type shrinker struct {
	*group
	*source
	*tile.Builder
	tile               shrinkTile
	firstSlab, endSlab tile.Val
	inputs             tile.Val
	outboxes, factors  int
}

func (t shrinkTile) build() (*ir.Kernel, error) {
	head := ir.Kernel{
		Name:   fmt.Sprintf("shrink%d", t.rows),
		Family: "shrink",
		Doc: "Multiplies groups of rows by the down matrices of their slots, up to each row's rank. " +
			"The grid is (groups, splits, strands); the strands share out the parts and the ranks.",
		Threads:   pairThreads + ir.WarpLanes,
		Constants: map[string]int{"group_rows": t.rows},
	}
	return tile.Build(head, func(b *tile.Builder) {
		rows := batchParams(b)
		s := &shrinker{Builder: b, tile: t, source: rows.sourceParams(), group: rows.newGroup(t.rows)}
		s.inputs = b.Param("inputs", ir.I32, "is the number of terms in a sum, a multiple of 8")
		strands := b.Param("strands", ir.I32, "is the depth of the grid")
		slabs := s.inputs.CeilDiv(slabInputs)
		splitSlabs := slabs.CeilDiv(s.splits)
		s.firstSlab = b.BlockY().Mul(splitSlabs).Min(slabs).Named("first_slab")
		s.endSlab = s.firstSlab.Add(splitSlabs).Min(slabs).Named("end_slab")
		s.outboxes, s.factors = b.Shared(pairWarps*t.rows*stepRanks*4), b.Shared(t.rows*4)
		b.AdmitNext()
		s.run(strands)
	})
}

func (s *shrinker) run(strands tile.Val) {
	laneRow, laneRank := s.member(s.Lane().Rem(s.tile.rows)), s.partRank(s.Lane().Rem(4).Min(s.parts.Sub(1)))
	items := laneRank.Highest(tile.WithinGroup).CeilDiv(stepRanks).Mul(s.parts).Named("items")
	eachItem := func(start, stride, limit tile.Val, body func(part, step, rank tile.Val)) {
		s.For("item", start, items, stride, func(item tile.Val) {
			part, step := item.Rem(s.parts).Named("part"), item.Div(s.parts).Named("step")
			rank := laneRank.Shuffle(part).Named("pair_rank")
			s.If(step.Mul(stepRanks).Lt(rank.Min(limit)), func() { body(part, step, rank) })
		})
	}
	s.Note("The rows' ranks are not known yet, so only the first item is fetched early.")
	eachItem(s.BlockZ(), items.Max(1), s.Int(maxRank), func(part, step, _ tile.Val) {
		s.If(s.Thread().Eq(0).And(s.firstSlab.Lt(s.endSlab)), func() {
			s.Emit(ir.BulkPrefetch, 0, s.weights(part, step).At(s.firstSlab, blockBytes), s.endSlab.Sub(s.firstSlab).Mul(blockBytes))
		})
	})
	s.AwaitEarlier()
	s.If(s.BlockZ().Lt(items), func() {
		own, highest := s.rowRanks(laneRow)
		multiplies := s.Warp().Lt(pairWarps).Named("multiplies")
		s.If(multiplies.Not(), func() { s.stageScales(laneRow) })
		eachItem(s.BlockZ(), strands, highest, func(part, step, rank tile.Val) {
			scale := s.slot.At(part, 4).Load(laneBytes, 1)[0].AsFloat().Named("pair_scale")
			s.If(multiplies, func() { s.post(s.multiply(s.weights(part, step), laneRow)) })
			s.Barrier()
			s.If(multiplies, func() { s.finish(part, step, scale, laneRow, own.Min(rank)) })
			s.Barrier()
		})
	})
}

func (s *shrinker) weights(part, step tile.Val) tile.Val {
	return s.step(step).At(part, s.partBytes).Named("down")
}

func (s *shrinker) stageScales(laneRow tile.Val) {
	var rows []tile.Val
	for band := 0; band < s.tile.rows; band += bandRows {
		rows = append(rows, laneRow.Shuffle(s.Group().Add(band)))
	}
	scales := s.scales(4, rows...)
	s.If(s.InGroup().Eq(0), func() {
		for i, scale := range scales {
			s.Group().Mul(4).Store(s.factors+4*i*bandRows, scale)
		}
	})
}

// multiply returns the warp's sums, by band: ranks down, rows across.
func (s *shrinker) multiply(weights, laneRow tile.Val) []tile.Accumulator {
	sums := s.Accumulators("sum", s.tile.rows/bandRows)
	var xRows []tile.Val
	for band := range sums {
		xRows = append(xRows, s.row(laneRow.Shuffle(s.Group().Add(band*bandRows))))
	}
	s.For("slab", s.firstSlab.Add(s.Warp()), s.endSlab, pairWarps*s.tile.slabs, func(first tile.Val) {
		var down [][2][]tile.Val
		var x [][]tile.Val
		for i := range s.tile.slabs {
			slab := first.Add(i * pairWarps)
			input, inSplit := slab.Mul(slabInputs).Add(s.InGroup().Mul(8)), slab.Lt(s.endSlab)
			down = append(down, loadBlock(s.Builder, inSplit, weights.At(s.Lane(), laneBytes).At(slab, blockBytes)))
			for band, row := range xRows {
				wanted := inSplit.And(input.Lt(s.inputs)).And(s.Group().Add(band * bandRows).Lt(s.count))
				x = append(x, loadWhere(s.Builder, "x", wanted, row.At(input, 2), 0, 4))
			}
		}
		for i, w := range down {
			for word := 0; word < 4; word += 2 {
				left := tile.A{Type: tile.BF16, Words: [4]tile.Val{w[0][word], w[1][word], w[0][word+1], w[1][word+1]}}
				for band, sum := range sums {
					sum.AddProduct(left, tile.B{Type: tile.BF16, Words: [2]tile.Val(x[i*len(sums)+band][word:])})
				}
			}
		}
	})
	return sums
}

// post leaves a warp's sums in its outbox: f32 [row][rank].
func (s *shrinker) post(sums []tile.Accumulator) {
	const rowBytes = 4 * stepRanks
	at := s.Warp().Mul(s.tile.rows*rowBytes).At(s.InGroup(), 2*rowBytes).At(s.Group(), 4).Named("outbox")
	for band, sum := range sums {
		for i, value := range sum.Get() {
			at.Store(s.outboxes+(band*bandRows+i%2)*rowBytes+i/2*4*bandRows, value)
		}
	}
}

// finish adds up the outboxes in a fixed order. What lies past a row's rank becomes zero.
func (s *shrinker) finish(part, step, scale, laneRow, laneLimit tile.Val) {
	rank := step.Mul(stepRanks).Add(s.Thread().Rem(stepRanks)).Named("rank")
	for band := 0; band < s.tile.rows; band += bandRows {
		place := s.Thread().Div(stepRanks).Add(band).Named("place")
		total := s.Float(0)
		for warp := range pairWarps {
			total = total.Add(s.Thread().Mul(4).Load(s.outboxes+4*stepRanks*(warp*s.tile.rows+band), 1)[0].AsFloat())
		}
		total = total.Mul(scale.Mul(place.Mul(4).Load(s.factors, 1)[0].AsFloat()))
		kept, at := rank.Lt(laneLimit.Shuffle(place)).Select(total, 0), s.thinAt(s.BlockY(), laneRow.Shuffle(place), part, rank)
		s.If(place.Lt(s.count), func() { at.Store(0, kept) })
	}
}
