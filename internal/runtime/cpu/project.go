package cpu

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// bandBytes bounds the weights of one task. They come from memory once, and
// stay in a core's own cache while every row of the input passes over them.
const bandBytes = 128 << 10

// maxProducts is the most modules that share an input.
const maxProducts = 3

// product is a matrix and the place for its results.
type product struct {
	weights model.Matrix
	out     vec.Grid
}

// projection multiplies one input by up to three matrices of one width and kind, each
// cut into bands of rows.
type projection struct {
	input vec.Grid
	rows  int
	// fixed is the input as packed matrices take it.
	fixed       []vec.Fixed
	rounded     roundedInputs
	products    [maxProducts]product
	count, band int
}

// prepare returns the number of bands in all.
func (p *projection) prepare(threads int, input vec.Grid, rows int, products ...product) int {
	p.input, p.rows = input, rows
	p.count = copy(p.products[:], products)
	outputs := 0
	for i := range products {
		outputs += products[i].weights.Rows
	}
	rowBytes := vec.MatrixBytes(vec.Block, products[0].weights.Cols, products[0].weights.DType) / vec.Block
	perThread := max(tasksPerThread, intmath.CeilDiv(outputs, threads*max(1, bandBytes/rowBytes)))
	p.band = vec.Pad(intmath.CeilDiv(outputs, threads*perThread))
	bands := 0
	for i := range products {
		bands += intmath.CeilDiv(products[i].weights.Rows, p.band)
	}
	return bands
}

// multiply computes one band of a product, and returns the columns that it wrote.
func (p *projection) multiply(w *worker, of *product, band int) (first, count int) {
	first = band * p.band
	weights := of.weights.Band(first, p.band)
	switch {
	case weights.DType.Packed():
		w.ops.ProjectPacked(of.out.At(0, first), p.fixed, p.rows, weights)
	case weights.DType.Scaled():
		w.projectScaled(p, of.out.At(0, first), weights)
	default:
		w.ops.Project(of.out.At(0, first), p.input, p.rows, weights)
	}
	return first, weights.Rows
}

// prepareProjection returns the number of bands in all.
func (b *Backend) prepareProjection(input vec.Grid, rows int, products ...product) int {
	bands := b.projection.prepare(b.threads, input, rows, products...)
	if dtype := products[0].weights.DType; dtype.Packed() || dtype.RoundsInputs() {
		b.pool.run(rows, (*worker).fixRow)
	}
	return bands
}

func (w *worker) fixRow(row int) { w.projection.fix(w.ops, row) }

func (p *projection) fix(ops vec.Ops, row int) {
	if p.products[0].weights.DType.RoundsInputs() {
		p.round(row)
		return
	}
	width := p.products[0].weights.Cols
	ops.Fix(p.fixed[row*vec.Groups(width):], p.input.Row(row, width))
}

func (b *Backend) project(input vec.Grid, rows int, products ...product) {
	b.pool.run(b.prepareProjection(input, rows, products...), (*worker).projectBand)
}

func (w *worker) projectBand(band int) {
	p := &w.projection
	for i := range p.products {
		bands := intmath.CeilDiv(p.products[i].weights.Rows, p.band)
		if band < bands {
			p.multiply(w, &p.products[i], band)
			return
		}
		band -= bands
	}
}

// projectGated leaves activation(gate)·up in gate's results.
func (b *Backend) projectGated(input vec.Grid, rows int, gate, up product) {
	b.pool.run(b.prepareProjection(input, rows, gate, up)/2, (*worker).projectGatedBand)
}

func (w *worker) projectGatedBand(band int) { w.multiplyGated(&w.projection, band) }

func (w *worker) multiplyGated(p *projection, band int) {
	gate, up := &p.products[0], &p.products[1]
	first, count := p.multiply(w, gate, band)
	p.multiply(w, up, band)
	gates, ups := gate.out.At(0, first), up.out.At(0, first)
	for row := range p.rows {
		w.gate(gates.Row(row, vec.Pad(count)), ups.Row(row, vec.Pad(count)))
	}
}

// gate replaces gates, whole blocks, with activation(gates)·ups.
func (w *worker) gate(gates, ups []float32) {
	if w.shape.Activation == model.GELU {
		w.ops.GateGELU(gates, ups)
	} else {
		w.ops.Gate(gates, ups)
	}
}
