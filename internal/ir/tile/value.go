package tile

import (
	"fmt"
	"math"

	"github.com/kerf/kerf/internal/ir"
)

// Val is one value in each thread. Where a method takes an `any`, pass a Val,
// a *Var or a Go constant.
type Val struct {
	b     *Builder
	value *ir.Value
}

// Int returns an I32 constant.
func (b *Builder) Int(x int) Val { return b.constant(ir.I32, uint64(uint32(x))) }

// Float returns an F32 constant.
func (b *Builder) Float(x float64) Val {
	return b.constant(ir.F32, uint64(math.Float32bits(float32(x))))
}

func (b *Builder) constant(t ir.Type, bits uint64) Val {
	key := ir.Value{Type: t, Const: true, Bits: bits}
	if b.consts[key] == nil {
		b.consts[key] = &key
	}
	return Val{b, b.consts[key]}
}

func (b *Builder) operand(x any, want ir.Type) Val {
	switch x := x.(type) {
	case Val:
		return x
	case *Var:
		return x.Val
	case float64:
		return b.Float(x)
	case int:
		switch want {
		case ir.F32:
			return b.Float(float64(x))
		case ir.I64:
			return b.constant(ir.I64, uint64(x))
		}
		return b.Int(x)
	}
	panic(fmt.Sprintf("tile: a %T is not an operand", x))
}

// Type returns the value's type.
func (x Val) Type() ir.Type { return x.value.Type }

// Named gives the value a name in generated code, unless it has one.
func (x Val) Named(format string, args ...any) Val {
	if !x.value.Const && x.value.Name == "" {
		x.value.Name = fmt.Sprintf(format, args...)
	}
	return x
}

func (x Val) either(integer, float ir.Op) ir.Op {
	if x.Type() == ir.F32 {
		return float
	}
	return integer
}

// Add returns x + y.
func (x Val) Add(y any) Val { return x.b.op(x.either(ir.IAdd, ir.FAdd), x, y) }

// Sub returns x - y.
func (x Val) Sub(y any) Val { return x.b.op(x.either(ir.ISub, ir.FSub), x, y) }

// Mul returns x · y.
func (x Val) Mul(y any) Val {
	if x.Type() == ir.I64 {
		return x.b.op(ir.LMul, x, y)
	}
	return x.b.op(x.either(ir.IMul, ir.FMul), x, y)
}

// Div returns x / y, unsigned for integers.
func (x Val) Div(y any) Val { return x.b.op(x.either(ir.UDiv, ir.FDiv), x, y) }

// CeilDiv returns x / y, rounded up.
func (x Val) CeilDiv(y any) Val {
	if n, ok := y.(int); ok {
		return x.Add(n - 1).Div(n)
	}
	return x.Add(y).Sub(1).Div(y)
}

// Rem returns the unsigned remainder.
func (x Val) Rem(y any) Val { return x.b.op(ir.URem, x, y) }

// Min returns the smaller, signed for integers.
func (x Val) Min(y any) Val { return x.b.op(x.either(ir.IMin, ir.FMin), x, y) }

// Max returns the larger, signed for integers.
func (x Val) Max(y any) Val { return x.b.op(x.either(ir.IMax, ir.FMax), x, y) }

// Lt returns x < y.
func (x Val) Lt(y any) Val { return x.b.op(x.either(ir.ILt, ir.FLt), x, y) }

// Le returns x <= y.
func (x Val) Le(y any) Val { return x.b.op(x.either(ir.ILe, ir.FLe), x, y) }

// Gt returns x > y.
func (x Val) Gt(y any) Val { return x.b.op(x.either(ir.ILt, ir.FLt), y, x) }

// Ge returns x >= y.
func (x Val) Ge(y any) Val { return x.b.op(x.either(ir.ILe, ir.FLe), y, x) }

// Eq returns x == y.
func (x Val) Eq(y any) Val { return x.b.op(x.either(ir.IEq, ir.FEq), x, y) }

// Ne returns x != y for integers.
func (x Val) Ne(y any) Val { return x.b.op(ir.INe, x, y) }

// And joins two integers or two predicates.
func (x Val) And(y any) Val {
	if x.Type() == ir.Pred {
		return x.b.op(ir.PAnd, x, y)
	}
	return x.b.op(ir.And, x, y)
}

// Or joins two integers or two predicates.
func (x Val) Or(y any) Val {
	if x.Type() == ir.Pred {
		return x.b.op(ir.POr, x, y)
	}
	return x.b.op(ir.Or, x, y)
}

// AndOr returns x&y | z.
func (x Val) AndOr(y, z any) Val { return x.b.op(ir.AndOr, x, y, z) }

// Not negates a predicate.
func (x Val) Not() Val { return x.b.op(ir.PNot, x) }

// Xor returns x ^ y.
func (x Val) Xor(y any) Val { return x.b.op(ir.Xor, x, y) }

// Shl returns x << count.
func (x Val) Shl(count any) Val { return x.b.op(ir.Shl, x, count) }

// Shr returns x >> count, unsigned.
func (x Val) Shr(count any) Val { return x.b.op(ir.Shr, x, count) }

// FunnelShr returns the low word of (high:x) >> count.
func (x Val) FunnelShr(high, count any) Val { return x.b.op(ir.FunnelShr, x, high, count) }

// Prmt picks four bytes of x (0 to 3) and y (4 to 7), by the selector's nibbles.
func (x Val) Prmt(y, selector any) Val { return x.b.op(ir.Prmt, x, y, selector) }

// Select returns yes where the predicate x holds, and no elsewhere.
func (x Val) Select(yes Val, no any) Val {
	return x.b.op(yes.either(ir.ISelect, ir.FSelect), x, yes, no)
}

// Fma returns x·y + z, rounded once.
func (x Val) Fma(y, z any) Val { return x.b.op(ir.Fma, x, y, z) }

// Neg returns -x for a float.
func (x Val) Neg() Val { return x.b.op(ir.FNeg, x) }

// Apply returns the result of an op with one argument, such as ir.Exp2.
func (x Val) Apply(op ir.Op) Val { return x.b.op(op, x) }

// AsFloat reinterprets a word as a float.
func (x Val) AsFloat() Val { return x.b.op(ir.AsFloat, x) }

// AsInt reinterprets a float as a word, and leaves a word as it is.
func (x Val) AsInt() Val {
	if x.Type() == ir.I32 {
		return x
	}
	return x.b.op(ir.AsInt, x)
}
