package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The layout of vec.Fixed, whose values come first.
const (
	fixedNegatedSum = 2*group + 4*iota
	fixedSum
	fixedScale
	fixedBytes
)

const (
	lineBytes = 4 * block
	// tileLead is how far ahead of itself a leaf fetches tiles.
	tileLead = 2048
)

func splatBits(name string, bits uint32) op.Mem {
	return constant(name, func(int) uint32 { return bits })
}

// fix rounds groups of floats to 16-bit multiples of their greatest magnitude over 32767.
func fix() {
	magnitude, limit, ones := splatBits("magnitude", math.MaxInt32), splat("fixedLimit", math.MaxInt16), splatBits("wordOnes", 0x10001)
	pairs := constant("pairOrder", func(i int) uint32 { return 0x05040100 + uint32(i%2*0x02020202+i/2%2*0x08080808) })
	begin("fix", "(dst *int16, x *float32, groups int)")
	dst, x := argument("dst"), argument("x")
	repeat("group", argument("groups"), func() {
		v, sizes := loadGroup(x), zero()
		for _, values := range v {
			// Compared as integers, NaN is the greatest.
			asm.VPMAXSD(apply(asm.VANDPS, values, magnitude), sizes, sizes)
		}
		peak, sum := broadcast(join(asm.VPMAXSD, sizes)), zero()
		asm.VMOVSS(apply(asm.VDIVPS, peak, limit).AsX(), at(dst, fixedScale))
		for _, values := range v {
			asm.VDIVPS(peak, values, values)
			asm.VMULPS(limit, values, values)
			asm.VANDPS(apply(compare(ordered), values, values), values, values)
			asm.VCVTPS2DQ(values, values)
		}
		for i := range 2 {
			words := apply(asm.VPACKSSDW, v[2*i], v[2*i+1])
			asm.VPERMQ(op.U8(0b11_01_10_00), words, words)
			asm.VMOVDQU(apply(asm.VPSHUFB, words, pairs), at(dst, i*vectorBytes))
			asm.VPADDD(apply(asm.VPMADDWD, words, ones), sum, sum)
		}
		join(asm.VPADDD, sum)
		asm.VMOVSS(apply(asm.VPSUBD, zero(), sum).AsX(), at(dst, fixedNegatedSum))
		asm.VCVTDQ2PS(sum, sum)
		asm.VMOVSS(sum.AsX(), at(dst, fixedSum))
		advance(dst, fixedBytes)
		advance(x, 4*group)
	})
	end()
}

// tileProduct is the integer sums of a tile: for each input, a lane for each row of weights.
type tileProduct struct {
	bits int
	x    strided
	sums [][2]reg.VecVirtual
}

// projectAffine adds the products of a row of tiles and some inputs to sums, a block
// for each input. A group's integer sum is exact, and the groups are added in order.
func projectAffine(bits, rows int, codeMask, highHalf op.Mem) {
	begin(fmt.Sprintf("projectAffine%dx%d", bits, rows), "(sums *float32, x *int16, xStride int, w *byte, groups int)")
	sums, w, mask := argument("sums"), argument("w"), load(codeMask)
	p := tileProduct{bits, newStrided(argument("x"), argument("xStride"), rows), make([][2]reg.VecVirtual, rows)}
	repeat("tile", argument("groups"), func() {
		p.start()
		numbers, lines := clone(w), asm.GP64()
		asm.MOVQ(op.U32(bits*group/32), lines)
		asm.PREFETCHT0(at(w, tileLead))
		repeat("line", lines, func() {
			advance(w, lineBytes)
			asm.PREFETCHT0(at(w, tileLead))
			p.addLine(w, mask)
		})
		p.finish(sums, numbers, highHalf)
		advance(w, lineBytes)
		p.x.advance(fixedBytes - 2*group)
	})
	end()
}

// start takes off what codes have over their levels.
func (p *tileProduct) start() {
	for t := range p.sums {
		negated := broadcast(p.x.row(t).Offset(fixedNegatedSum))
		for half := range p.sums[t] {
			p.sums[t][half] = apply(asm.VPSLLD, negated, op.U8(p.bits-1))
		}
	}
}

// addLine multiplies a line of codes, two columns at a time, and moves past their inputs.
func (p *tileProduct) addLine(w, mask reg.Register) {
	for shift := 0; shift < 16; shift += p.bits {
		var codes [2]reg.VecVirtual
		for half := range codes {
			codes[half] = load(at(w, half*vectorBytes))
			if shift > 0 {
				asm.VPSRLW(op.U8(shift), codes[half], codes[half])
			}
			if shift+p.bits < 16 {
				asm.VPAND(mask, codes[half], codes[half])
			}
		}
		pair := shift/8 + shift%8/2
		for t, sums := range p.sums {
			inputs := broadcast(p.x.row(t).Offset(4 * pair))
			for half, sum := range sums {
				asm.VPADDD(apply(asm.VPMADDWD, codes[half], inputs), sum, sum)
			}
		}
	}
	p.x.advance(2 * 32 / p.bits)
}

// finish scales the sums and adds them to the totals. The inputs have moved past their values.
func (p *tileProduct) finish(totals, numbers reg.Register, highHalf op.Mem) {
	for half := range 2 {
		both := load(at(numbers, half*vectorBytes))
		scale, offset := apply(asm.VPSLLD, both, op.U8(16)), apply(asm.VANDPS, both, highHalf)
		for t, sums := range p.sums {
			sum, total, input := sums[half], at(totals, t*lineBytes+half*vectorBytes), p.x.row(t).Offset(-2*group)
			asm.VCVTDQ2PS(sum, sum)
			asm.VMULPS(scale, sum, sum)
			asm.VFMADD231PS(offset, broadcast(input.Offset(fixedSum)), sum)
			asm.VFMADD213PS(total, broadcast(input.Offset(fixedScale)), sum)
			asm.VMOVUPS(sum, total)
		}
	}
}

func packedLeaves() {
	fix()
	highHalf := splatBits("highHalf", 0xffff0000)
	for _, bits := range []int{4, 8} {
		mask := splatBits(fmt.Sprint("codeMask", bits), (1<<bits-1)*0x10001)
		for rows := 1; rows <= 4; rows++ {
			projectAffine(bits, rows, mask, highHalf)
		}
	}
}
