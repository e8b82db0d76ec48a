package cpu

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// pair is two thin matrices, of an adapter or a Plain train. Both have a row for each
// place in the rank, so a lower rank is their first rows. The zero value adds nothing.
type pair struct {
	// The rows of up are padded to whole blocks.
	down, up vec.Matrix
	scale    float32
}

func newPair(p *model.Pair) pair {
	if p.Rank() == 0 {
		return pair{}
	}
	down := p.Down
	down.Data = slices.Clone(down.Data)
	return pair{down, padded(transposed(p.Up)), p.Scale}
}

func plainPair(t *model.Train) pair {
	down := t.Cores[0]
	down.Rows, down.Cols = t.In[0], t.Rank
	return pair{transposed(down), padded(t.Cores[1]), 1}
}

func transposed(m vec.Matrix) vec.Matrix {
	size, data := m.DType.Size(), make([]byte, len(m.Data))
	for row := range m.Rows {
		for col := range m.Cols {
			copy(data[(col*m.Rows+row)*size:][:size], m.Data[(row*m.Cols+col)*size:])
		}
	}
	return vec.Matrix{Rows: m.Cols, Cols: m.Rows, DType: m.DType, Data: data}
}

// padded gives rows the stride of a grid, for the same reason.
func padded(m vec.Matrix) vec.Matrix {
	size, cols := m.DType.Size(), vec.Pad(m.Cols)|vec.Block
	data := make([]byte, m.Rows*cols*size)
	for row := range m.Rows {
		copy(data[row*cols*size:], m.Band(row, 1).Data)
	}
	return vec.Matrix{Rows: m.Rows, Cols: cols, DType: m.DType, Data: data}
}

func (p *pair) bytes() int64 { return int64(len(p.down.Data) + len(p.up.Data)) }

// shrink writes count columns of thin, from first on.
func (p *pair) shrink(ops vec.Ops, thin, input vec.Grid, rows, first, count int) {
	thin = thin.At(0, first)
	ops.Project(thin, input, rows, p.down.Band(first, count))
	for row := range rows {
		for i := range thin.Row(row, count) {
			thin.Data[row*thin.Stride+i] *= p.scale
		}
	}
}

// pick is shrink for one input that is all zeros but for a one.
func (p *pair) pick(thin []float32, input int) {
	for i := range p.down.Rows {
		vec.Widen(thin[i:i+1], p.down.Data[(i*p.down.Cols+input)*p.down.DType.Size():], p.down.DType)
		thin[i] *= p.scale
	}
}

// expand adds to count columns of out, from a whole block on, and touches no others.
func (p *pair) expand(w *worker, out, thin vec.Grid, rows, rank, first, count int) {
	accumulate := func(out, thin vec.Grid, rows, first, width int) {
		w.operand = vec.Panel{Data: p.up.Data[first*p.up.DType.Size():], DType: p.up.DType, Depth: rank, Width: width, Stride: p.up.Cols}
		w.ops.Accumulate(out, thin, rows, &w.operand)
	}
	whole := count / vec.Block * vec.Block
	if whole > 0 {
		accumulate(out.At(0, first), thin, rows, first, whole)
	}
	if whole == count {
		return
	}
	for row := range rows {
		rest := out.At(row, first+whole).Data[:count-whole]
		copy(w.tail[:], rest)
		accumulate(vec.Grid{Data: w.tail[:]}, thin.At(row, 0), 1, first+whole, vec.Block)
		copy(rest, w.tail[:])
	}
}
