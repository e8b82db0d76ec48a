package experts

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// sorter puts pairs in tiles with one block, in which each held expert has a thread. The order of
// an expert's pairs varies from run to run, but a pair's result does not depend on its line.
type sorter struct {
	*tile.Builder
	owners, members, sources, used, picks tile.Val
	pairs, chosen, tiles, tileRows        tile.Val
	held                                  held
	// counters has each expert's number of pairs, and then its next line.
	counters int
}

func sortPairs() program {
	head := ir.Kernel{
		Name: "experts_sort", Family: "experts_sort", Threads: mostExperts,
		Doc: "Puts the pairs of each held expert in tiles of their own. The grid is (1).",
	}
	return program{head, func(b *tile.Builder) {
		s := &sorter{
			Builder:  b,
			owners:   b.Param("owners", ir.Ptr, "receives "+ownersDoc),
			members:  b.Param("members", ir.Ptr, "receives "+membersDoc),
			sources:  b.Param("sources", ir.Ptr, "is like members, but receives the pairs' rows"),
			used:     b.Param("used", ir.Ptr, "receives "+usedDoc),
			picks:    b.Param("picks", ir.Ptr, "is "+picksDoc),
			pairs:    b.Param("pairs", ir.I32, "is the number of pairs"),
			chosen:   chosenParam(b),
			tiles:    b.Param("tiles", ir.I32, "is the most tiles that the pairs could take"),
			tileRows: b.Param("tile_rows", ir.I32, "is the number of lines in a tile"),
			held:     heldParams(b),
			counters: b.Shared(4 * mostExperts),
		}
		b.AdmitNext()
		b.Thread().Mul(4).Store(s.counters, b.Int(0))
		b.AwaitEarlier()
		b.Barrier()
		s.countPairs(func(_, _ tile.Val) {})
		b.Barrier()
		s.layOutTiles()
		b.Barrier()
		s.countPairs(func(pair, line tile.Val) { s.put(line, pair, pair.Div(s.chosen)) })
	}}
}

// countPairs advances the counter of each pair that is held, and visits the pair with its earlier value.
func (s *sorter) countPairs(visit func(pair, before tile.Val)) {
	const together = 8
	s.For("first", s.Thread(), s.pairs, together*mostExperts, func(first tile.Val) {
		var places [together]tile.Val
		for i := range places {
			places[i] = s.held.place(s.picks.Word(first.Add(i * mostExperts).Min(s.pairs.Sub(1))))
		}
		for i, place := range places {
			pair := first.Add(i * mostExperts)
			s.If(pair.Lt(s.pairs).And(place.Ne(none)), func() { visit(pair, s.Emit(ir.AtomicAddShared, s.counters, place.Mul(4), 1)[0]) })
		}
	})
}

func (s *sorter) layOutTiles() {
	counter := s.Thread().Mul(4)
	count := counter.Load(s.counters, 1)[0].Named("count")
	own := count.CeilDiv(s.tileRows).Named("own_tiles")
	end, used := s.runningSum(own)
	first := end.Sub(own).Named("first_tile")
	counter.Store(s.counters, first.Mul(s.tileRows))
	s.For("tile", first, end, 1, func(t tile.Val) { s.owners.At(t, 4).Store(0, s.Thread()) })
	s.For("tile", used.Add(s.Thread()), s.tiles, mostExperts, func(t tile.Val) { s.owners.At(t, 4).Store(0, s.Int(none)) })
	s.If(s.Thread().Eq(0), func() { s.used.Store(0, used) })
	s.Note("Empty the last tile of each expert, four lines at a time. Its pairs come after the barrier.")
	empty := []tile.Val{s.Int(none), s.Int(none), s.Int(none), s.Int(none)}
	s.For("line", first.Mul(s.tileRows).Add(count.And(^3)), end.Mul(s.tileRows), 4, func(line tile.Val) {
		s.members.At(line, 4).Store(0, empty...)
		s.sources.At(line, 4).Store(0, empty...)
	})
}

// runningSum adds x over the threads up to this one, and over all of them.
func (s *sorter) runningSum(x tile.Val) (upTo, total tile.Val) {
	const warps = mostExperts / ir.WarpLanes
	x = x.RunningSum()
	totals := s.Shared(4 * warps)
	s.If(s.Lane().Eq(ir.WarpLanes-1), func() { s.Warp().Mul(4).Store(totals, x) })
	s.Barrier()
	warp := s.Lane().Rem(warps)
	ofWarp := warp.Mul(4).Load(totals, 1)[0]
	return x.Add(warp.Lt(s.Warp()).Select(ofWarp, 0).Sum(warps - 1)), ofWarp.Sum(warps - 1)
}

func (s *sorter) put(line, pair, row tile.Val) {
	s.members.At(line, 4).Store(0, pair)
	s.sources.At(line, 4).Store(0, row)
}
