package main

import (
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// levelSums is the sums over a group of its levels, of its values less the offset, and of their products.
type levelSums struct{ levels, squares, gaps, products reg.VecVirtual }

// refitLanes is vec.refit for eight groups, a lane each. Rows of x are a block long.
func refitLanes(r bf16Rounding) {
	one, count, most := splat("refitOne", 1), splat("refitCount", group), splat("refitMost", 0x1p127)
	begin("refitLanes", "(numbers *uint32, x *float32, lowest, highest float32)")
	numbers := at(argument("numbers"), 0)
	old := load(numbers)
	offset := apply(asm.VANDPS, old, r.high)
	s := sumLevels(apply(asm.VDIVPS, load(one), apply(asm.VPSLLD, old, op.U8(16))), offset)
	less := func(a op.Op, b, c reg.VecVirtual) reg.VecVirtual {
		return apply(asm.VSUBPS, a, apply(asm.VMULPS, b, c))
	}
	slope := apply(asm.VDIVPS, less(apply(asm.VMULPS, s.products, count), s.levels, s.gaps),
		less(apply(asm.VMULPS, s.squares, count), s.levels, s.levels))
	moved := r.nearest(apply(asm.VADDPS, offset, apply(asm.VDIVPS, less(s.gaps, slope, s.levels), count)))
	scale := apply(asm.VDIVPS, less(s.products, apply(asm.VSUBPS, moved, offset), s.levels), s.squares)
	usable := apply(asm.VANDPS, apply(compare(lessThan), zero(), scale), apply(compare(lessThan), scale, most))
	asm.VBLENDVPS(usable, apply(asm.VORPS, moved, apply(asm.VPSRLD, r.nearest(scale), op.U8(16))), old, old)
	asm.VMOVUPS(old, numbers)
	end()
}

func sumLevels(inverse, offset reg.VecVirtual) levelSums {
	const toNearest = op.U8(8)
	lowest, highest := floatArgument("lowest"), floatArgument("highest")
	s, x, left := levelSums{zero(), zero(), zero(), zero()}, argument("x"), asm.GP64()
	asm.MOVQ(op.U32(group), left)
	repeat("value", left, func() {
		gap := apply(asm.VSUBPS, load(at(x, 0)), offset)
		// With the bounds first, a NaN stays.
		level := apply(asm.VMINPS, highest, apply(asm.VMAXPS, lowest, apply(asm.VMULPS, gap, inverse)))
		asm.VROUNDPS(toNearest, level, level)
		asm.VADDPS(level, s.levels, s.levels)
		asm.VFMADD231PS(level, level, s.squares)
		asm.VADDPS(gap, s.gaps, s.gaps)
		asm.VADDPS(apply(asm.VMULPS, gap, level), s.products, s.products)
		advance(x, 4*block)
	})
	return s
}
