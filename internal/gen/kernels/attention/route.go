package attention

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// sight says which tiles a launch of prefill reads from which pool. A page's age is
// the row's own page number less its own.
type sight struct {
	pageTiles                                int
	sinkPages, exactAge, coldAge, coldEndAge tile.Val
	window                                   tile.Val
}

func sightParams(b *tile.Builder, pageTiles int) sight {
	s := sight{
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
func (s sight) younger(age, rows tile.Val) tile.Val {
	return rows.Div(s.pageTiles).Add(1).Sub(age).Max(s.sinkPages).Mul(s.pageTiles)
}

// leg is adjacent tiles of a sequence, in one pool.
type leg struct {
	// shift takes an index in the route to a tile of the sequence, and end is the index after the leg.
	shift, end tile.Val
	// ownFirst and ownEnd bound the tiles that this warp reads from the leg.
	ownFirst, ownEnd tile.Val
}

// route lists the tiles that some warp of a prefill block reads: the cold ones, the
// sink, and then the recent ones.
type route struct {
	cold, sink, recent leg
	window             tile.Val
}

// route takes the block's first and last tile of rows, and the warp's.
func (s sight) route(b *tile.Builder, first, last, own tile.Val) route {
	oldest := first.Mul(kernel.TileTokens).Add(1).Sub(s.window).Max(0).Div(kernel.TileTokens).Named("oldest")
	index := b.Int(0)
	next := func(name string, from, to, ownFrom, ownTo tile.Val) leg {
		from = from.Max(oldest)
		shift := from.Sub(index).Named("%s_shift", name)
		index = index.Add(to.Sub(from).Max(0)).Named("%s_end", name)
		return leg{shift: shift, end: index, ownFirst: ownFrom.Max(from), ownEnd: ownTo.Min(to)}
	}
	zero, sink, after := b.Int(0), s.sinkPages.Mul(s.pageTiles), s.exactAge.Gt(0).Select(last.Add(1), 0)
	return route{
		window: s.window,
		cold:   next("cold", s.younger(s.coldEndAge, first), s.younger(s.coldAge, last), s.younger(s.coldEndAge, own), s.younger(s.coldAge, own)),
		sink:   next("sink", zero, sink.Min(after), zero, sink),
		recent: next("recent", s.younger(s.exactAge, first), after, s.younger(s.exactAge, own), after),
	}
}

func (r route) length() tile.Val { return r.recent.end }

func (r route) isCold(index tile.Val) tile.Val { return index.Lt(r.cold.end) }

// tile returns the tile of the sequence at an index.
func (r route) tile(index tile.Val) tile.Val {
	return index.Add(r.isCold(index).Select(r.cold.shift, index.Lt(r.sink.end).Select(r.sink.shift, r.recent.shift)))
}

// seen returns the tokens of a leg that the row at position sees, counted along the
// route. If there are none, end is not above first.
func (r route) seen(l leg, position tile.Val) (first, end tile.Val) {
	after, shift := position.Add(1), l.shift.Mul(kernel.TileTokens)
	return l.ownFirst.Mul(kernel.TileTokens).Max(after.Sub(r.window)).Sub(shift), l.ownEnd.Mul(kernel.TileTokens).Min(after).Sub(shift)
}
