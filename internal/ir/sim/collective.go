package sim

import (
	"sync"

	"github.com/kerf/kerf/internal/half"
)

// The maps from lanes to matrix elements follow the PTX manual, and on purpose
// share nothing with the compiler's. Its groupID is lane/4, and its
// threadID_in_group is lane%4.

// shuffle reads from lane b, after flipping the bits that own keeps of the
// reader's index: none for shfl.idx, and all for shfl.bfly.
func shuffle(own uint32) warpOp {
	return func(w *warp, in *instr) {
		w.requireAllLanes("collective")
		d, a, b := w.out(in, 0), w.in(in, 0), w.in(in, 1)
		for i := range uint32(lanes) {
			d[i] = a[(b[i]^i&own)%lanes]
		}
	}
}

func anyLane(w *warp, in *instr) {
	w.requireAllLanes("collective")
	w.out(in, 0)[0] = allLanes * min(w.in(in, 0)[0], 1)
}

var f16Values = sync.OnceValue(func() *[1 << 16]float32 {
	var table [1 << 16]float32
	for bits := range table {
		table[bits] = half.FromF16(uint16(bits))
	}
	return &table
})

// panel is 8 rows of A, or the 8 columns of B, by k.
type panel [8][16]float64

// A widener fills a panel from two registers. Element i of the first has
// k = 2·threadID_in_group + i, and the second lies 8 further.
type widener func(p *panel, first, second *vec)

func widenF16(p *panel, first, second *vec) {
	table := f16Values()
	for lane := range lanes {
		row, k := &p[lane/4], lane%4*2
		row[k], row[k+1] = float64(table[uint16(first[lane])]), float64(table[first[lane]>>16])
		row[k+8], row[k+9] = float64(table[uint16(second[lane])]), float64(table[second[lane]>>16])
	}
}

func widenBF16(p *panel, first, second *vec) {
	for lane := range lanes {
		row, k := &p[lane/4], lane%4*2
		row[k], row[k+1] = float64(float(first[lane]<<16)), float64(float(first[lane]&^0xffff))
		row[k+8], row[k+9] = float64(float(second[lane]<<16)), float64(float(second[lane]&^0xffff))
	}
}

// mma is m16n8k16. Registers 0 and 2 of A hold row groupID, and 1 and 3 the row
// 8 below. B holds column groupID. Element i of C is in row groupID + 8·(i/2)
// and column 2·threadID_in_group + i%2.
func mma(w *warp, in *instr, widen widener) {
	w.requireAllLanes("collective")
	a, b := &w.panels[0], &w.panels[1]
	widen(b, w.in(in, 4), w.in(in, 5))
	for lower := range 2 {
		widen(a, w.in(in, lower), w.in(in, lower+2))
		cEven, cOdd := w.in(in, 6+2*lower), w.in(in, 7+2*lower)
		dEven, dOdd := w.out(in, 2*lower), w.out(in, 2*lower+1)
		for group := range a {
			for column, sum := range rowProducts(&a[group], b) {
				c, d, lane := cEven, dEven, 4*group+column/2
				if column%2 == 1 {
					c, d = cOdd, dOdd
				}
				d[lane] = word(float32(sum + float64(float(c[lane]))))
			}
		}
	}
}

func rowProducts(row *[16]float64, b *panel) [8]float64 {
	var s0, s1, s2, s3, s4, s5, s6, s7 float64
	for k, x := range row {
		s0 += x * b[0][k]
		s1 += x * b[1][k]
		s2 += x * b[2][k]
		s3 += x * b[3][k]
		s4 += x * b[4][k]
		s5 += x * b[5][k]
		s6 += x * b[6][k]
		s7 += x * b[7][k]
	}
	return [8]float64{s0, s1, s2, s3, s4, s5, s6, s7}
}

// loadMatrices is ldmatrix.x4. Lane 8m+r gives the address of row r of matrix
// m, and the four lanes of group r receive that row.
func loadMatrices(w *warp, in *instr) {
	w.requireAllLanes("collective")
	for lane, offset := range w.in(in, 0) {
		d, first := w.out(in, lane/8), w.sharedCells(lane, offset, in.imm, vectorCells)
		for i := range vectorCells {
			d[lane%8*4+i] = w.readCell(first+i, lane, w.whole())
		}
	}
}

func loadMatricesTransposed(w *warp, in *instr) {
	loadMatrices(w, in)
	for m := range 4 {
		d := w.out(in, m)
		rows := *d
		element := func(row, column int) uint32 { return rows[4*row+column/2] >> (column % 2 * 16) & 0xffff }
		for lane := range lanes {
			d[lane] = element(lane%4*2, lane/4) | element(lane%4*2+1, lane/4)<<16
		}
	}
}
