package vec

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
)

// Portable implements Ops for any processor.
type Portable struct{}

// Widen fills dst with the first values of src.
func Widen(dst []float32, src []byte, dtype DType) {
	switch dtype {
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case F16:
		for i := range dst {
			dst[i] = half.FromF16(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case BF16:
		for i := range dst {
			dst[i] = half.FromBF16(binary.LittleEndian.Uint16(src[2*i:]))
		}
	}
}

// Widen implements Ops.
func (Portable) Widen(dst []float32, src []byte, dtype DType) { Widen(dst, src, dtype) }

// Project implements Ops. Each stretch of weights is widened once for all rows.
func (Portable) Project(out, x Grid, rows int, w Matrix) {
	var buffer [256]float32
	for t := range rows {
		clear(out.Row(t, w.Rows))
	}
	for n := range w.Rows {
		for k := 0; k < w.Cols; k += len(buffer) {
			weights := buffer[:min(len(buffer), w.Cols-k)]
			Widen(weights, w.Data[(n*w.Cols+k)*w.DType.Size():], w.DType)
			for t := range rows {
				out.Data[t*out.Stride+n] += Dot(weights, x.Data[t*x.Stride+k:])
			}
		}
	}
}

// Dot returns the product of a and the start of b.
func Dot(a, b []float32) float32 {
	var s0, s1, s2, s3 float32
	b = b[:len(a)]
	i := 0
	for ; i < len(a)-3; i += 4 {
		s0 += a[i] * b[i]
		s1 += a[i+1] * b[i+1]
		s2 += a[i+2] * b[i+2]
		s3 += a[i+3] * b[i+3]
	}
	for ; i < len(a); i++ {
		s0 += a[i] * b[i]
	}
	return (s0 + s1) + (s2 + s3)
}

// Accumulate implements Ops.
func (Portable) Accumulate(c, a Grid, rows int, b *Panel) {
	var buffer [128]float32
	for k := range b.Depth {
		for j := 0; j < b.Width; j += len(buffer) {
			values := buffer[:min(len(buffer), b.Width-j)]
			Widen(values, b.Data[k*b.rowBytes()+j*b.DType.Size():], b.DType)
			for r := range rows {
				weight, sums := a.Data[r*a.Stride+k], c.Data[r*c.Stride+j:][:len(values)]
				for i, v := range values {
					sums[i] += weight * v
				}
			}
		}
	}
}

// Rescale implements Ops.
func (Portable) Rescale(dst, src Grid, width int, scales, offsets []byte) {
	for r := range Block {
		scale := half.FromBF16(binary.LittleEndian.Uint16(scales[2*r:]))
		offset := half.FromBF16(binary.LittleEndian.Uint16(offsets[2*r:]))
		out := dst.Row(r, width)
		for j, v := range src.Row(r, width) {
			out[j] = v*scale + offset
		}
	}
}

// Integers implements Ops.
func (Portable) Integers(dst []float32, packed []byte, bits int) {
	for i := range dst {
		dst[i] = float32(indexAt(packed, i, bits) - 1<<(bits-1))
	}
}

// Lookup implements Ops.
func (Portable) Lookup(dst []float32, packed []byte, bits int, entries []float32) {
	for i := range dst {
		dst[i] = entries[indexAt(packed, i, bits)]
	}
}

func indexAt(packed []byte, i, bits int) int {
	return int(binary.LittleEndian.Uint16(packed[i*bits>>3:])) >> (i * bits & 7) & (1<<bits - 1)
}

// E4M3 implements Ops. A code's fields, moved into an f16, are 256 times too small.
func (Portable) E4M3(dst []float32, packed []byte) {
	for i, code := range packed[:len(dst)] {
		dst[i] = 256 * half.FromF16(uint16(code&0x80)<<8|uint16(code&0x7f)<<7)
	}
}

// Transpose implements Ops.
func (Portable) Transpose(dst, src []float32, width int) {
	for r := range Block {
		for j, v := range src[r*width:][:width] {
			dst[j*Block+r] = v
		}
	}
}

// Exponentiate implements Ops.
func (Portable) Exponentiate(x []float32) (peak, sum float32) {
	peak = slices.Max(x)
	var total float64
	for i, v := range x {
		e := math.Exp(float64(v - peak))
		x[i] = float32(e)
		total += e
	}
	return peak, float32(total)
}

// SoftCap implements Ops.
func (Portable) SoftCap(x []float32, limit float32) {
	for i, v := range x {
		x[i] = limit * float32(math.Tanh(float64(v/limit)))
	}
}

// Gate implements Ops.
func (Portable) Gate(gate, up []float32) {
	for i, g := range gate {
		gate[i] = g / float32(1+math.Exp(float64(-g))) * up[i]
	}
}

// ½(1 + tanh(√(2/π)·(g + 0.044715·g³))) is the sigmoid of g·(geluLinear + geluCubic·g²).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = 0.044715 * geluLinear
)

// GateGELU implements Ops.
func (Portable) GateGELU(gate, up []float32) {
	for i, g := range gate {
		gate[i] = g / float32(1+math.Exp(float64(-g*(geluLinear+geluCubic*g*g)))) * up[i]
	}
}

// Nearest implements Ops.
func (Portable) Nearest(indices *[Block]int32, points, entries []float32, dims int) {
	for j := range indices {
		indices[j] = 0
		best := float32(math.Inf(1))
		for e := range len(entries) / dims {
			var distance float32
			for d, v := range entries[e*dims:][:dims] {
				gap := v - points[d*Block+j]
				distance += gap * gap
			}
			if distance < best {
				best, indices[j] = distance, int32(e)
			}
		}
	}
}
