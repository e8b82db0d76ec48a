package cpu

import (
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// stripRows of a checkpoint's 8-bit matrix are widened at a time, into a buffer that stays in a core's cache.
const stripRows = 8

// roundedInputs is a projection's input as each of its matrices rounds it. Only static scales can need more than the first.
type roundedInputs [maxProducts]vec.Grid

func newRoundedInputs(s *model.Shape, rows, width int) (grids roundedInputs) {
	q := s.Quantization
	if q == nil || !model.TypeOf(q.Scheme).RoundsInputs() {
		return grids
	}
	for i := range grids {
		if i == 0 || q.Static {
			grids[i] = vec.NewGrid(rows, width)
		}
	}
	return grids
}

// from returns the rows from first on.
func (r *roundedInputs) from(first int) (grids roundedInputs) {
	for i, grid := range r {
		if grid.Data != nil {
			grids[i] = grid.At(first, 0)
		}
	}
	return grids
}

// roundingOf returns which of the rounded inputs a matrix of the projection takes.
func (p *projection) roundingOf(m *model.Matrix) (i int) {
	for p.products[i].weights.Scales.Input != m.Scales.Input {
		i++
	}
	return i
}

func (p *projection) round(row int) {
	for i := range p.count {
		if m := &p.products[i].weights; p.roundingOf(m) == i {
			m.RoundInput(p.rounded[i].Row(row, m.Cols), p.input.Row(row, m.Cols))
		}
	}
}

func (w *worker) projectScaled(p *projection, out vec.Grid, m model.Matrix) {
	input := p.input
	if m.DType.RoundsInputs() {
		input = p.rounded[p.roundingOf(&m)]
	}
	for first := 0; first < m.Rows; first += stripRows {
		count := min(stripRows, m.Rows-first)
		for row := range count {
			m.Decode(w.ops, w.strip[row*m.Cols:], first+row)
		}
		w.ops.Project(out.At(0, first), input, p.rows, model.Matrix{Rows: count, Cols: m.Cols, DType: model.F32, Data: vec.Bytes(w.strip[:count*m.Cols])})
	}
}

// newStrip returns nil for a model that is not quantised.
func newStrip(s *model.Shape) []float32 {
	if s.Quantization == nil {
		return nil
	}
	return make([]float32, stripRows*max(widestInput(s), s.Routing.Intermediate))
}
