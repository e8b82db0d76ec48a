package main

import (
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	// group is vec.Group.
	group        = 32
	groupVectors = group / lanes
	// unordered and ordered are VCMPPS's quiet tests for NaN.
	unordered, ordered = op.U8(3), op.U8(7)
)

type operation func(ops ...op.Op)

func apply(f operation, a, b op.Op) reg.VecVirtual {
	v := asm.YMM()
	f(b, a, v)
	return v
}

func compare(predicate op.U8) operation {
	return func(ops ...op.Op) { asm.VCMPPS(append([]op.Op{predicate}, ops...)...) }
}

// join folds the lanes of v with f, and uses v up.
func join(f operation, v reg.VecVirtual) reg.Register {
	fold(v, func(a, b, result op.Op) { f(a, b, result) })
	return v.AsX()
}

func loadGroup(x reg.Register) (values [groupVectors]reg.VecVirtual) {
	for i := range values {
		values[i] = load(at(x, i*vectorBytes))
	}
	return values
}

// extremes writes each group's least value, and a block later its greatest; or NaN if it has one.
func extremes() {
	begin("extremes", "(out, x *float32, groups int)")
	out, x := argument("out"), argument("x")
	repeat("group", argument("groups"), func() {
		v := loadGroup(x)
		nan := join(asm.VORPS, apply(asm.VORPS, apply(compare(unordered), v[0], v[1]), apply(compare(unordered), v[2], v[3])))
		for i, f := range []operation{asm.VMINPS, asm.VMAXPS} {
			extreme := join(f, apply(f, apply(f, v[0], v[1]), apply(f, v[2], v[3])))
			asm.VORPS(nan, extreme, extreme)
			asm.VMOVSS(extreme, at(out, 4*block*i))
		}
		advance(out, 4)
		advance(x, 4*group)
	})
	end()
}

type bf16Rounding struct{ high, belowHalfway, odd op.Mem }

func newBF16Rounding() bf16Rounding {
	return bf16Rounding{splatBits("bf16Bits", 0xffff0000), splatBits("belowHalfway", 0x7fff), splatBits("lowestBit", 1)}
}

// nearest rounds floats to bf16, ties to even. It may spoil a NaN.
func (r bf16Rounding) nearest(v reg.VecVirtual) reg.VecVirtual {
	tie := apply(asm.VANDPS, apply(asm.VPSRLD, v, op.U8(16)), r.odd)
	return apply(asm.VANDPS, apply(asm.VPADDD, apply(asm.VPADDD, v, r.belowHalfway), tie), r.high)
}

// affineNumbers is vec.AffineNumbers for what extremes wrote, four groups a step.
func affineNumbers(r bf16Rounding) {
	one, lowHalf := splat("affineOne", 1), splatBits("lowHalf", 0xffff)
	toDoubles := func(floats op.Op) reg.VecVirtual {
		v := asm.YMM()
		asm.VCVTPS2PD(floats, v)
		return v
	}
	toFloats := func(v reg.VecVirtual) reg.VecVirtual {
		asm.VCVTPD2PSY(v, v.AsX())
		return v
	}
	begin("affineNumbers", "(numbers *uint32, ranges *float32, steps int, middle float32)")
	numbers, ranges, h := argument("numbers"), argument("ranges"), toDoubles(floatArgument("middle").AsX())
	above := apply(asm.VSUBPD, h, toDoubles(one))
	repeat("step", argument("steps"), func() {
		low, high := toDoubles(at(ranges, 0)), toDoubles(at(ranges, 4*block))
		rise := apply(asm.VDIVPD, apply(asm.VMULPD, h, apply(asm.VSUBPD, high, low)), apply(asm.VADDPD, h, above))
		centre := toFloats(apply(asm.VADDPD, low, rise))
		offset := r.nearest(centre)
		wide := toDoubles(offset.AsX())
		scale := toFloats(apply(asm.VMAXPD, apply(asm.VDIVPD, apply(asm.VSUBPD, high, wide), above), apply(asm.VDIVPD, apply(asm.VSUBPD, wide, low), h)))
		both := apply(asm.VORPS, offset, apply(asm.VPSRLD, apply(asm.VPADDD, scale, lowHalf), op.U8(16)))
		asm.VMOVUPS(apply(asm.VORPS, both, apply(compare(unordered), centre, scale)).AsX(), at(numbers, 0))
		advance(numbers, 4*quad)
		advance(ranges, 4*quad)
	})
	end()
}

// affineCodes gives each value the nearest level of its group's numbers.
func affineCodes() {
	order := constant("packedOrder", func(i int) uint32 { return uint32(i/2 + i%2*4) })
	begin("affineCodes", "(codes *uint8, x *float32, numbers *uint32, groups int, lowest, highest float32)")
	codes, x, numbers := argument("codes"), argument("x"), argument("numbers")
	lowest, highest := floatArgument("lowest"), floatArgument("highest")
	lowestLevel, unshuffle := asm.YMM(), load(order)
	asm.VCVTPS2DQ(lowest, lowestLevel)
	repeat("group", argument("groups"), func() {
		scale, offset := widenBF16(at(numbers, 0)), widenBF16(at(numbers, 2))
		v := loadGroup(x)
		for _, level := range v {
			asm.VSUBPS(offset, level, level)
			asm.VDIVPS(scale, level, level)
			asm.VANDPS(apply(compare(ordered), level, level), level, level)
			asm.VMAXPS(lowest, level, level)
			asm.VMINPS(highest, level, level)
			asm.VCVTPS2DQ(level, level)
			asm.VPSUBD(lowestLevel, level, level)
		}
		bytes := apply(asm.VPACKUSWB, apply(asm.VPACKSSDW, v[0], v[1]), apply(asm.VPACKSSDW, v[2], v[3]))
		asm.VPERMD(bytes, unshuffle, bytes)
		asm.VMOVDQU(bytes, at(codes, 0))
		advance(codes, group)
		advance(x, 4*group)
		advance(numbers, 4)
	})
	end()
}

// widenBF16 broadcasts one bf16.
func widenBF16(m op.Mem) reg.VecVirtual {
	v := asm.YMM()
	asm.VPBROADCASTW(m, v)
	asm.VPSLLD(op.U8(16), v, v)
	return v
}
