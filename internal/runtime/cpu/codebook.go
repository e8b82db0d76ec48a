package cpu

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// codebook packs and expands the keys or the values of one head's page. The
// packed form is one little-endian bit string of indices, token after token,
// and then a bf16 scale for each token.
type codebook struct {
	entries    []float32
	dims, bits int
	headDim    int
	// unbiased selects the keys' rule for the scale.
	unbiased bool
	// unpack writes the entries that a bit string names.
	unpack func(dst []float32, packed []byte)
}

func newCodebook(format *kernel.Format, headDim int, unbiased bool) *codebook {
	if !format.Compressed() {
		return nil
	}
	c := &codebook{entries: format.Entries, dims: format.Dims, bits: format.IndexBits(), headDim: headDim, unbiased: unbiased}
	// Narrow indices are looked up several at a time.
	switch {
	case c.bits*4/c.dims <= 8:
		c.unpack = newTable[[4]float32](c).unpack
	case c.bits*2/c.dims <= 8:
		c.unpack = newTable[[2]float32](c).unpack
	default:
		c.unpack = newTable[[1]float32](c).unpack
	}
	return c
}

func (c *codebook) indexBytes() int { return pageTokens * c.headDim / c.dims * c.bits / 8 }

func (c *codebook) bytes() int { return c.indexBytes() + 2*pageTokens }

// expand writes a page's entries, token after token, and its scales.
func (c *codebook) expand(dst []float32, scales *[pageTokens]float32, packed []byte) {
	c.unpack(dst[:pageTokens*c.headDim], packed)
	vec.Widen(scales[:], packed[c.indexBytes():], model.BF16)
}

// encoder is the scratch space of encode.
type encoder struct {
	points  [4 * pageTokens]float32
	indices [pageTokens]int32
}

// encode packs a page whose channel d of token t is y[d·pageTokens+t].
func (c *codebook) encode(ops vec.Ops, scratch *encoder, packed []byte, y []float32) {
	var yy, yq, qq, inverseRMS [pageTokens]float64
	for i, v := range y {
		yy[i%pageTokens] += float64(v) * float64(v)
	}
	for t, squares := range yy {
		if squares != 0 {
			inverseRMS[t] = math.Sqrt(float64(c.headDim) / squares)
		}
	}
	clear(packed)
	runs := c.headDim / c.dims
	for run := range runs {
		channels := y[run*c.dims*pageTokens:][:c.dims*pageTokens]
		for i, v := range channels {
			scratch.points[i] = float32(float64(v) * inverseRMS[i%pageTokens])
		}
		ops.Nearest(&scratch.indices, scratch.points[:], c.entries, c.dims)
		for t, index := range scratch.indices {
			putBits(packed, (t*runs+run)*c.bits, uint16(index))
			for d, q := range c.entries[int(index)*c.dims:][:c.dims] {
				yq[t] += float64(channels[d*pageTokens+t]) * float64(q)
				qq[t] += float64(q) * float64(q)
			}
		}
	}
	for t := range pageTokens {
		binary.LittleEndian.PutUint16(packed[c.indexBytes()+2*t:], half.BF16(c.scale(yy[t], yq[t], qq[t])))
	}
}

func (c *codebook) scale(yy, yq, qq float64) float32 {
	switch {
	case yq == 0:
		return 0
	case c.unbiased:
		return float32(yy / yq)
	default:
		return float32(yq / qq)
	}
}

// putBits sets up to eight bits, which were zero.
func putBits(packed []byte, position int, value uint16) {
	word := packed[position/8:]
	binary.LittleEndian.PutUint16(word, binary.LittleEndian.Uint16(word)|value<<(position%8))
}
