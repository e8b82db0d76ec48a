package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	quadBytes  = 2 * plan.QuadChannels
	patchBytes = 2 * plan.PatchChannels
	// fillQuads is how many quads a lane expands before it stores them, which bounds its registers.
	fillQuads = 8
)

// ring is the stages of one side, in the type of its exact pages, with a row for each token.
//
// Values keep the order of their channels. Keys keep that of their pages, in which a
// lane's two quads of a patch are adjacent, and the queries are put in the same order.
type ring struct {
	swizzled
	plan.Ring
	pipe        *tile.Pipe
	base        int
	exact, cold *side
}

func newRing(b *tile.Builder, shape plan.Ring, exact, cold *side) *ring {
	r := &ring{swizzled: swizzled{rowBytes: 2 * exact.headDim, width: patchBytes}, Ring: shape, exact: exact, cold: cold}
	// These widths let the lanes of either side write without bank conflicts.
	if !r.keys() && r.rowBytes%bankBytes == 0 {
		r.width = bankBytes
	}
	r.base = b.SharedAligned(r.Stages*r.Tiles*r.tileBytes(), atomAlign)
	for _, p := range cold.parts {
		p.inRing = true
	}
	return r
}

func (r *ring) keys() bool { return r.exact.whole().keys }

func (r *ring) tileBytes() int { return kernel.TileTokens * r.rowBytes }

func (r *ring) stage(c tile.Cursor) tile.Val {
	return c.Stage().Mul(r.Tiles * r.tileBytes()).Add(r.base)
}

// filler is one of the warps that fill a ring, which take the route's tiles in turn.
type filler struct {
	*ring
	t *task
	// pages has, in each lane, the page so many tiles after the stage's first.
	pages *tile.Var
	// ahead is the warp's next cold tile, if there is room for it.
	ahead []*tile.Var
}

// fill runs the warp of that rank along the route, which must not be empty.
func (r *ring) fill(t *task, rank tile.Val) {
	b := t.b
	pagesFrom := func(first tile.Val) tile.Val { return t.page(t.clamp(first.Add(b.Lane()))) }
	f, cursor := &filler{ring: r, t: t, pages: b.Var("pages", pagesFrom(b.Int(0)))}, r.pipe.Cursor()
	if !r.cold.plain() && r.cold.words <= r.AheadWords {
		f.ahead = b.EqualVars("ahead", r.cold.words, b.Int(0))
		b.If(t.isCold(rank), func() { tile.Assign(f.ahead, f.loadCold(b.Int(0), rank)) })
	}
	b.For("first", 0, t.length(), r.Tiles, func(first tile.Val) {
		later := pagesFrom(first.Add(r.Tiles))
		cursor.AwaitEmpty()
		b.For("index", first.Add(rank), first.Add(r.Tiles), r.Fillers, func(index tile.Val) {
			to := r.stage(cursor).At(index.Sub(first), r.tileBytes()).Named("to")
			if r.cold.plain() {
				f.copyTile(to, first, index)
			} else {
				b.IfElse(t.isCold(index), func() { f.expandTile(to, first, index) }, func() { f.copyTile(to, first, index) })
			}
		})
		publish(b, cursor.Full())
		cursor.Advance()
		f.pages.Set(later)
	})
}

// publish arrives at a signal once products may read all that the warp stored or copied.
func publish(b *tile.Builder, signal tile.Val) {
	b.Emit(ir.CommitAsync, 0)
	b.Emit(ir.WaitAsync, 0)
	b.Emit(ir.ProxyFence, 0)
	signal.ArriveAsWarp()
}

func (f *filler) loadCold(first, index tile.Val) []tile.Val {
	return f.cold.load(f.t.cold.tile(f.pages.Shuffle(index.Sub(first)), index.Add(f.t.route.cold.shift)))
}

func (f *filler) expandTile(to, first, index tile.Val) {
	b, packed := f.t.b, tile.Values(f.ahead)
	if f.ahead == nil {
		packed = f.loadCold(first, index)
	} else {
		tile.Assign(f.ahead, f.loadCold(first, index.Add(f.Fillers).Min(f.t.route.cold.end.Sub(1))))
	}
	whole := f.exact.whole()
	own, together := to.Add(f.laneOffset(b.InGroup().Mul(2), b.Group().Mul(quadBytes))), 1
	if f.keys() {
		own, together = to.Add(f.laneOffset(b.Group(), b.InGroup().Mul(2*quadBytes))), 2
	}
	var all []kernel.Cell
	for i := range whole.quads() {
		all = append(all, whole.cell(i))
	}
	for batch := range slices.Chunk(all, fillQuads) {
		numbers := f.cold.expandSome(packed, func(cell kernel.Cell) bool { return slices.Contains(batch, cell) })
		for cells := range slices.Chunk(batch, together) {
			var words []tile.Val
			for _, cell := range cells {
				words = append(words, numbers.words(b, cell)...)
			}
			address, offset := f.step(own, cells[0].Token, 2*cells[0].Channel)
			address.Store(offset, words...)
		}
	}
}

// copyTile starts to copy a tile of halves. Unused slots, which may hold NaN, and
// tiles past the route's end become zeros.
func (f *filler) copyTile(to, first, index tile.Val) {
	t, b, whole := f.t, f.t.b, f.exact.whole()
	page := f.pages.Shuffle(index.Sub(first))
	start := func(pages headPages, s *side) tile.Val {
		return pages.tile(page, t.tile(index)).tile.Offset(b.Int(s.whole().layout.Runs[0].Offset))
	}
	source := b.Var("source", start(t.exact, f.exact))
	if f.cold.plain() {
		b.If(t.isCold(index), func() { source.Set(start(t.cold, f.cold)) })
	}
	// Adjacent lanes copy adjacent bytes: a patch of keys at a time, or half a patch of values.
	op, bytes, row, column := ir.CopyAsync, 2*quadBytes, b.Group(), b.InGroup().Mul(2*quadBytes)
	if !f.keys() {
		op, bytes, row, column = ir.CopyAsync8, quadBytes, b.Lane().Rem(atomRows), b.Lane().Div(atomRows).Mul(quadBytes)
	}
	own, from := to.Add(f.laneOffset(row, column)), source.At(b.Lane(), bytes)
	tokens := index.Lt(t.length()).Select(t.written(index), 0)
	for done := 0; done < f.tileBytes(); done += ir.WarpLanes * bytes {
		const wholePatch = plan.PatchTokens * patchBytes
		cell := whole.cell(done / wholePatch * 2)
		address, offset := f.step(own, cell.Token, 2*cell.Channel+done%wholePatch/plan.PatchTokens)
		b.Emit(op, offset, address, from.Offset(b.Int(done)), row.Add(cell.Token).Lt(tokens).Select(b.Int(bytes), 0))
	}
}
