package factor

import (
	"encoding/binary"
	"runtime"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// bandRows of a product's right side stay in a core's cache while the left side passes over them.
const bandRows = 32

var ops = vec.Native()

// matrix is row-major, with no gaps between its rows.
type matrix struct {
	rows, cols int
	data       []float32
}

func newMatrix(rows, cols int) matrix { return matrix{rows, cols, make([]float32, rows*cols)} }

func (m matrix) row(i int) []float32 { return m.data[i*m.cols:][:m.cols] }

// band returns up to count rows from first on.
func (m matrix) band(first, count int) matrix {
	count = min(count, m.rows-first)
	return matrix{count, m.cols, m.data[first*m.cols:][:count*m.cols]}
}

// inRows returns the same values, cut into so many rows.
func (m matrix) inRows(rows int) matrix { return matrix{rows, len(m.data) / rows, m.data} }

func (m matrix) general() blas32.General {
	return blas32.General{Rows: m.rows, Cols: m.cols, Stride: m.cols, Data: m.data}
}

func (m matrix) transposed() matrix { return transpose(m.general()) }

func transpose(m blas32.General) matrix {
	t := newMatrix(m.Cols, m.Rows)
	inBands(m.Cols, func(first, count int) {
		for i := range m.Rows {
			for j, v := range m.Data[i*m.Stride+first:][:count] {
				t.data[(first+j)*t.cols+i] = v
			}
		}
	})
	return t
}

// inBands shares rows among the cores.
func inBands(rows int, work func(first, count int)) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for first := 0; first < rows; first += bandRows {
		group.Go(func() error {
			work(first, min(bandRows, rows-first))
			return nil
		})
	}
	_ = group.Wait() // no task fails
}

// dots returns a·bᵀ. With long rows it is many times as fast as product.
func dots(a, b matrix) matrix {
	out := newMatrix(a.rows, b.rows)
	inBands(b.rows, func(first, count int) {
		project(vec.Grid{Data: out.data[first:], Stride: out.cols}, a, b.band(first, count))
	})
	return out
}

// project sets out to a·bᵀ, on one core.
func project(out vec.Grid, a, b matrix) {
	weights := vec.Matrix{Rows: b.rows, Cols: b.cols, DType: vec.F32, Data: vec.Bytes(b.data)}
	ops.Project(out, vec.Grid{Data: a.data, Stride: a.cols}, a.rows, weights)
}

// product returns a·b.
func product(a, b matrix) matrix {
	out := newMatrix(a.rows, b.cols)
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, a.general(), b.general(), 0, out.general())
	return out
}

func vector(values []float32) blas32.Vector {
	return blas32.Vector{N: len(values), Inc: 1, Data: values}
}

func widen(m model.Matrix) matrix {
	wide := newMatrix(m.Rows, m.Cols)
	ops.Widen(wide.data, m.Data, m.DType)
	return wide
}

func (m matrix) bf16() model.Matrix {
	data := make([]byte, 0, model.BF16.Size()*len(m.data))
	for _, v := range m.data {
		data = binary.LittleEndian.AppendUint16(data, half.BF16(v))
	}
	return model.Matrix{Rows: m.rows, Cols: m.cols, DType: model.BF16, Data: data}
}
