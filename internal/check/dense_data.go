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
	denseGuardBytes = 4096
	// densePoison makes a NaN in every float format, and -1 as an integer.
	densePoison = 0xff
	// denseHuge can be squared and summed in f32, and is far past f16.
	denseHuge = 1e15
)

// gaussian returns rows of normal numbers that are exact in dtype.
func (c *denseCase) gaussian(rows, cols int, deviation float64, dtype model.DType) [][]float64 {
	values := make([][]float64, rows)
	for row := range values {
		values[row] = make([]float64, cols)
		for i := range cols {
			values[row][i] = denseRound(c.random.NormFloat64()*deviation, dtype)
		}
	}
	return values
}

// activations is gaussian with a huge second row and a third of zeros.
func (c *denseCase) activations(rows, cols int, dtype model.DType) [][]float64 {
	values := c.gaussian(rows, cols, 1, dtype)
	if rows >= 3 {
		values[1] = c.gaussian(1, cols, denseHuge, dtype)[0]
		clear(values[2])
	}
	return values
}

func denseRound(x float64, dtype model.DType) float64 {
	switch dtype {
	case model.F16:
		return float64(half.FromF16(half.F16(float32(x))))
	case model.BF16:
		return float64(half.FromBF16(half.BF16(float32(x))))
	default:
		return float64(float32(x))
	}
}

func denseEncode(rows [][]float64, dtype model.DType) model.Matrix {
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

// denseDecode widens f32 or bf16 values.
func denseDecode(data []byte, dtype model.DType) []float64 {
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
func (c *denseCase) alloc(size int64) (p kernel.Ptr) {
	c.do(func() (err error) {
		if p, err = c.dev.Alloc(size); err == nil {
			c.buffers = append(c.buffers, p)
		}
		return err
	})
	return p
}

func (c *denseCase) input(data []byte) kernel.Ptr {
	p := c.alloc(int64(len(data)))
	c.do(func() error { return c.dev.Write(p, data) })
	return p
}

func (c *denseCase) indices(values []int) kernel.Ptr {
	var data []byte
	for _, x := range values {
		data = binary.LittleEndian.AppendUint32(data, uint32(x))
	}
	return c.input(data)
}

// weights uploads through a buffer so small that larger matrices take several copies.
func (c *denseCase) weights(source dense.Source, bits int) dense.Matrix {
	m := source.At(c.alloc(source.At(0, bits).Bytes()), bits)
	c.do(func() error { return dense.NewUploader(c.dev, 16<<10).Matrix(m, source) })
	return m
}

// denseOutput is poisoned memory between two guards.
type denseOutput struct {
	kernel.Ptr
	size int
}

func (c *denseCase) output(size int) denseOutput {
	total := int64(size + 2*denseGuardBytes)
	p := c.alloc(total)
	c.do(func() error { return c.dev.Fill(p, total, densePoison) })
	return denseOutput{p.Add(denseGuardBytes), size}
}

// read returns an output, and fails the case if a guard was written.
func (c *denseCase) read(out denseOutput) []byte {
	data := make([]byte, out.size+2*denseGuardBytes)
	c.do(func() error { return c.dev.Read(data, out.Add(-denseGuardBytes)) })
	c.do(func() error {
		guard := bytes.Repeat([]byte{densePoison}, denseGuardBytes)
		if !bytes.HasPrefix(data, guard) || !bytes.HasSuffix(data, guard) {
			return errors.New("wrote outside its output")
		}
		return nil
	})
	return data[denseGuardBytes:][:out.size]
}
