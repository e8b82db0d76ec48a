package tile

import (
	"math/bits"

	"github.com/kerf/kerf/internal/ir"
)

// Shuffle returns the x of another lane.
func (x Val) Shuffle(lane any) Val { return x.exchange(ir.Shuffle, lane) }

// ShuffleXor returns the x of the lane whose index differs by mask.
func (x Val) ShuffleXor(mask any) Val { return x.exchange(ir.ShuffleXor, mask) }

func (x Val) exchange(op ir.Op, lane any) Val {
	word := x.b.op(op, x.AsInt(), lane)
	if x.Type() == ir.F32 {
		return word.AsFloat()
	}
	return word
}

// Any reports whether the predicate holds in some lane of the warp.
func (x Val) Any() Val { return x.b.op(ir.Any, x) }

// Lanes is a set of lanes that differ in the given bits of their index.
type Lanes int

// The lanes of a warp form 8 groups of 4 threads, as in the PTX manual.
const (
	WithinGroup  Lanes = 0b00011
	AcrossGroups Lanes = 0b11100
	WholeWarp    Lanes = 0b11111
)

// Count returns the number of lanes in the set.
func (l Lanes) Count() int { return 1 << bits.OnesCount(uint(l)) }

// Sum adds x over the lanes, and gives each of them the result.
func (x Val) Sum(over Lanes) Val { return x.Reduce(over, Val.Add) }

// Highest is Sum for the maximum.
func (x Val) Highest(over Lanes) Val { return x.Reduce(over, Val.Max) }

// Reduce is Sum for any join.
func (x Val) Reduce(over Lanes, join func(Val, any) Val) Val {
	for mask := 1; mask < ir.WarpLanes; mask *= 2 {
		if int(over)&mask != 0 {
			x = join(x, x.ShuffleXor(mask))
		}
	}
	return x
}

// RunningSum adds x over the warp's lanes up to this one.
func (x Val) RunningSum() Val {
	lane := x.b.Lane()
	for gap := 1; gap < ir.WarpLanes; gap *= 2 {
		x = x.Add(lane.Ge(gap).Select(x.Shuffle(lane.Sub(gap).Max(0)), 0))
	}
	return x
}

// Group is the lane's group of four in its warp: the row that it holds of a fragment.
func (b *Builder) Group() Val { return b.Lane().Div(4).Named("g") }

// InGroup is the lane's index in its group: the column pair that it holds of a fragment.
func (b *Builder) InGroup() Val { return b.Lane().Rem(4).Named("t") }

// Transpose transposes an 8×8 matrix of halves, of which each lane has the pair at (g, 2t).
func (x Val) Transpose() Val {
	b := x.b
	source := b.InGroup().Mul(8).Add(b.Group().Div(2))
	return x.Shuffle(source).Prmt(x.Shuffle(source.Add(4)), b.Group().Rem(2).Eq(0).Select(b.Int(0x5410), 0x7632))
}
