package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Radix selection fixes a key's digits from the highest down, with two bins for each thread.
const (
	digitBits = 11
	digitBins = 1 << digitBits
	// The digits start at bits 21, 10 and 0; the last shares a bit with the second.
	keyDigits = 3
)

// keyOf maps floats to unsigned words of the same order, and both zeros to one word.
func keyOf(x tile.Val) tile.Val {
	bits := x.AsInt()
	return bits.Lt(0).Select(bits.Mul(-1), bits.Xor(math.MinInt32)).Named("key")
}

// underKey returns the float just under a key's, or minus infinity if there is none.
func underKey(key tile.Val) tile.Val {
	key = key.Sub(1)
	return key.Lt(0).Select(key.Xor(math.MinInt32), key.Mul(-1)).AsFloat().Max(minusInfinity)
}

// under returns the floor that x is the least number above.
func under(x tile.Val) tile.Val { return underKey(keyOf(x)) }

// peaksFloor raises a floor as far as the runs' peaks show that k numbers stay above it.
// That leaves about k runs to read.
func (b *block) peaksFloor(n numbers, k, floor tile.Val) tile.Val {
	return b.selectFloor(k, floor, keyDigits-1, func(_ tile.Val, count func(tile.Val)) {
		b.ownRuns(func(run tile.Val) { count(n.peak(run)) })
	})
}

// exactFloor raises a floor to just under the kth highest number.
func (b *block) exactFloor(n numbers, k, floor tile.Val) tile.Val {
	return b.selectFloor(k, floor, keyDigits, func(floor tile.Val, count func(tile.Val)) {
		b.eachAbove(n, floor, func(x, _ tile.Val) { count(x) })
	})
}

// selectFloor raises a floor to just under the leading digits of the kth highest
// number. each must count at least the numbers above the floor that it is given.
func (b *block) selectFloor(k, start tile.Val, digits int, each func(floor tile.Val, count func(tile.Val))) tile.Val {
	floor, rank := b.Var("floor", start), b.Var("rank", k)
	prefix, known := b.Var("prefix", b.Int(0)), b.Var("known", b.Int(0))
	b.For("digit", 0, digits, 1, func(digit tile.Val) {
		shift := b.Int(32 - digitBits).Sub(digit.Mul(digitBits)).Max(0).Named("shift")
		b.Thread().Mul(8).Store(b.bins, b.Int(0), b.Int(0))
		b.Barrier()
		each(floor.Val, func(x tile.Val) {
			key := keyOf(x)
			b.If(x.Gt(floor).And(key.And(known).Eq(prefix)), func() {
				b.Emit(ir.AtomicAddShared, b.bins, key.Shr(shift).Rem(digitBins).Mul(4), 1)
			})
		})
		b.Barrier()
		bin, rest := b.findBin(rank.Val)
		rank.Set(rest)
		prefix.Set(prefix.Or(bin.Shl(shift)))
		known.Set(b.Int(-1).Shl(shift))
		floor.Set(floor.Max(underKey(prefix.Val)))
	})
	return floor.Val
}

// findBin returns the bin of the number that has a rank, from 1 for the highest,
// and its rank there. With too few numbers, that is the lowest bin.
func (b *block) findBin(rank tile.Val) (bin, rest tile.Val) {
	counts := b.Thread().Mul(8).Load(b.bins, 2)
	b.Note("Count the numbers in higher bins: those of later lanes, then of later warps.")
	total, above := counts[0].Add(counts[1]), b.Int(0)
	for mask := 1; mask < ir.WarpLanes; mask *= 2 {
		other := total.ShuffleXor(mask)
		total, above = total.Add(other), above.Add(b.Lane().And(mask).Eq(0).Select(other, 0))
	}
	above = above.Add(b.Lane().Gt(b.Warp()).Select(b.gather(total)[0], 0).Sum(tile.WholeWarp))
	inUpper := rank.Sub(above).Named("in_upper")
	inLower := inUpper.Sub(counts[1]).Named("in_lower")
	b.If(inUpper.Gt(0).And(inLower.Le(counts[0]).Or(b.Thread().Eq(0))), func() {
		lower := inLower.Gt(0)
		b.Int(0).Store(b.found, b.Thread().Mul(2).Add(lower.Select(b.Int(0), 1)), lower.Select(inLower, inUpper))
	})
	b.Barrier()
	found := b.Int(0).Load(b.found, 2)
	return found[0].Named("bin"), found[1].Named("rest")
}
