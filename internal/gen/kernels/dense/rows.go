package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// rowCopier copies slabs of activations into swizzled lines. What lies outside the matrix becomes zero.
type rowCopier struct {
	*matmul
	// step is the number of rows that one instruction copies, and row the thread's first.
	step              int
	row, line, vector tile.Val
	gathered          []tile.Val
}

// newRowCopier shares a tile's rows among so many threads, of which this is one.
func (m *matmul) newRowCopier(firstRow, thread tile.Val, threads int) *rowCopier {
	line := thread.Div(lineVectors).Named("line")
	c := &rowCopier{matmul: m, step: threads / lineVectors, row: firstRow.Add(line), line: line, vector: thread.Rem(lineVectors)}
	c.findSources()
	return c
}

// start copies a slab to an offset. A slab past the last gives zeros. A copy of no bytes reads no address.
func (c *rowCopier) start(target, slab tile.Val) {
	input := slab.Mul(slabInputs).Add(c.vector.Mul(vectorInputs)).Named("input")
	if c.group != nil {
		c.gather(target, input)
		return
	}
	left := input.Lt(c.inputs).Select(c.rows.Sub(c.row), 0).Named("rows_left")
	source := c.x.At(c.row, c.inputs.Mul(2)).At(input, 2).Named("x_source")
	for line := 0; line < c.tile.Rows; line += c.step {
		at := target.Add(swizzled(c.line.Add(line%groupRows), c.vector))
		c.Emit(ir.CopyAsync, line/groupRows*groupRows*lineBytes, at, source, left.Gt(line).Select(c.Int(vectorBytes), 0))
		source = source.At(c.inputs, 2*c.step)
	}
}

// findSources loads the rows that the thread copies for a group.
func (c *rowCopier) findSources() {
	for line := 0; c.group != nil && line < c.tile.Rows; line += c.step {
		c.gathered = append(c.gathered, c.group.Source(c.row.Add(line)).Named("source_row"))
	}
}

// gather is start for a group.
func (c *rowCopier) gather(target, input tile.Val) {
	bytes := input.Lt(c.inputs).Select(c.Int(vectorBytes), 0)
	for i, row := range c.gathered {
		line := i * c.step
		at := target.Add(swizzled(c.line.Add(line%groupRows), c.vector))
		c.Emit(ir.CopyAsync, line/groupRows*groupRows*lineBytes, at, c.x.At(row.Max(0), c.inputs.Mul(2)).At(input, 2), row.Ge(0).Select(bytes, 0))
	}
}
