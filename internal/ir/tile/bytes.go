package tile

import "github.com/kerf/kerf/internal/ir"

// Int8 and E4M3 are operands of products alone. Two adjacent terms take the place of one
// half, so a product has 32. Those of Int8 have integer sums.
const (
	Int8 Half = BF16 + 1 + iota
	E4M3
)

var mmaOps = map[Half]ir.Op{F16: ir.MmaF16, BF16: ir.MmaBF16, Int8: ir.MmaInt8, E4M3: ir.MmaE4M3}

// SumsOf declares n accumulators of zeros for products of a type: I32 for Int8, and otherwise F32.
func (b *Builder) SumsOf(operands Half, name string, n int) []Accumulator {
	all := b.Accumulators(name, n)
	if operands == Int8 {
		for _, acc := range all {
			for _, v := range acc {
				v.Val = b.Int(0)
			}
		}
	}
	return all
}

// ToFloat converts a signed integer, and leaves a float as it is.
func (x Val) ToFloat() Val {
	if x.Type() == ir.F32 {
		return x
	}
	return x.Apply(ir.IToF)
}

// PackBytes rounds four floats to Int8 or E4M3, ties to even, into a word. What is too large saturates.
func (h Half) PackBytes(x []Val) Val {
	b := x[0].b
	if h == E4M3 {
		return b.op(ir.PackE4M3, x[0], x[1], x[2], x[3])
	}
	// Adding this leaves the nearest integer at the bottom of the mantissa.
	const magic = 0x1.8p23
	level := func(i int) Val { return x[i].Max(-128).Min(127).Add(magic).AsInt() }
	return level(0).Prmt(level(1), 0x0040).Prmt(level(2).Prmt(level(3), 0x0040), 0x5410)
}
