package main

import (
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// unpack writes a leaf that turns each eight indices of a bit string into floats.
// The layout argument is a vec.bitLayout, and prepare gets the address of numbers.
func unpack(name string, prepare func(numbers reg.Register) func(indices reg.VecVirtual) reg.VecVirtual) {
	begin(name, "(dst *float32, packed *byte, bits, blocks int, layout *uint32, numbers *float32)")
	dst, packed, bits, layout := argument("dst"), argument("packed"), argument("bits"), argument("layout")
	shuffle, shifts, mask := load(at(layout, 0)), load(at(layout, vectorBytes)), load(at(layout, 2*vectorBytes))
	convert := prepare(argument("numbers"))
	repeat("block", argument("blocks"), func() {
		for h := range 2 {
			v := asm.YMM()
			asm.VPBROADCASTQ(at(packed, 0), v)
			asm.VPSHUFB(shuffle, v, v)
			asm.VPSRLVD(shifts, v, v)
			asm.VPAND(mask, v, v)
			asm.VMOVUPS(convert(v), at(dst, h*vectorBytes))
			asm.ADDQ(bits, packed)
		}
		advance(dst, 4*block)
	})
	end()
}

// unpackIntegers subtracts the one number from each index.
func unpackIntegers() {
	unpack("unpackIntegers", func(numbers reg.Register) func(reg.VecVirtual) reg.VecVirtual {
		middle := broadcast(at(numbers, 0))
		return func(v reg.VecVirtual) reg.VecVirtual {
			asm.VCVTDQ2PS(v, v)
			asm.VSUBPS(middle, v, v)
			return v
		}
	})
}

// unpackEntries keeps sixteen numbers in two registers. An index's fourth bit chooses one.
func unpackEntries() {
	unpack("unpackEntries", func(numbers reg.Register) func(reg.VecVirtual) reg.VecVirtual {
		lowEntries, highEntries := load(at(numbers, 0)), load(at(numbers, vectorBytes))
		return func(v reg.VecVirtual) reg.VecVirtual {
			low, high := asm.YMM(), asm.YMM()
			asm.VPERMPS(lowEntries, v, low)
			asm.VPERMPS(highEntries, v, high)
			asm.VPSLLD(op.U8(28), v, v)
			asm.VBLENDVPS(v, high, low, v)
			return v
		}
	})
}

// unpackE4M3 moves each code's fields into an f16, which is then 256 times too small.
func unpackE4M3() {
	fields := constant("e4m3Fields", func(int) uint32 { return 0xbf80bf80 })
	begin("unpackE4M3", "(dst *float32, packed *byte, blocks int, gain *float32)")
	dst, packed, gain := argument("dst"), argument("packed"), broadcast(at(argument("gain"), 0))
	repeat("block", argument("blocks"), func() {
		halves := [2]reg.VecVirtual{asm.YMM(), asm.YMM()}
		asm.VPMOVSXBW(at(packed, 0), halves[0])
		asm.VPSLLW(op.U8(7), halves[0], halves[0])
		asm.VPAND(fields, halves[0], halves[0])
		asm.VEXTRACTI128(op.U8(1), halves[0], halves[1].AsX())
		for h, v := range halves {
			asm.VCVTPH2PS(v.AsX(), v)
			asm.VMULPS(gain, v, v)
			asm.VMOVUPS(v, at(dst, h*vectorBytes))
		}
		advance(packed, block)
		advance(dst, 4*block)
	})
	end()
}

func unpackInt8() {
	begin("unpackInt8", "(dst *float32, packed *byte, blocks int, gain *float32)")
	dst, packed, gain := argument("dst"), argument("packed"), broadcast(at(argument("gain"), 0))
	repeat("block", argument("blocks"), func() {
		for h := range 2 {
			v := asm.YMM()
			asm.VPMOVSXBD(at(packed, h*block/2), v)
			asm.VCVTDQ2PS(v, v)
			asm.VMULPS(gain, v, v)
			asm.VMOVUPS(v, at(dst, h*vectorBytes))
		}
		advance(packed, block)
		advance(dst, 4*block)
	})
	end()
}
