package sim

import (
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
)

// lanewiseOp computes d from up to three operands. It cannot fail, so it runs
// in the inactive lanes too, whose results nothing reads.
type lanewiseOp func(d, a, b, c *vec)

// The loops below are small enough to be inlined, each with its function.

func each(d, a, b *vec, f func(x, y uint32) uint32) {
	_, _, _ = d[0], a[0], b[0]
	for i := range lanes {
		d[i] = f(a[i], b[i])
	}
}

func where(a, b *vec, holds func(x, y uint32) bool) (mask uint32) {
	for i := range lanes {
		if holds(a[i], b[i]) {
			mask |= 1 << i
		}
	}
	return mask
}

func float(word uint32) float32 { return math.Float32frombits(word) }
func word(x float32) uint32     { return math.Float32bits(x) }

var lanewiseOps = map[ir.Op]lanewiseOp{
	ir.IAdd: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x + y }) },
	ir.ISub: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x - y }) },
	ir.IMul: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x * y }) },
	ir.IMin: func(d, a, b, _ *vec) {
		each(d, a, b, func(x, y uint32) uint32 { return uint32(min(int32(x), int32(y))) })
	},
	ir.IMax: func(d, a, b, _ *vec) {
		each(d, a, b, func(x, y uint32) uint32 { return uint32(max(int32(x), int32(y))) })
	},
	ir.And: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x & y }) },
	ir.Or:  func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x | y }) },
	ir.Xor: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return x ^ y }) },
	ir.ILt: func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return int32(x) < int32(y) }) },
	ir.ILe: func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return int32(x) <= int32(y) }) },
	ir.IEq: func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return x == y }) },
	ir.INe: func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return x != y }) },

	ir.ISelect:   choose,
	ir.FSelect:   choose,
	ir.FunnelShr: funnelShift,
	ir.Prmt:      permute,
	ir.AndOr: func(d, a, b, c *vec) {
		for i := range lanes {
			d[i] = a[i]&b[i] | c[i]
		}
	},

	ir.SharedAddress: func(d, a, b, _ *vec) { each(d, a, b, func(x, _ uint32) uint32 { return x + sharedBase }) },

	ir.PAnd: func(d, a, b, _ *vec) { d[0] = a[0] & b[0] },
	ir.POr:  func(d, a, b, _ *vec) { d[0] = a[0] | b[0] },
	ir.PNot: func(d, a, _, _ *vec) { d[0] = ^a[0] },

	ir.FAdd: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return word(float(x) + float(y)) }) },
	ir.FSub: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return word(float(x) - float(y)) }) },
	ir.FMul: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return word(float(x) * float(y)) }) },
	ir.FDiv: func(d, a, b, _ *vec) { each(d, a, b, func(x, y uint32) uint32 { return word(float(x) / float(y)) }) },
	ir.Fma:  fusedMultiplyAdd,
	ir.FMin: func(d, a, b, _ *vec) { each(d, a, b, smaller) },
	ir.FMax: func(d, a, b, _ *vec) {
		each(d, a, b, func(x, y uint32) uint32 { return smaller(x^signBit, y^signBit) ^ signBit })
	},
	ir.FNeg: func(d, a, b, _ *vec) { each(d, a, b, func(x, _ uint32) uint32 { return x ^ signBit }) },
	ir.FLt:  func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return float(x) < float(y) }) },
	ir.FLe:  func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return float(x) <= float(y) }) },
	ir.FEq:  func(d, a, b, _ *vec) { d[0] = where(a, b, func(x, y uint32) bool { return float(x) == float(y) }) },
	ir.IToF: func(d, a, b, _ *vec) { each(d, a, b, func(x, _ uint32) uint32 { return word(float32(int32(x))) }) },

	ir.AsFloat: func(d, a, _, _ *vec) { *d = *a },
	ir.AsInt:   func(d, a, _, _ *vec) { *d = *a },

	ir.Rint:  approximate(math.RoundToEven),
	ir.Exp2:  approximate(math.Exp2),
	ir.Log2:  approximate(math.Log2),
	ir.Rsqrt: approximate(func(x float64) float64 { return 1 / math.Sqrt(x) }),
	ir.Rcp:   approximate(func(x float64) float64 { return 1 / x }),
	ir.Sin:   approximate(math.Sin),
	ir.Cos:   approximate(math.Cos),

	ir.PackF16:   pack(half.F16),
	ir.PackBF16:  pack(half.BF16),
	ir.FmaF16:    pairwiseFma(half.FromF16, half.F16),
	ir.FmaBF16:   pairwiseFma(half.FromBF16, half.BF16),
	ir.FiniteF16: finiteHalves,
	ir.LimitF16:  finiteHalves,
}

func finiteHalves(d, x, _, _ *vec) {
	const sign, infinity = 0x8000, 0x7c00
	finite := func(h uint32) uint32 {
		if h&^sign > infinity {
			h = sign | infinity
		}
		return h&sign | min(h&^sign, infinity-1)
	}
	for i := range lanes {
		d[i] = finite(x[i]&0xffff) | finite(x[i]>>16)<<16
	}
}

const (
	signBit      = 1 << 31
	exponentBits = 0xff << 23
)

func isNaN(x uint32) bool { return x&^signBit > exponentBits }

// smaller ignores a NaN, and holds -0 to be below +0.
func smaller(x, y uint32) uint32 {
	switch {
	case float(x) < float(y) || isNaN(y):
		return x
	case float(x) == float(y):
		return x | y
	}
	return y
}

func choose(d, mask, yes, no *vec) {
	m := mask[0]
	for i := range lanes {
		d[i] = no[i] ^ (no[i]^yes[i])&-(m>>i&1)
	}
}

func funnelShift(d, low, high, count *vec) {
	for i := range lanes {
		d[i] = uint32((uint64(high[i])<<32 | uint64(low[i])) >> min(count[i], 32))
	}
}

// permute is prmt's generic form. The top bit of a selector's nibble asks for
// the sign of the byte in place of the byte.
func permute(d, a, b, selector *vec) {
	for i := range lanes {
		source, s := uint64(b[i])<<32|uint64(a[i]), selector[i]
		pick := func(nibble uint32) uint32 { return uint32(uint8(source >> (nibble & 7 * 8))) }
		picked := pick(s) | pick(s>>4)<<8 | pick(s>>8)<<16 | pick(s>>12)<<24
		if s&0x8888 != 0 {
			signed := (s>>3&1 | s>>7&1<<8 | s>>11&1<<16 | s>>15&1<<24) * 0xff
			picked = picked&^signed | (picked>>7&0x01010101*0xff)&signed
		}
		d[i] = picked
	}
}

func fusedMultiplyAdd(d, a, b, c *vec) {
	for i := range lanes {
		product, addend := float64(float(a[i]))*float64(float(b[i])), float64(float(c[i]))
		sum := product + addend
		if math.Float64bits(sum)<<36 == 0 {
			sum = breakTie(sum, product, addend)
		}
		d[i] = word(float32(sum))
	}
}

// breakTie nudges a rounded sum towards the exact x + y, so that rounding it
// again to float32 does not see a tie that is none.
func breakTie(sum, x, y float64) float64 {
	part := sum - x
	if lost := (x - (sum - part)) + (y - part); lost > 0 || lost < 0 {
		return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return sum
}

// approximate is a function of the .ftz kind, which flushes subnormal
// arguments and results to zero. It is more exact than the hardware.
func approximate(f func(float64) float64) lanewiseOp {
	flush := func(x uint32) uint32 {
		if x&exponentBits == 0 {
			return x & signBit
		}
		return x
	}
	return func(d, a, _, _ *vec) {
		for i := range lanes {
			if i > 0 && a[i] == a[i-1] {
				d[i] = d[i-1]
				continue
			}
			d[i] = flush(word(float32(f(float64(float(flush(a[i])))))))
		}
	}
}

func pack(round func(float32) uint16) lanewiseOp {
	narrow := func(x uint32) uint32 {
		if isNaN(x) {
			return 0x7fff
		}
		return uint32(round(float(x)))
	}
	return func(d, low, high, _ *vec) {
		for i := range lanes {
			d[i] = narrow(low[i]) | narrow(high[i])<<16
		}
	}
}

// pairwiseFma rounds through float32, which can differ from one rounding only at a
// tie that kernels, whose results are exact, do not meet.
func pairwiseFma(widen func(uint16) float32, narrow func(float32) uint16) func(d, a, b, c *vec) {
	return func(d, a, b, c *vec) {
		for i := range lanes {
			at := func(shift int) uint32 {
				x, y, z := widen(uint16(a[i]>>shift)), widen(uint16(b[i]>>shift)), widen(uint16(c[i]>>shift))
				return uint32(narrow(float32(float64(x)*float64(y)+float64(z)))) << shift
			}
			d[i] = at(0) | at(16)
		}
	}
}
