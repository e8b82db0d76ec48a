package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	guardBytes = 4096
	// hugeValue can be squared and summed in f32, and is far past f16.
	hugeValue = 1e15
	normEps   = 1e-5
)

// gaussian returns rows of normal numbers that are exact in dtype.
func (c *testCase) gaussian(rows, cols int, deviation float64, dtype model.DType) [][]float64 {
	values := make([][]float64, rows)
	for row := range values {
		values[row] = make([]float64, cols)
		for i := range cols {
			values[row][i] = roundTo(c.random.NormFloat64()*deviation, dtype)
		}
	}
	return values
}

// activations is gaussian with a huge second row and a third of zeros.
func (c *testCase) activations(rows, cols int, dtype model.DType) [][]float64 {
	values := c.gaussian(rows, cols, 1, dtype)
	if rows >= 3 {
		values[1] = c.gaussian(1, cols, hugeValue, dtype)[0]
		clear(values[2])
	}
	return values
}

func roundTo(x float64, dtype model.DType) float64 {
	switch dtype {
	case model.F16:
		return float64(half.FromF16(half.F16(float32(x))))
	case model.BF16:
		return float64(half.FromBF16(half.BF16(float32(x))))
	default:
		return float64(float32(x))
	}
}

func encodeFloats(rows [][]float64, dtype model.DType) model.Matrix {
	m := model.Matrix{Rows: len(rows), Cols: len(rows[0]), DType: dtype}
	for _, x := range slices.Concat(rows...) {
		switch dtype {
		case model.F16:
			m.Data = binary.LittleEndian.AppendUint16(m.Data, half.F16(float32(x)))
		case model.BF16:
			m.Data = binary.LittleEndian.AppendUint16(m.Data, half.BF16(float32(x)))
		default:
			m.Data = binary.LittleEndian.AppendUint32(m.Data, math.Float32bits(float32(x)))
		}
	}
	return m
}

// decodeFloats widens f32 or bf16 values.
func decodeFloats(data []byte, dtype model.DType) []float64 {
	var values []float64
	for element := range slices.Chunk(data, dtype.Size()) {
		if dtype == model.BF16 {
			values = append(values, float64(half.FromBF16(binary.LittleEndian.Uint16(element))))
		} else {
			values = append(values, float64(math.Float32frombits(binary.LittleEndian.Uint32(element))))
		}
	}
	return values
}

// alloc returns exactly so many bytes, so that a simulator or sanitizer sees a read past them.
func (c *testCase) alloc(size int64) (p kernel.Ptr) {
	c.do(func() (err error) {
		if p, err = c.dev.Alloc(size); err == nil {
			c.buffers = append(c.buffers, p)
		}
		return err
	})
	return p
}

func (c *testCase) input(data []byte) kernel.Ptr {
	p := c.alloc(int64(len(data)))
	c.do(func() error { return c.dev.Write(p, data) })
	return p
}

func (c *testCase) floats(rows [][]float64, dtype model.DType) kernel.Ptr {
	return c.input(encodeFloats(rows, dtype).Data)
}

func (c *testCase) indices(values []int) kernel.Ptr {
	var data []byte
	for _, x := range values {
		data = binary.LittleEndian.AppendUint32(data, uint32(x))
	}
	return c.input(data)
}

// weights uploads through a buffer so small that larger matrices take several copies.
func (c *testCase) weights(source dense.Source, bits int) dense.Matrix {
	m := source.At(c.alloc(source.At(0, bits).Bytes()), bits)
	c.do(func() error { return dense.NewUploader(c.dev, 16<<10).Matrix(m, source) })
	return m
}

// guarded is poisoned memory between two guards.
type guarded struct {
	kernel.Ptr
	size int
}

func (c *testCase) output(size int) guarded {
	total := int64(size + 2*guardBytes)
	p := c.alloc(total)
	c.do(func() error { return c.dev.Fill(p, total, poison) })
	return guarded{p.Add(guardBytes), size}
}

// read returns an output, and fails the case if a guard was written.
func (c *testCase) read(out guarded) []byte {
	data := make([]byte, out.size+2*guardBytes)
	c.do(func() error { return c.dev.Read(data, out.Add(-guardBytes)) })
	c.do(func() error {
		guard := bytes.Repeat([]byte{poison}, guardBytes)
		if !bytes.HasPrefix(data, guard) || !bytes.HasSuffix(data, guard) {
			return errors.New("wrote outside its output")
		}
		return nil
	})
	return data[guardBytes:][:out.size]
}

func (c *testCase) readFloats(out guarded, dtype model.DType) []float64 {
	return decodeFloats(c.read(out), dtype)
}

// start gives an output the f32 values that a kernel finds there.
func (c *testCase) start(out guarded, rows [][]float64) {
	c.do(func() error { return c.dev.Write(out.Ptr, encodeFloats(rows, model.F32).Data) })
}
