package attention

import "github.com/kerf/kerf/internal/ir/tile"

const (
	atomRows = 8
	// bankBytes spans all banks once. A swizzle changes only the bits of an offset below it.
	bankBytes = 128
	// atomAlign is the size of the largest atom.
	atomAlign = atomRows * bankBytes
)

// swizzled is a matrix of halves in shared memory, as a warpgroup's products read it:
// [8 rows][atom][row][width bytes], with the vectors of each atom permuted.
type swizzled struct{ rowBytes, width int }

// offset is that of a byte of a row.
func (m swizzled) offset(row, column int) int {
	within := row%atomRows*m.width + column%m.width
	return row/atomRows*atomRows*m.rowBytes + column/m.width*atomRows*m.width + (within ^ within/bankBytes*16)
}

// laneOffset is offset for a place in the first atom.
func (m swizzled) laneOffset(row, column tile.Val) tile.Val {
	within := row.Mul(m.width).Add(column)
	return within.Xor(within.Div(bankBytes).Mul(16)).Named("swizzled")
}

// step moves from a lane's place by a row and a column that share no bits with its own.
// It returns an address and an immediate, so that many steps share few addresses.
func (m swizzled) step(from tile.Val, row, column int) (tile.Val, int) {
	offset := m.offset(row, column)
	return from.Xor(offset % bankBytes), offset / bankBytes * bankBytes
}

// describe returns the operand whose first row is at an offset.
func (m swizzled) describe(at tile.Val) tile.Descriptor {
	swizzle := tile.Swizzle64
	if m.width == bankBytes {
		swizzle = tile.Swizzle128
	}
	return at.Describe(atomRows*m.width, atomRows*m.rowBytes, swizzle)
}
