package attention

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// fitTable fits and stores the page's table, and returns entry n in lane n.
func (p *part) fitTable(page tile.Val, eachSheet func(func(sheet))) tile.Val {
	b, size := p.b, 1<<p.IndexBits()
	eachTile := func(visit func(z []tile.Val)) {
		eachSheet(func(numbers sheet) {
			y := p.floats(numbers)
			_, factors := p.measure(y)
			visit(scaleQuads(y, factors))
		})
	}
	own := b.Lane().Rem(size).Named("own_entry")

	b.Note("Start from the levels for a Gaussian of the page's mean and deviation.")
	mean := pageMean(b, eachTile, func(z tile.Val) tile.Val { return z }).Named("mean")
	variance := pageMean(b, eachTile, func(z tile.Val) tile.Val { return z.Sub(mean).Mul(z.Sub(mean)) })
	deviation := variance.Gt(1e-30).Select(variance.Mul(variance.Apply(ir.Rsqrt)), 0)
	entry := b.Var("entry", b.Table("entries", floatBits(p.Entries)).Word(own).AsFloat().Fma(deviation, mean))

	b.Note("Move each entry to the mean of the numbers nearest to it. The entries stay in order.")
	b.For("round", 0, kernel.TableRounds, 1, func(tile.Val) {
		between := func(other tile.Val) tile.Val { return entry.Add(entry.Shuffle(other.Rem(size))).Mul(0.5) }
		floor := own.Gt(0).Select(between(own.Add(size-1)), math.Inf(-1))
		ceiling := own.Lt(size-1).Select(between(own.Add(1)), math.Inf(1))
		sum, count := b.Var("sum", b.Float(0)), b.Var("count", b.Float(0))
		eachTile(func(z []tile.Val) {
			b.For("cell", 0, size, 1, func(cell tile.Val) {
				low, high := floor.Shuffle(cell), ceiling.Shuffle(cell)
				cellSum, cellCount := b.Float(0), b.Float(0)
				for _, x := range z {
					inside := x.Gt(low).And(x.Le(high)).Select(b.Float(1), 0)
					cellSum, cellCount = x.Fma(inside, cellSum), cellCount.Add(inside)
				}
				sum.Set(sum.Add(own.Eq(cell).Select(cellSum.Sum(tile.WholeWarp), 0)))
				count.Set(count.Add(own.Eq(cell).Select(cellCount.Sum(tile.WholeWarp), 0)))
			})
		})
		entry.Set(count.Gt(0).Select(sum.Div(count), entry))
	})

	word := p.half.Saturate(entry.Val, entry.ShuffleXor(1))
	b.If(b.Lane().Lt(size).And(b.Lane().Rem(2).Eq(0)), func() { page.At(b.Lane(), 2).Store(p.layout.Table, word) })
	rounded, _ := p.half.Unpack(word)
	return rounded
}

func pageMean(b *tile.Builder, eachTile func(func([]tile.Val)), of func(tile.Val) tile.Val) tile.Val {
	sum, count := b.Var("sum", b.Float(0)), b.Var("count", b.Float(0))
	eachTile(func(z []tile.Val) {
		for _, x := range z {
			sum.Set(sum.Add(of(x)))
		}
		count.Set(count.Add(len(z) * ir.WarpLanes))
	})
	return sum.Sum(tile.WholeWarp).Div(count)
}
