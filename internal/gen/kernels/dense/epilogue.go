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
	// accumulates says that the sums are added to what the result holds.
	accumulates bool
	words       func(sums []tile.Val) []tile.Val
}

var epilogues = []epilogue{
	{name: "store", sumBytes: 4, words: unchanged},
	{name: "add", sumBytes: 4, words: unchanged, accumulates: true},
	{name: "gate", sumBytes: 1, words: gated},
}

// result is four adjacent sums and their place, which may be outside the matrix.
type result struct {
	sums       []tile.Val
	at, inside tile.Val
}

// write does all its loads before its first store, so that they overlap.
func (e epilogue) write(b *tile.Builder, results ...result) {
	earlier := make([][]*tile.Var, len(results))
	if e.accumulates {
		for i, r := range results {
			zero := b.Zero()
			earlier[i] = b.Vars("earlier", zero[:])
			b.If(r.inside, func() { tile.Assign(earlier[i], loadFloats(r.at, 0)) })
		}
	}
	for i, r := range results {
		b.If(r.inside, func() {
			if e.accumulates {
				r.sums = addAll(r.sums, tile.Values(earlier[i]))
			}
			r.at.Store(0, e.words(r.sums)...)
		})
	}
}

func unchanged(sums []tile.Val) []tile.Val { return sums }

// gated takes two pairs of a gate and its value.
func gated(sums []tile.Val) []tile.Val {
	return []tile.Val{tile.BF16.Pack(silu(sums[0]).Mul(sums[1]), silu(sums[2]).Mul(sums[3]))}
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
	const (
		threads = 256
		// together is the number of loads that a thread has in flight.
		together = 4
	)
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
		inside := first.Lt(count).Named("inside")
		zero := b.Zero()
		sums := b.Vars("sum", zero[:])
		b.For("split", 0, splits, together, func(split tile.Val) {
			var terms [together][]*tile.Var
			for i := range terms {
				terms[i] = b.Vars("term", zero[:])
				b.If(inside.And(split.Add(i).Lt(splits)), func() {
					tile.Assign(terms[i], loadFloats(partials.At(split.Add(i).Mul(count).Add(first), 4), 0))
				})
			}
			for _, term := range terms {
				tile.Assign(sums, addAll(tile.Values(sums), tile.Values(term)))
			}
		})
		e.write(b, result{tile.Values(sums), out.At(first, e.sumBytes).Named("target"), inside})
	}}
}
