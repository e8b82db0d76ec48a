package attention

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// run is the tiles of one pool that some warp of a prefill block reads.
type run struct {
	pages        headPages
	table, count tile.Val
	// tile maps an index in the run to a tile of the sequence.
	tile func(index tile.Val) tile.Val
	// visible says whether this warp reads that tile from this pool.
	visible func(tile tile.Val) tile.Val
	// end is the number of tokens written, or nil when all tiles are full.
	end *tile.Val
}

// sight says which tiles a launch reads from which pool. A page's age is the
// row's own page number less its own.
type sight struct {
	pageTiles                                int
	sinkPages, exactAge, coldAge, coldEndAge tile.Val
	window                                   tile.Val
	// first and last are the block's tiles of rows, and own the warp's.
	first, last, own tile.Val
}

func sightParams(b *tile.Builder, pageTiles int) *sight {
	s := &sight{
		pageTiles:  pageTiles,
		sinkPages:  b.Param("sink_pages", ir.I32, "is the number of pages at the start that stay exact."),
		exactAge:   b.Param("exact_age", ir.I32, "is the age below which pages are read exact; zero to read no exact page, even of the sink."),
		coldAge:    b.Param("cold_age", ir.I32, "is the first age at which pages are read from cold."),
		coldEndAge: b.Param("cold_end_age", ir.I32, "is the first age at which they no longer are."),
	}
	window := b.Param("window", ir.I32, "is how many tokens a row sees, itself included; zero for all.")
	s.window = window.Gt(0).Select(window, 1<<30).Named("reach")
	return s
}

// younger returns the first tile after the sink that is below that age for a tile of rows.
func (s *sight) younger(age, rows tile.Val) tile.Val {
	return rows.Div(s.pageTiles).Add(1).Sub(age).Max(s.sinkPages).Mul(s.pageTiles)
}

// oldest is the first tile inside the window of some row of the block.
func (s *sight) oldest() tile.Val {
	return s.first.Mul(kernel.TileTokens).Add(1).Sub(s.window).Max(0).Div(kernel.TileTokens).Named("oldest")
}

func (s *sight) coldRun(pages headPages, table tile.Val) run {
	from := s.younger(s.coldEndAge, s.first).Max(s.oldest()).Named("cold_from")
	ownFrom, ownEnd := s.younger(s.coldEndAge, s.own), s.younger(s.coldAge, s.own)
	return run{
		pages: pages, table: table, count: s.younger(s.coldAge, s.last).Sub(from).Named("cold_count"),
		tile:    func(index tile.Val) tile.Val { return from.Add(index) },
		visible: func(t tile.Val) tile.Val { return t.Ge(ownFrom).And(t.Lt(ownEnd)) },
	}
}

// exactRun is the sink and then the recent tiles.
func (s *sight) exactRun(pages headPages, table, end tile.Val) run {
	sink, after, oldest := s.sinkPages.Mul(s.pageTiles).Named("sink"), s.last.Add(1), s.oldest()
	inSink := sink.Min(after).Sub(oldest).Max(0).Named("in_sink")
	recent, ownRecent := s.younger(s.exactAge, s.first).Max(oldest).Named("recent"), s.younger(s.exactAge, s.own)
	return run{
		pages: pages, table: table, end: &end,
		count:   s.exactAge.Gt(0).Select(inSink.Add(after.Sub(recent).Max(0)), 0).Named("exact_count"),
		tile:    func(index tile.Val) tile.Val { return index.Add(index.Lt(inSink).Select(oldest, recent.Sub(inSink))) },
		visible: func(t tile.Val) tile.Val { return t.Lt(sink).Or(t.Ge(ownRecent)) },
	}
}
