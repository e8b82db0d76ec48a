package sim

import (
	"encoding/binary"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
	loops "github.com/kerf/kerf/internal/vec"
)

// A warp's share of a wgmma.
const (
	productRows    = 16
	productTerms   = 16
	productColumns = 256 // at most
)

// productQueue holds a warp's products in flight. Each is computed at once, but its
// operands stay pinned and its results unusable until the wait.
type productQueue struct {
	pending []pinnedVector
	// Batches count from one. Those up to done have been waited for.
	committed, done int32
	begun           bool
}

type pinnedVector struct{ vector, batch int32 }

func (q *productQueue) reset() { *q = productQueue{pending: q.pending[:0]} }

// productOperands are too many for an instr.
type productOperands struct {
	ir.GroupShape
	sums, results, a, b []reg
	accumulate          reg
}

// productRoom is room for one product's matrices, row by row.
type productRoom struct {
	a [productRows * productTerms]float32
	b [2*productTerms*productColumns + loops.Slack]byte
	c [productRows * productColumns]float32
	// byteRows is A's rows and then B's columns, for 8-bit operands.
	byteRows [productRows + productColumns]byteRow
	// checked is the last write that was found fit to read.
	checked mark
}

var nativeLoops = loops.Native()

func beginProducts(w *warp, _ *instr) {
	w.groupStep()
	w.products.begun = true
}

func commitProducts(w *warp, _ *instr) {
	w.groupStep()
	w.products.committed++
	w.products.begun = false
}

// awaitProducts counts the operands as read now, which is the latest that they can be.
func awaitProducts(w *warp, in *instr) {
	w.groupStep()
	q, s := &w.products, w.shared
	q.done = max(q.done, q.committed-int32(in.imm))
	reads, read, ended := s.readsBy[w.whole()], mark{s.now, w.whole()}, 0
	for ; ended < len(q.pending) && q.pending[ended].batch <= q.done; ended++ {
		vector := q.pending[ended].vector
		s.pins[vector]--
		*(*[vectorCells]mark)(reads[vectorCells*vector:]) = [...]mark{read, read, read, read}
	}
	q.pending = append(q.pending[:0], q.pending[ended:]...)
}

func startProduct(w *warp, in *instr) {
	w.groupStep()
	if !w.products.begun {
		w.fail(0, "a batch of products starts without BeginProducts")
	}
	p, room := in.product, w.room
	room.checked = mark{}
	if p.Bytes != "" {
		w.byteProduct(p)
		return
	}
	w.gatherA(p)
	w.gatherB(p)
	b := loops.Panel{Data: room.b[:], DType: loops.F16, Depth: productTerms, Width: p.Columns}
	if p.BF16 {
		b.DType = loops.BF16
	}
	c := room.c[:productRows*p.Columns]
	clear(c)
	nativeLoops.Accumulate(loops.Grid{Data: c, Stride: p.Columns}, loops.Grid{Data: room.a[:], Stride: productTerms}, productRows, &b)
	w.scatterSums(p, c)
}

// operandVector pins 16 bytes of an operand, and returns their cells.
func (w *warp) operandVector(offset uint32) *[vectorCells]cell {
	s, first := w.shared, w.sharedCells(0, offset, 0, vectorCells)
	cells := (*[vectorCells]cell)(s.cells[first:])
	for i := range cells {
		if m := (mark{cells[i].written, cells[i].writer}); m != w.room.checked || m.at == 0 {
			w.requireValue(first+i, 0, w.whole())
			w.requireFence(first + i)
			w.room.checked = m
		}
	}
	s.pins[first/vectorCells]++
	w.products.pending = append(w.products.pending, pinnedVector{int32(first / vectorCells), w.products.committed + 1})
	return cells
}

// requireFence lets a bulk copy pass, since it writes through the proxy that products read.
func (w *warp) requireFence(i int) {
	m, c := w.shared.cells[i].lastWrite(), w.clocks[0]
	if m.by < w.firstSignal() && m.at >= max(c.allFenced, c.fenced.of(m.by)) {
		w.fail(0, "a product reads offset %d after a write by %s, with no ProxyFence between", 4*i, w.name(m.by))
	}
}

// gatherA takes registers as an mma does.
func (w *warp) gatherA(p *productOperands) {
	widen := half.FromF16
	if p.BF16 {
		widen = half.FromBF16
	}
	put := func(row, term int, pair uint32) {
		at := w.room.a[row*productTerms+term:]
		at[0], at[1] = widen(uint16(pair)), widen(uint16(pair>>16))
	}
	if !p.SharedA {
		for i, r := range p.a {
			for lane, pair := range &w.regs[r] {
				put(lane/4+i%2*8, lane%4*2+i/2*8, pair)
			}
		}
		return
	}
	d, firstRow := w.descriptor(p.a[0], p.a[1]), int(w.whole())%groupWarps*productRows
	for row := range productRows {
		for part := range 2 {
			for i, c := range w.operandVector(d.alongTerms(uint32(firstRow+row), uint32(part))) {
				put(row, 8*part+2*i, c.value)
			}
		}
	}
}

func (w *warp) gatherB(p *productOperands) {
	d, rowBytes := w.descriptor(p.b[0], p.b[1]), 2*p.Columns
	if p.TransposedB {
		for term := range productTerms {
			for group := range p.Columns / 8 {
				cells := w.operandVector(d.alongColumns(uint32(term), uint32(group)))
				for i := range cells {
					binary.LittleEndian.PutUint32(w.room.b[term*rowBytes+16*group+4*i:], cells[i].value)
				}
			}
		}
		return
	}
	for column := range p.Columns {
		for part := range 2 {
			cells := w.operandVector(d.alongTerms(uint32(column), uint32(part)))
			for i := range cells {
				at := (8*part+2*i)*rowBytes + 2*column
				binary.LittleEndian.PutUint16(w.room.b[at:], uint16(cells[i].value))
				binary.LittleEndian.PutUint16(w.room.b[at+rowBytes:], uint16(cells[i].value>>16))
			}
		}
	}
}

// scatterSums gives result i the element in row groupID + 8·(i/2%2) and column
// 8·(i/4) + 2·threadID_in_group + i%2.
func (w *warp) scatterSums(p *productOperands, c []float32) {
	accumulate := w.uniform(p.accumulate) != 0
	for i, r := range p.results {
		earlier, d := &vec{}, &w.regs[r]
		if accumulate {
			earlier = &w.regs[p.sums[i]]
		}
		for group := range 8 {
			row := (*[7]float32)(c[(group+i/2%2*8)*p.Columns+i/4*8+i%2:])
			from, to := (*[4]uint32)(earlier[4*group:]), (*[4]uint32)(d[4*group:])
			to[0], to[1] = word(float(from[0])+row[0]), word(float(from[1])+row[2])
			to[2], to[3] = word(float(from[2])+row[4]), word(float(from[3])+row[6])
		}
		w.batches[r] = w.products.committed + 1
	}
}
