package vec

// A view is a matrix that lies scattered in the data of a larger one, so that nothing is copied
// until it is needed. Only Band, Columns and Compact can read one.

// IsView reports whether a matrix needs Compact before its data is read.
func (m Matrix) IsView() bool { return m.pitch != 0 }

// Transposed returns the view in which rows are columns, of a matrix of floats that is not one itself.
func (m Matrix) Transposed() Matrix {
	m.Rows, m.Cols, m.pitch, m.transposed = m.Cols, m.Rows, MatrixBytes(1, m.Cols, m.DType), true
	return m
}

// Columns returns a view of count columns from first on, with their scales. The matrix must not be
// packed, and in a stored one, first is a multiple of Group.
func (m Matrix) Columns(first, count int) Matrix {
	if !m.IsView() {
		m.pitch = MatrixBytes(1, m.Cols, m.DType)
	}
	if m.Cols, m.Data = count, m.Data[m.offset(0, first):]; m.Scales != nil {
		m.FirstCol += first
	}
	return m
}

// offset is where a view has an element.
func (m Matrix) offset(row, col int) int {
	if m.transposed {
		row, col = col, row
	}
	return row*m.pitch + MatrixBytes(1, col, m.DType)
}

// Compact returns a row-major copy of a view, and any other matrix as it is.
func (m Matrix) Compact() Matrix {
	if !m.IsView() {
		return m
	}
	size := MatrixBytes(1, m.Cols, m.DType)
	data := make([]byte, m.Rows*size)
	if m.transposed {
		m.transposeTo(data)
	} else {
		for row := range m.Rows {
			copy(data[row*size:][:size], m.Data[row*m.pitch:])
		}
	}
	m.Data, m.pitch, m.transposed = data, 0, false
	return m
}

func (m Matrix) transposeTo(to []byte) {
	const band = 32 // columns whose lines stay in the cache
	width := m.DType.Size()
	for first := 0; first < m.Cols; first += band {
		for row := range m.Rows {
			for col := first; col < min(first+band, m.Cols); col++ {
				for half := 0; half < width; half += 2 {
					*(*[2]byte)(to[(row*m.Cols+col)*width+half:]) = [2]byte(m.Data[col*m.pitch+row*width+half:])
				}
			}
		}
	}
}
