package check

import (
	"encoding/binary"
	"fmt"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	warpLanes    = 32
	quadChannels = 4
)

// The two sides of a page.
const (
	keySide = iota
	valueSide
)

var sideNames = [2]string{"key", "value"}

// sideLayout reads and writes one side of a page, as kernel.Side documents it.
// A code is a 16-bit float, or the index of a codebook entry.
type sideLayout struct {
	*kernel.Side
	format    *kernel.Format
	tileBytes int
	// A code has width bits, and stands for dims channels.
	width, dims int
	places      [kernel.TileTokens][]codePlace
}

// codePlace finds a code in a tile: it starts shift bits into the word at low,
// and any rest of it is in the word at high.
type codePlace struct {
	low, high, shift int
	known            bool
}

func newSideLayout(side *kernel.Side, format *kernel.Format, tileBytes, headDim int) (*sideLayout, error) {
	s := &sideLayout{Side: side, format: format, tileBytes: tileBytes, width: 16, dims: 1}
	if s.coded() {
		s.width, s.dims = format.IndexBits(), format.Dims
	}
	if side.QuadBits*s.dims != s.width*quadChannels || len(side.Quads)*quadChannels*warpLanes != kernel.TileTokens*headDim {
		return nil, fmt.Errorf("the quads of format %s do not make up a tile", format.Name)
	}
	for token := range s.places {
		s.places[token] = make([]codePlace, headDim/s.dims)
	}
	for lane := range warpLanes {
		if !s.placeLane(lane) {
			return nil, fmt.Errorf("the quads of format %s overlap or lie outside the tile", format.Name)
		}
	}
	return s, nil
}

func (s *sideLayout) placeLane(lane int) (ok bool) {
	var words []int
	for _, run := range s.Runs {
		for w := range run.Words {
			words = append(words, run.Offset+4*(lane*run.Words+w))
		}
	}
	bit := 0
	for _, quad := range s.Quads {
		token := lane/4*s.PerGroup.Token + lane%4*s.PerThread.Token + quad.Token
		channel := lane/4*s.PerGroup.Channel + lane%4*s.PerThread.Channel + quad.Channel
		for code := channel / s.dims; code < (channel+quadChannels)/s.dims; code++ {
			last := (bit + s.width - 1) / 32
			if token >= len(s.places) || code >= len(s.places[token]) || s.places[token][code].known ||
				last >= len(words) || words[last]+4 > s.tileBytes {
				return false
			}
			s.places[token][code] = codePlace{low: words[bit/32], high: words[last], shift: bit % 32, known: true}
			bit += s.width
		}
	}
	return true
}

func (s *sideLayout) coded() bool { return s.Code == kernel.Codebook }

// packed is one vector in the form that a side stores. Only a codebook has a scale.
type packed struct {
	codes []uint16
	scale float32
}

func (s *sideLayout) blank() packed { return packed{codes: make([]uint16, len(s.places[0]))} }

// locate returns the tile that holds a token of a page, and its index there.
func (s *sideLayout) locate(page []byte, token int) (tile []byte, k int) {
	return page[token/kernel.TileTokens*s.tileBytes:], token % kernel.TileTokens
}

func (s *sideLayout) scaleOffset(k int) int { return s.Scales + 4*(k%8) + 2*(k/8) }

func (p codePlace) window(tile []byte) uint64 {
	return uint64(binary.LittleEndian.Uint32(tile[p.high:]))<<32 | uint64(binary.LittleEndian.Uint32(tile[p.low:]))
}

func (s *sideLayout) get(page []byte, token int) packed {
	tile, k := s.locate(page, token)
	v := s.blank()
	for i, p := range s.places[k] {
		v.codes[i] = uint16(p.window(tile) >> p.shift & (1<<s.width - 1))
	}
	if s.coded() {
		v.scale = half.FromBF16(binary.LittleEndian.Uint16(tile[s.scaleOffset(k):]))
	}
	return v
}

func (s *sideLayout) put(page []byte, token int, v packed) {
	tile, k := s.locate(page, token)
	for i, p := range s.places[k] {
		window := p.window(tile)&^((1<<s.width-1)<<p.shift) | uint64(v.codes[i])<<p.shift
		binary.LittleEndian.PutUint32(tile[p.high:], uint32(window>>32))
		binary.LittleEndian.PutUint32(tile[p.low:], uint32(window))
	}
	if s.coded() {
		binary.LittleEndian.PutUint16(tile[s.scaleOffset(k):], half.BF16(v.scale))
	}
}

func (s *sideLayout) entry(code uint16) []float32 {
	return s.format.Entries[int(code)*s.dims:][:s.dims]
}

// expand returns the stored vector y. An entry times a bf16 scale is exact in float32.
func (s *sideLayout) expand(v packed) []float32 {
	y := make([]float32, len(v.codes)*s.dims)
	for i, code := range v.codes {
		if !s.coded() {
			y[i] = fromHalf(s.Code, code)
			continue
		}
		for d, value := range s.entry(code) {
			y[i*s.dims+d] = value * v.scale
		}
	}
	return y
}

// pageLayout is both sides of one pool's pages.
type pageLayout struct {
	bytes int
	sides [2]*sideLayout
}

func newPageLayout(page *kernel.Page, entry *kernel.Attention, formats [2]*kernel.Format) (*pageLayout, error) {
	if page.Bytes < page.TileBytes*entry.PageTokens/kernel.TileTokens {
		return nil, fmt.Errorf("a page of %d bytes cannot hold its tiles", page.Bytes)
	}
	l := &pageLayout{bytes: page.Bytes}
	for i, side := range []*kernel.Side{&page.Keys, &page.Values} {
		var err error
		if l.sides[i], err = newSideLayout(side, formats[i], page.TileBytes, entry.HeadDim); err != nil {
			return nil, err
		}
	}
	return l, nil
}
