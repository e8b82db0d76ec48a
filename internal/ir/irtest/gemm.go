package irtest

import (
	"fmt"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Feed is how a Gemm's producers fill a stage.
type Feed int

// The feeds.
const (
	ByStores Feed = iota
	ByCopies
	ByBulkCopy
)

// The shape of a Gemm.
const (
	GemmRows = 128
	// GemmTerms is the number of terms in a stage.
	GemmTerms  = 64
	gemmStages = 2
	bytesOfA   = 2 * GemmRows * GemmTerms
)

// Gemm is a product in which one warpgroup fills a pipe and two multiply. Its kernel takes
// (stages, count, out): count stages as they lie in shared memory, and room for the floats, row by row.
//
// A stage is A and then B. Each is cut into panels whose lines have the swizzle's width.
type Gemm struct {
	ir.GroupShape
	Swizzle tile.Swizzle
	Feed    Feed
}

// Name is that of the kernel.
func (g Gemm) Name() string {
	return fmt.Sprintf("%s_width%d_feed%d", ir.GroupMma[g.GroupShape].Name, g.Width(), g.Feed)
}

// Width is the number of bytes in a panel's line.
func (g Gemm) Width() int { return [...]int{16, 128, 64, 32}[g.Swizzle] }

// StageBytes is the size of a stage.
func (g Gemm) StageBytes() int { return bytesOfA + 2*g.Columns*GemmTerms }

// Kernel builds the kernel.
func (g Gemm) Kernel(t testing.TB) *ir.Kernel {
	t.Helper()
	k, err := tile.Build(ir.Kernel{Name: g.Name(), Family: "gemm", Doc: "It is a test.", Threads: 3 * ir.GroupThreads}, func(b *tile.Builder) {
		stages, count, out := b.Param("stages", ir.Ptr, ""), b.Param("count", ir.I32, ""), b.Param("out", ir.Ptr, "")
		b.SharedAligned(gemmStages*g.StageBytes(), 1024)
		pipe := b.NewPipe(gemmStages, [...]int{ByStores: 4, ByCopies: ir.GroupThreads, ByBulkCopy: 1}[g.Feed], 8)
		b.Barrier()
		b.AdmitNext()
		b.AwaitEarlier()
		b.IfElse(b.Thread().Lt(ir.GroupThreads), func() {
			b.Emit(ir.ShrinkRegisters, 40)
			b.If(b.Thread().Lt(g.producers()), func() {
				at := pipe.Cursor()
				b.For("step", 0, count, 1, func(step tile.Val) {
					at.AwaitEmpty()
					g.fill(b, at, stages.At(step, g.StageBytes()))
					at.Advance()
				})
			})
		}, func() {
			b.Emit(ir.GrowRegisters, 232)
			g.store(b, out, g.multiply(b, pipe, count))
		})
	})
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func (g Gemm) producers() int {
	if g.Feed == ByBulkCopy {
		return 1
	}
	return ir.GroupThreads
}

func (g Gemm) fill(b *tile.Builder, at tile.Cursor, source tile.Val) {
	stage := at.Stage().Mul(g.StageBytes())
	if g.Feed == ByBulkCopy {
		b.Emit(ir.ArriveExpecting, 0, at.Full(), g.StageBytes())
		b.Emit(ir.BulkCopy, 0, stage, source, g.StageBytes(), at.Full().Apply(ir.SharedAddress))
		return
	}
	b.For("offset", b.Thread().Mul(16), g.StageBytes(), 16*ir.GroupThreads, func(offset tile.Val) {
		if g.Feed == ByCopies {
			b.Emit(ir.CopyAsync, 0, stage.Add(offset), source.Offset(offset), 16)
		} else {
			stage.Add(offset).Store(0, source.Offset(offset).Load(0, 4)...)
		}
	})
	if g.Feed == ByCopies {
		b.Emit(ir.ArriveAfterCopies, 0, at.Full())
		return
	}
	b.Emit(ir.ProxyFence, 0)
	at.Full().ArriveAsWarp()
}

// multiply leaves a batch in flight from step to step, unless A is in registers, which the next step needs.
func (g Gemm) multiply(b *tile.Builder, pipe *tile.Pipe, count tile.Val) tile.GroupSums {
	sums := tile.GroupSums(b.Accumulators("sum", g.Columns/8))
	at, used, inFlight := pipe.Cursor(), pipe.Cursor(), 0
	if g.SharedA {
		inFlight = 1
	}
	sums.Settle()
	b.For("step", 0, count, 1, func(step tile.Val) {
		at.AwaitFull()
		if g.Feed == ByCopies {
			b.Emit(ir.ProxyFence, 0)
		}
		var batch []tile.GroupProduct
		for term := 0; term < GemmTerms; term += 16 {
			p := g.product(b, at.Stage().Mul(g.StageBytes()), term)
			p.Accumulate = step.Add(term)
			batch = append(batch, p)
		}
		b.Emit(ir.BeginProducts, 0)
		for _, p := range batch {
			sums.StartProduct(p)
		}
		b.Emit(ir.CommitProducts, 0)
		b.Emit(ir.AwaitProducts, inFlight)
		b.If(step.Ge(inFlight), func() {
			used.Empty().ArriveAsWarp()
			used.Advance()
		})
		at.Advance()
	})
	b.Emit(ir.AwaitProducts, 0)
	sums.Settle()
	return sums
}

func (g Gemm) product(b *tile.Builder, stage tile.Val, term int) tile.GroupProduct {
	width := g.Width()
	along := func(lines int) int { return 2*term/width*lines*width + 2*term%width }
	p := tile.GroupProduct{Type: tile.F16, TransposedB: g.TransposedB}
	if g.BF16 {
		p.Type = tile.BF16
	}
	switch start := stage.Add(bytesOfA); {
	case !g.TransposedB:
		p.B = start.Describe(g.Columns*width, 8*width, g.Swizzle).Plus(along(g.Columns))
	case g.Swizzle == tile.NoSwizzle:
		p.B = start.Describe(8*width, GemmTerms*width, g.Swizzle).Plus(term * width)
	default:
		p.B = start.Describe(GemmTerms*width, 8*width, g.Swizzle).Plus(term * width)
	}
	if g.SharedA {
		firstRow := b.Warp().Div(4).Sub(1).Mul(64)
		p.A = stage.At(firstRow, width).Describe(GemmRows*width, 8*width, g.Swizzle).Plus(along(GemmRows))
		return p
	}
	row, inRow := b.Warp().Sub(4).Mul(16).Add(b.Lane().Rem(16)), b.Lane().Div(16).Mul(16).Add(2*term)
	plain := inRow.Div(width).Mul(GemmRows).Add(row).Mul(width).Add(inRow.Rem(width))
	p.A = tile.A{Type: p.Type, Words: stage.Add(plain.Xor(plain.Shr(3).And(width-16))).LoadMatrices(0, false)}
	return p
}

func (g Gemm) store(b *tile.Builder, out tile.Val, sums tile.GroupSums) {
	row := b.Warp().Sub(4).Mul(16).Add(b.Group())
	at := out.At(row, 4*g.Columns).At(b.InGroup(), 8).Named("at")
	for i, acc := range sums {
		c := acc.Get()
		at.Store(32*i, c[0], c[1])
		at.Store(32*i+32*g.Columns, c[2], c[3])
	}
}
