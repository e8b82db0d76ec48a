package sample

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A block has a warp for each lane, so that two steps of shuffles join all its threads.
const (
	blockWarps   = ir.WarpLanes
	blockThreads = blockWarps * ir.WarpLanes
)

// block is the threads that finish a row. Each has its own runs, and every sum
// has a fixed order, so results repeat.
type block struct {
	*row
	// These are offsets into shared memory.
	exchange, bins, found int
}

func newBlock(r *row) *block {
	return &block{row: r, exchange: r.Shared(16 * blockWarps), bins: r.Shared(4 * digitBins), found: r.Shared(8)}
}

// gather takes 1, 2 or 4 numbers from each warp, and gives each lane those of one warp.
func (b *block) gather(own ...tile.Val) []tile.Val {
	b.If(b.Lane().Eq(0), func() { b.Warp().Mul(4*len(own)).Store(b.exchange, own...) })
	b.Barrier()
	all := b.Lane().Mul(4*len(own)).Load(b.exchange, len(own))
	b.Barrier()
	for i, x := range own {
		if x.Type() == ir.F32 {
			all[i] = all[i].AsFloat()
		}
	}
	return all
}

func (b *block) sum(x tile.Val) tile.Val {
	return b.gather(x.Sum(tile.WholeWarp))[0].Sum(tile.WholeWarp)
}

func (b *block) best(c choice) choice {
	all := b.gather(c.acrossWarp().fields()...)
	return choice{all[0], all[1]}.acrossWarp()
}

// ownRuns calls body for each of the thread's runs.
func (b *block) ownRuns(body func(run tile.Val)) {
	b.For("run", b.Thread(), b.runs, blockThreads, body)
}

// visit asks a thread about each run, and has a warp read each one that is wanted.
// Neighbouring runs go to different warps, since common tokens have low ids.
func (b *block) visit(wanted func(run, exists tile.Val) tile.Val, read func(first tile.Val)) {
	b.For("base", b.Warp(), b.runs, blockThreads, func(base tile.Val) {
		run := b.Lane().Mul(blockWarps).Add(base).Named("run")
		exists := run.Lt(b.runs).Named("exists")
		waits := exists.And(wanted(run.Min(b.runs.Sub(1)), exists)).Named("waits")
		b.If(waits.Any(), func() {
			waiting := b.Var("waiting", waits.Select(run, noToken))
			b.For("turn", 0, waits.Select(b.Int(1), 0).Sum(tile.WholeWarp), 1, func(tile.Val) {
				next := waiting.Reduce(tile.WholeWarp, tile.Val.Min).Named("next")
				waiting.Set(waiting.Eq(next).Select(b.Int(noToken), waiting))
				read(b.firstToken(next))
			})
		})
	})
}

// numbers is one for each token, none of them NaN.
type numbers struct {
	// peak is the highest of a run, and at least lowest.
	peak func(run tile.Val) tile.Val
	load func(first tile.Val) []tile.Val
}

// eachAbove calls body for all numbers above a floor, and for others of their runs.
func (b *block) eachAbove(n numbers, floor tile.Val, body func(x, token tile.Val)) {
	b.visit(func(run, _ tile.Val) tile.Val { return n.peak(run).Gt(floor) }, func(first tile.Val) {
		for i, x := range n.load(first) {
			body(x, first.Add(i))
		}
	})
}
