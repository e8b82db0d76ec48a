package dense

import (
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of the flags parameter.
const (
	addFlag = 1 << iota
	gateFlag
	biasFlag
	scaleFlag
	normFlag
	pairFlag
	geluFlag
)

// epilogue is what becomes of a matmul's sums.
//
// An RMS norm is split between two matmuls. The one that writes the residual stream also
// writes it times the gains, and the sum of squares of each panel. The next multiplies by
// those, and then divides its sums by the root mean square.
type epilogue struct {
	*tile.Builder
	out, addend, bias, gains, normed, squares tile.Val
	rows, outputs, flags                      tile.Val
	// outputScales, if set, is the address of a factor for each output's sums.
	outputScales *tile.Val
}

func epilogueParams(b *tile.Builder) *epilogue {
	return &epilogue{
		Builder: b,
		out:     b.Param("out", ir.Ptr, "is f32 [rows][outputs], or bf16 [rows][outputs/2] for a gate"),
		addend:  b.Param("addend", ir.Ptr, "is f32 [rows][outputs], and may be out"),
		bias:    b.Param("bias", ir.Ptr, "is f32 [outputs]"),
		gains:   b.Param("gains", ir.Ptr, "is the weights of the next norm, f32 [outputs]"),
		normed:  b.Param("normed", ir.Ptr, "receives out times the gains, bf16 [rows][outputs]"),
		squares: b.Param("squares", ir.Ptr, squaresDoc),
		rows:    b.Param("rows", ir.I32, "is the number of rows"),
		outputs: b.Param("outputs", ir.I32, "is the number of sums in a row, a multiple of 4"),
		flags: b.Param("flags", ir.I32, "adds 1 to add the addend, 2 to gate each odd sum by the SiLU of the one before, "+
			"4 to add the bias, 8 to divide by the root mean square from x_squares, 16 to write normed and squares, "+
			"32, for a kernel with the constant takes_pairs, to add the rows' adapters, and 64 for GELU in place of SiLU"),
	}
}

const squaresDoc = "receives the sum of squares of every 32 channels, f32 [rows][a multiple of 4]; its padding must be zero"

// squareVectors is the number of 16-byte vectors in a row of squares.
func squareVectors(channels tile.Val) tile.Val { return channels.CeilDiv(4 * panelOutputs) }

func (e *epilogue) has(flag int) tile.Val { return e.flags.And(flag).Ne(0) }

// patch is the results of one thread: some quads of outputs, in each of some rows.
// They may lie outside the matrix.
type patch struct {
	*epilogue
	rowList, quads []tile.Val
	// firstRow is the row of out at which the patch's split starts.
	firstRow tile.Val
	// factors, biases and gainList are by quad, and earlier by row and quad.
	factors, biases, gainList, earlier [][]tile.Val
}

// prepare loads all that a patch needs besides its sums, so that the loads overlap.
func (e *epilogue) prepare(firstRow tile.Val, rows, quads []tile.Val) *patch {
	p := &patch{epilogue: e, rowList: rows, quads: quads, firstRow: firstRow}
	var offsets, results []tile.Val
	for _, output := range quads {
		offsets = append(offsets, output.Min(e.outputs.Sub(quadOutputs)).Named("column"))
	}
	columns := func(list tile.Val) (addresses []tile.Val) {
		for _, offset := range offsets {
			addresses = append(addresses, list.At(offset, 4))
		}
		return addresses
	}
	if e.outputScales != nil {
		p.factors = e.loadIf("output_scale", quads[0].Lt(e.outputs), columns(*e.outputScales))
	}
	p.biases = e.loadIf("bias", e.has(biasFlag), columns(e.bias))
	p.gainList = e.loadIf("gain", e.has(normFlag), columns(e.gains))
	p.each(func(_ int, row, output tile.Val) { results = append(results, p.place(e.addend, row, output, 4)) })
	p.earlier = e.loadWhere("earlier", p.insideAnd(e.has(addFlag)), results)
	return p
}

func (e *epilogue) loadIf(name string, wanted tile.Val, addresses []tile.Val) [][]tile.Val {
	return e.loadWhere(name, slices.Repeat([]tile.Val{wanted}, len(addresses)), addresses)
}

// loadWhere returns four floats from each address, or zeros where its condition fails.
func (e *epilogue) loadWhere(name string, conditions, addresses []tile.Val) (quads [][]tile.Val) {
	for i, at := range addresses {
		vars := e.EqualVars(name, 4, e.Float(0))
		e.If(conditions[i], func() { tile.Assign(vars, loadFloats(at, 0)) })
		quads = append(quads, tile.Values(vars))
	}
	return quads
}

// each visits the patch by row, and then by quad.
func (p *patch) each(visit func(i int, row, output tile.Val)) {
	for r, row := range p.rowList {
		for q, output := range p.quads {
			visit(r*len(p.quads)+q, row, output)
		}
	}
}

func (p *patch) inside(row, output tile.Val) tile.Val {
	return row.Lt(p.rows).And(output.Lt(p.outputs))
}

func (p *patch) insideAnd(condition tile.Val) (conditions []tile.Val) {
	p.each(func(_ int, row, output tile.Val) {
		conditions = append(conditions, p.inside(row, output).And(condition))
	})
	return conditions
}

// place returns the address of a result in a matrix where a sum takes size bytes.
func (p *patch) place(matrix, row, output tile.Val, size int) tile.Val {
	return matrix.At(p.firstRow.Add(row), p.outputs.Mul(size)).At(output, size)
}

// write takes a scale for each row, and the sums by row and quad. The lanes of a team hold
// the quads of the same panels between them.
func (p *patch) write(scales []tile.Val, sums [][]tile.Val, team tile.Lanes) {
	results := make([][]tile.Val, len(sums))
	for i, quad := range sums {
		for j, sum := range quad {
			if p.factors != nil {
				sum = sum.Mul(p.factors[i%len(p.quads)][j])
			}
			results[i] = append(results[i], sum.Fma(scales[i/len(p.quads)], p.biases[i%len(p.quads)][j]).Add(p.earlier[i][j]).Named("y"))
		}
	}
	storeAll := func(matrix tile.Val, size int, words func(i int, y []tile.Val) []tile.Val) {
		p.each(func(i int, row, output tile.Val) {
			stored, at := words(i, results[i]), p.place(matrix, row, output, size)
			p.If(p.inside(row, output), func() { at.Store(0, stored...) })
		})
	}
	p.IfElse(p.has(gateFlag), func() {
		storeAll(p.out, 1, func(_ int, y []tile.Val) []tile.Val {
			gate := func(i int) tile.Val { return Activate(p.Builder, y[i], p.has(geluFlag)).Mul(y[i+1]) }
			return []tile.Val{tile.BF16.Pack(gate(0), gate(2))}
		})
	}, func() {
		storeAll(p.out, 4, func(_ int, y []tile.Val) []tile.Val { return y })
	})
	p.If(p.has(normFlag), func() {
		storeAll(p.normed, 2, func(i int, y []tile.Val) []tile.Val { return gained(y, p.gainList[i%len(p.quads)]) })
		p.writeSquares(results, team)
	})
}

func (p *patch) writeSquares(results [][]tile.Val, team tile.Lanes) {
	panelQuads := panelOutputs / quadOutputs / team.Count()
	total := p.Float(0)
	p.each(func(i int, row, output tile.Val) {
		total = total.Add(output.Lt(p.outputs).Select(sumOfSquares(results[i]), 0))
		if (i+1)%panelQuads != 0 {
			return
		}
		first, sum := p.quads[(i+1-panelQuads)%len(p.quads)], total.Sum(team)
		at := p.squares.At(row.Mul(squareVectors(p.outputs)), vectorBytes).At(first.Div(panelOutputs), 4)
		p.If(p.inside(row, first).And(first.Rem(panelOutputs).Eq(0)), func() { at.Store(0, sum) })
		total = p.Float(0)
	})
}

func sumOfSquares(y []tile.Val) tile.Val { return tile.Dot(y, y) }

// gained returns y times the gains, as bf16.
func gained(y, gains []tile.Val) (words []tile.Val) {
	for i := 0; i < len(y); i += 2 {
		words = append(words, tile.BF16.Pack(y[i].Mul(gains[i]), y[i+1].Mul(gains[i+1])))
	}
	return words
}

func loadFloats(at tile.Val, offset int) []tile.Val { return tile.Floats(at.Load(offset, 4)) }

func addAll(x, y []tile.Val) []tile.Val {
	sums := make([]tile.Val, len(x))
	for i := range sums {
		sums[i] = x[i].Add(y[i])
	}
	return sums
}
