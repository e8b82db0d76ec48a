package sim

import (
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
)

const byteTerms = 32

// byteRow is a row of A, or a column of B, by k.
type byteRow [byteTerms]float32

// put widens a word's four elements into k and up.
func (r *byteRow) put(k int, word uint32, kind ir.ByteType) {
	for i := range 4 {
		if code := uint8(word >> (8 * i)); kind == ir.Int8 {
			r[k+i] = float32(int8(code))
		} else {
			r[k+i] = half.FromE4M3(code)
		}
	}
}

// addProduct returns a sum with 32 more terms. It is more exact for E4M3 than the hardware, which keeps about 14 bits.
func (r *byteRow) addProduct(column *byteRow, earlier uint32, kind ir.ByteType) uint32 {
	var even, odd float64
	for k := 0; k < byteTerms; k += 2 {
		even, odd = even+float64(r[k]*column[k]), odd+float64(r[k+1]*column[k+1])
	}
	if kind == ir.Int8 {
		return earlier + uint32(int32(even+odd))
	}
	return word(float32(even + odd + float64(float(earlier))))
}

// mmaBytes is m16n8k32. A register holds k = 4·threadID_in_group and up, 16 further in A's registers 2 and 3
// and B's second. Rows, columns and C are as in mma.
func mmaBytes(kind ir.ByteType) warpOp {
	return func(w *warp, in *instr) {
		w.requireAllLanes("collective")
		var a [16]byteRow
		var b [8]byteRow
		for lane := range lanes {
			for i := range 4 {
				a[lane/4+i%2*8].put(lane%4*4+i/2*16, w.in(in, i)[lane], kind)
			}
			for i := range 2 {
				b[lane/4].put(lane%4*4+i*16, w.in(in, 4+i)[lane], kind)
			}
		}
		for i := range 4 {
			c, d := w.in(in, 6+i), w.out(in, i)
			for lane := range lanes {
				d[lane] = a[lane/4+i/2*8].addProduct(&b[lane%4*2+i%2], c[lane], kind)
			}
		}
	}
}

// byteProduct is a warp's share of a wgmma with k32, whose operands are K-major in shared memory.
func (w *warp) byteProduct(p *productOperands) {
	gather := func(rows []byteRow, d descriptor, first int) {
		for i := range rows {
			for part := range 2 {
				for j, c := range w.operandVector(d.alongTerms(uint32(first+i), uint32(part))) {
					rows[i].put(16*part+4*j, c.value, p.Bytes)
				}
			}
		}
	}
	a, b := w.room.byteRows[:productRows], w.room.byteRows[productRows:][:p.Columns]
	gather(a, w.descriptor(p.a[0], p.a[1]), int(w.whole())%groupWarps*productRows)
	gather(b, w.descriptor(p.b[0], p.b[1]), 0)
	accumulate := w.uniform(p.accumulate) != 0
	for i, r := range p.results {
		earlier, d := &vec{}, &w.regs[r]
		if accumulate {
			earlier = &w.regs[p.sums[i]]
		}
		for lane := range lanes {
			d[lane] = a[lane/4+i/2%2*8].addProduct(&b[i/4*8+lane%4*2+i%2], earlier[lane], p.Bytes)
		}
		w.batches[r] = w.products.committed + 1
	}
}

func packE4M3(w *warp, in *instr) {
	var packed vec
	for i := range 4 {
		for lane, x := range w.in(in, i) {
			packed[lane] |= uint32(half.E4M3(float(x))) << (8 * i)
		}
	}
	*w.out(in, 0) = packed
}
