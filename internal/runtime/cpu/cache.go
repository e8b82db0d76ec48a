package cpu

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/edsrzf/mmap-go"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const pageTokens = vec.Block

// cache is the two pools. A page holds every layer and KV head in turn, so the
// memory that is touched grows with the pages in use. Each head has its keys,
// then its values.
type cache struct {
	keys, values side
	exact, cold  arena
	geometry     pages.Geometry
}

// side is how the keys, or the values, are stored.
type side struct {
	headDim int
	dtype   model.DType
	// byChannel lays 16-bit pages out channel after channel, which lets one
	// register hold the scores of many tokens.
	byChannel bool
	rotation  *rotation
	// codebook is nil if cold pages hold a copy of the exact ones.
	codebook *codebook
	// The offsets are within one head's part of a page.
	exactOffset, coldOffset int
}

// arena is one pool.
type arena struct {
	data mmap.MMap
	// pages have slots heads, over all layers, of headBytes each.
	pages, slots, headBytes int
}

func newCache(shape *model.Shape, keys, values *kernel.Format) cache {
	c := cache{keys: newSide(keys, shape.HeadDim, true), values: newSide(values, shape.HeadDim, false)}
	c.values.exactOffset, c.values.coldOffset = c.keys.exactBytes(), c.keys.coldBytes()
	slots := shape.Layers * shape.KVHeads
	c.exact = arena{slots: slots, headBytes: c.keys.exactBytes() + c.values.exactBytes()}
	if keys.Compressed() || values.Compressed() {
		c.cold = arena{slots: slots, headBytes: c.keys.coldBytes() + c.values.coldBytes()}
	}
	return c
}

func newSide(format *kernel.Format, headDim int, isKeys bool) side {
	s := side{
		headDim: headDim, dtype: model.F16, byChannel: isKeys,
		rotation: newRotation(format, headDim), codebook: newCodebook(format, headDim, isKeys),
	}
	if format.ExactCode() == kernel.BF16 {
		s.dtype = model.BF16
	}
	return s
}

func (s *side) exactBytes() int { return 2 * pageTokens * s.headDim }

func (s *side) coldBytes() int {
	if s.codebook == nil {
		return s.exactBytes()
	}
	return s.codebook.bytes()
}

func (c *cache) exactPage(s *side, page int32, slot int) []byte {
	return c.exact.head(page, slot)[s.exactOffset:][:s.exactBytes()]
}

func (c *cache) coldPage(s *side, page int32, slot int) []byte {
	return c.cold.head(page, slot)[s.coldOffset:][:s.coldBytes()]
}

// store rotates x in place, and writes it as one token of an exact page.
func (s *side) store(page []byte, token int, x, scratch []float32) {
	const maxBF16 = 0x1.fep127
	s.rotation.forward(x, scratch, 1/float32(s.headDim))
	first, step := token*s.headDim, 1
	if s.byChannel {
		first, step = token, pageTokens
	}
	for d, v := range x {
		var bits uint16
		if s.dtype == model.F16 {
			bits = half.F16(saturate(v, half.MaxF16))
		} else {
			bits = half.BF16(saturate(v, maxBF16))
		}
		binary.LittleEndian.PutUint16(page[2*(first+d*step):], bits)
	}
}

// saturate keeps NaN, so that a broken model is reported and not hidden.
func saturate(v, limit float32) float32 {
	switch {
	case v > limit:
		return limit
	case v < -limit:
		return -limit
	default:
		return v
	}
}

func (c *cache) release() error { return errors.Join(c.exact.release(), c.cold.release()) }

func (a *arena) pageBytes() int { return a.slots * a.headBytes }

func (a *arena) head(page int32, slot int) []byte {
	return a.data[(int(page)*a.slots+slot)*a.headBytes:]
}

// reserve maps anonymous memory, which the system backs as it is touched.
func (a *arena) reserve(count int) error {
	if count == 0 {
		return nil
	}
	if count < 0 || count > math.MaxInt32 || count > (math.MaxInt-vec.Slack)/a.pageBytes() {
		return fmt.Errorf("cannot reserve %d pages for the KV cache", count)
	}
	size := count*a.pageBytes() + vec.Slack
	data, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0)
	if err != nil {
		return fmt.Errorf("cannot reserve %d bytes for the KV cache: %w", size, err)
	}
	a.data, a.pages = data, count
	return nil
}

func (a *arena) release() error {
	if a.data == nil {
		return nil
	}
	a.pages = 0
	return a.data.Unmap()
}
