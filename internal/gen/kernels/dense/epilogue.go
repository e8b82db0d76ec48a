package dense

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const outDoc = "is f32 [rows][outputs] to store or add to, or bf16 [rows][outputs/2] for a gate"

// epilogue is what becomes of four adjacent sums of a matmul.
type epilogue struct {
	name string
	// sumBytes is the room that one sum takes in the result.
	sumBytes int
	write    func(at tile.Val, sums []tile.Val)
}

var epilogues = []epilogue{
	{"store", 4, func(at tile.Val, sums []tile.Val) { at.Store(0, sums...) }},
	{"add", 4, func(at tile.Val, sums []tile.Val) { at.Store(0, addAll(loadFloats(at, 0), sums)...) }},
	{"gate", 1, func(at tile.Val, sums []tile.Val) {
		at.Store(0, tile.BF16.Pack(silu(sums[0]).Mul(sums[1]), silu(sums[2]).Mul(sums[3])))
	}},
}

func silu(x tile.Val) tile.Val { return x.Mul(exp(x.Neg()).Add(1).Apply(ir.Rcp)).Named("silu") }

func exp(x tile.Val) tile.Val { return x.Mul(math.Log2E).Apply(ir.Exp2) }

func ln(x tile.Val) tile.Val { return x.Apply(ir.Log2).Mul(math.Ln2) }

func loadFloats(at tile.Val, offset int) []tile.Val { return tile.Floats(at.Load(offset, 4)) }

func addAll(x, y []tile.Val) []tile.Val {
	sums := make([]tile.Val, len(x))
	for i := range sums {
		sums[i] = x[i].Add(y[i])
	}
	return sums
}

// sumSplits ends a matmul whose inputs were split over blocks. It adds in a
// fixed order, so results repeat bit for bit.
func sumSplits(e epilogue) program {
	const threads = 256
	head := ir.Kernel{
		Family:    "sum_splits",
		Doc:       "Adds the partial sums of a split matmul and applies its epilogue. The grid is (tiles of sums).",
		Threads:   threads,
		Constants: map[string]int{"tile_sums": threads * laneOutputs},
	}
	return program{"sum_" + e.name, head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, outDoc)
		partials := b.Param("partials", ir.Ptr, "is the partial sums, f32 [splits][count]")
		count := b.Param("count", ir.I32, "is rows times outputs")
		splits := b.Param("splits", ir.I32, "is the number of splits")

		first := b.BlockX().Mul(threads).Add(b.Thread()).Mul(laneOutputs).Named("first")
		b.If(first.Lt(count), func() {
			zero := b.Zero()
			sums := b.Vars("sum", zero[:])
			b.For("split", 0, splits, 1, func(split tile.Val) {
				tile.Assign(sums, addAll(tile.Values(sums), loadFloats(partials.At(split.Mul(count).Add(first), 4), 0)))
			})
			e.write(out.At(first, e.sumBytes), tile.Values(sums))
		})
	}}
}
