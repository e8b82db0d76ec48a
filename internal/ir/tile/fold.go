package tile

import (
	"math"
	"math/bits"

	"github.com/kerf/kerf/internal/ir"
)

var integerFolds = map[ir.Op]func(x, y uint32) uint32{
	ir.IAdd: func(x, y uint32) uint32 { return x + y },
	ir.ISub: func(x, y uint32) uint32 { return x - y },
	ir.IMul: func(x, y uint32) uint32 { return x * y },
	ir.And:  func(x, y uint32) uint32 { return x & y },
	ir.Or:   func(x, y uint32) uint32 { return x | y },
	ir.Xor:  func(x, y uint32) uint32 { return x ^ y },
	ir.Shl:  func(x, y uint32) uint32 { return x << y },
	ir.Shr:  func(x, y uint32) uint32 { return x >> y },
}

// fold returns a value equal to the pure instruction's result, or nil. It
// lets one algorithm cover many shapes without leaving "+ 0" and "/ 1" behind.
func (b *Builder) fold(in *ir.Instr) *ir.Value {
	switch len(in.Args) {
	case 1:
		return b.foldUnary(in.Op, in.Args[0])
	case 2:
		return b.foldBinary(in.Op, in.Args[0], in.Args[1])
	}
	return nil
}

func (b *Builder) foldUnary(op ir.Op, x *ir.Value) *ir.Value {
	if op != ir.AsFloat && op != ir.AsInt && op != ir.Widen {
		return nil
	}
	if x.Const {
		return b.constant(op.Out[0], x.Bits).value
	}
	if source := b.made[x]; op != ir.Widen && source != nil && (source.Op == ir.AsFloat || source.Op == ir.AsInt) {
		return source.Args[0]
	}
	return nil
}

func (b *Builder) foldBinary(op ir.Op, x, y *ir.Value) *ir.Value {
	if f := integerFolds[op]; f != nil && x.Const && y.Const {
		return b.Int(int(f(uint32(x.Bits), uint32(y.Bits)))).value
	}
	is := func(v *ir.Value, bits uint32) bool { return v.Const && v.Bits == uint64(bits) }
	switch op {
	case ir.IAdd, ir.Or, ir.Xor:
		if is(x, 0) {
			return y
		}
		fallthrough
	case ir.ISub, ir.Shl, ir.Shr, ir.PtrAdd:
		if is(y, 0) {
			return x
		}
	case ir.IMul, ir.And, ir.MulWide:
		if is(x, 0) || is(y, 0) {
			return b.constant(op.Out[0], 0).value
		}
		if op == ir.IMul && is(y, 1) {
			return x
		}
	case ir.FMul:
		if is(y, math.Float32bits(1)) {
			return x
		}
	case ir.UDiv:
		if y.Const && bits.OnesCount64(y.Bits) == 1 {
			return Val{b, x}.Shr(bits.TrailingZeros64(y.Bits)).value
		}
	case ir.URem:
		if y.Const && bits.OnesCount64(y.Bits) == 1 {
			return Val{b, x}.And(int(y.Bits - 1)).value
		}
	}
	return nil
}
