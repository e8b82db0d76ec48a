package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// nearest gives each point a lane, and visits the entries in order, so that a
// strict comparison keeps the lowest among equals.
func nearest(dims int) {
	begin(fmt.Sprint("nearest", dims), "(indices *int32, points, entries *float32, count int)")
	points, entry := argument("points"), argument("entries")
	ones, index := asm.YMM(), zero()
	asm.VPCMPEQD(index, index, ones)
	best, chosen := [2]reg.VecVirtual{asm.YMM(), asm.YMM()}, [2]reg.VecVirtual{zero(), zero()}
	for _, infinity := range best {
		asm.VPSRLD(op.U8(24), ones, infinity)
		asm.VPSLLD(op.U8(23), infinity, infinity)
	}
	repeat("entry", argument("count"), func() {
		coordinates := make([]reg.VecVirtual, dims)
		for d := range coordinates {
			coordinates[d] = broadcast(at(entry, 4*d))
		}
		for h := range best {
			distance, closer := zero(), asm.YMM()
			for d, coordinate := range coordinates {
				gap := asm.YMM()
				asm.VSUBPS(at(points, 4*block*d+h*vectorBytes), coordinate, gap)
				asm.VFMADD231PS(gap, gap, distance)
			}
			asm.VCMPPS(lessThan, best[h], distance, closer)
			asm.VMINPS(best[h], distance, best[h])
			asm.VBLENDVPS(closer, index, chosen[h], chosen[h])
		}
		asm.VPSUBD(ones, index, index)
		advance(entry, 4*dims)
	})
	indices := argument("indices")
	for h, v := range chosen {
		asm.VMOVUPS(v, at(indices, h*vectorBytes))
	}
	end()
}

func rescale() {
	begin("rescale", "(dst *float32, dstStride int, src *float32, srcStride, blocks int, scales, offsets *byte)")
	dst, src, scales, offsets, rows := argument("dst"), argument("src"), argument("scales"), argument("offsets"), asm.GP64()
	dstStride, srcStride := argument("dstStride"), argument("srcStride")
	next := func(numbers reg.Register) reg.VecVirtual {
		v := asm.YMM()
		asm.VPBROADCASTW(at(numbers, 0), v)
		asm.VPSLLD(op.U8(16), v, v)
		advance(numbers, 2)
		return v
	}
	asm.MOVQ(op.U32(block), rows)
	repeat("row", rows, func() {
		scale, offset, to, from := next(scales), next(offsets), clone(dst), clone(src)
		repeat("block", argument("blocks"), func() {
			for h := range 2 {
				v := load(at(from, h*vectorBytes))
				asm.VFMADD213PS(offset, scale, v)
				asm.VMOVUPS(v, at(to, h*vectorBytes))
			}
			advance(from, 4*block)
			advance(to, 4*block)
		})
		asm.ADDQ(dstStride, dst)
		asm.ADDQ(srcStride, src)
	})
	end()
}

// transpose turns four columns of a block of rows at a time. Rows r and r+4
// share a register, so that no shuffle crosses its halves.
func transpose() {
	begin("transpose", "(dst, src *float32, stride, quads int)")
	dst, src := argument("dst"), newStrided(argument("src"), argument("stride"), block)
	repeat("quad", argument("quads"), func() {
		for first := 0; first < block; first += lanes {
			var rows [quad]reg.VecVirtual
			for r := range rows {
				rows[r] = asm.YMM()
				asm.VMOVUPS(src.row(first+r), rows[r].AsX())
				asm.VINSERTF128(op.U8(1), src.row(first+r+quad), rows[r], rows[r])
			}
			for pair, unpack := range []func(...op.Op){asm.VUNPCKLPS, asm.VUNPCKHPS} {
				upper, lower, column := asm.YMM(), asm.YMM(), asm.YMM()
				unpack(rows[1], rows[0], upper)
				unpack(rows[3], rows[2], lower)
				asm.VUNPCKLPD(lower, upper, column)
				asm.VMOVUPS(column, at(dst, 4*(2*pair*block+first)))
				asm.VUNPCKHPD(lower, upper, column)
				asm.VMOVUPS(column, at(dst, 4*((2*pair+1)*block+first)))
			}
		}
		src.advance(4 * quad)
		advance(dst, 4*quad*block)
	})
	end()
}
