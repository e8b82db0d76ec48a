package codec

import (
	"bytes"
	"encoding/binary"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxEntries = 256
	maxDims    = 4
)

// A block of scales, and one of offsets, for codes that store none.
var (
	ones  = bytes.Repeat([]byte{0x80, 0x3f}, vec.Block)
	zeros = make([]byte, 2*vec.Block)
)

// part is a stretch of channels. Its codes are one little-endian bit string,
// token after token. Its scales and offsets are [span][token].
type part struct {
	kernel.Stretch
	keys               bool
	tokens, bits, span int
	// Where each section starts in the page.
	codes, scales, offsets, table, end int
	// lookup serves the codebooks that are too large for registers.
	lookup func(dst []float32, packed []byte)
}

func newPart(stretch kernel.Stretch, keys bool, tokens, start int) part {
	p := part{Stretch: stretch, keys: keys, tokens: tokens, bits: stretch.IndexBits(), span: stretch.SpanChannels(stretch.Channels), codes: start}
	numbers := 2 * tokens * p.Spans(p.Channels)
	p.scales = start + p.codeBytes(tokens)
	p.offsets = p.scales + numbers
	p.table = p.scales + numbers*p.SpanNumbers()
	p.end = p.table
	switch {
	case p.Code == kernel.Table:
		p.end += 2 << p.bits
	case p.Code == kernel.Codebook && (p.Dims > 1 || len(p.Entries) > vec.Block):
		p.lookup = newLookup(p.Entries, p.bits, p.Dims)
	}
	return p
}

func (p *part) codeBytes(tokens int) int { return tokens * p.Channels / p.Dims * p.bits / 8 }

// span is the values of one token that share a scale.
type span struct {
	y []float32
	// first is its place in the part's [token][channel], and number the byte
	// offset of its scale among the scales.
	first, number int
}

func (p *part) spanCount() int { return p.tokens * p.Spans(p.Channels) }

func (p *part) spanOf(y vec.Grid, i int) span {
	token, channel := i%p.tokens, i/p.tokens*p.span
	return span{y.Row(token, min(channel+p.span, p.Channels))[channel:], token*p.Channels + channel, 2 * i}
}

func (p *part) encode(packed []byte, y vec.Grid, s *Scratch) {
	switch p.Code {
	case kernel.F16, kernel.BF16:
		for token := range p.tokens {
			putFloats(packed[p.codes+p.codeBytes(token):], p.Code, y.Row(token, p.Channels))
		}
		return
	case kernel.E4M3:
		p.encodeE4M3(packed, y, s.indices)
	case kernel.Affine:
		p.encodeAffine(packed, y, s.indices)
	case kernel.Codebook, kernel.Table:
		p.encodeEntries(packed, y, s)
	}
	putBits(packed[p.codes:p.scales], s.indices, p.bits)
}

func (p *part) expand(dst vec.Grid, packed []byte, first int, s *Scratch) {
	levels, codes := s.levels[:vec.Block*p.Channels], packed[p.codes+p.codeBytes(first):][:p.codeBytes(vec.Block)+Slack]
	switch {
	case p.Float():
		vec.Widen(levels, codes, DType(p.Code))
	case p.Code == kernel.E4M3:
		s.ops.E4M3(levels, codes)
	case p.Code == kernel.Affine:
		s.ops.Integers(levels, codes, p.bits)
	case p.lookup != nil:
		p.lookup(levels, codes)
	case p.Code == kernel.Table:
		vec.Widen(s.entries[:1<<p.bits], packed[p.table:], DType(p.tableCode()))
		s.ops.Lookup(levels, codes, p.bits, s.entries[:])
	default:
		copy(s.entries[:], p.Entries)
		s.ops.Lookup(levels, codes, p.bits, s.entries[:])
	}
	scales, offsets := ones, zeros
	for channel, number := 0, 2*first; channel < p.Channels; channel, number = channel+p.span, number+2*p.tokens {
		if p.table > p.scales {
			scales = packed[p.scales+number:]
		}
		if p.table > p.offsets {
			offsets = packed[p.offsets+number:]
		}
		s.ops.Rescale(dst.At(0, channel), vec.Grid{Data: levels[channel:], Stride: p.Channels}, min(p.span, p.Channels-channel), scales, offsets)
	}
}

func putFloats(dst []byte, code kernel.Code, values []float32) {
	for i, v := range values {
		binary.LittleEndian.PutUint16(dst[2*i:], Narrow(code, v))
	}
}

// putBits fills dst with the first indices.
func putBits(dst []byte, indices []uint8, bits int) {
	word, held, next := uint(0), 0, 0
	for i := range dst {
		for ; held < 8; held, next = held+bits, next+1 {
			word |= uint(indices[next]) << held
		}
		dst[i], word, held = byte(word), word>>8, held-8
	}
}
