package check

import (
	"fmt"

	"github.com/kerf/kerf/runtime/kernel"
)

const (
	warpLanes    = 32
	groupLanes   = 4
	laneGroups   = warpLanes / groupLanes
	quadChannels = 4
	halfBits     = 16
)

// field finds a number of up to 16 bits: it starts shift bits into the byte at
// low, and any rest of it is in the byte at high.
type field struct {
	low, high    int32
	shift, width uint8
}

func (f field) window(data []byte) uint16 { return uint16(data[f.high])<<8 | uint16(data[f.low]) }

func (f field) get(data []byte) uint16 { return f.window(data) >> f.shift & (1<<f.width - 1) }

func (f field) put(data []byte, value uint16) {
	window := f.window(data)&^((1<<f.width-1)<<f.shift) | value<<f.shift
	data[f.high] = byte(window >> 8)
	data[f.low] = byte(window)
}

// bitString has the address of each byte of a string.
type bitString []int32

// cut returns the string of one lane, or one group, if it lies below limit.
func cut(runs []kernel.Run, holder, limit int) (s bitString) {
	for _, run := range runs {
		for i := range run.Bits / 8 {
			address := run.Offset + holder*run.Bits/8 + i
			if address < 0 || address >= limit {
				return nil
			}
			s = append(s, int32(address))
		}
	}
	return s
}

// field returns the place of the nth number of a string of numbers of that width.
func (s bitString) field(n, width int) (f field, ok bool) {
	first, last := n*width/8, (n*width+width-1)/8
	if last >= len(s) {
		return f, false
	}
	return field{low: s[first], high: s[last], shift: uint8(n * width % 8), width: uint8(width)}, true
}

// partLayout reads and writes a stretch of channels, as kernel.Part documents it.
type partLayout struct {
	kernel.Stretch
	side  int
	table int
	// codes and numbers are by token. The numbers are each span's scale, then its offset.
	codes, numbers [kernel.TileTokens][]field
}

// newPartLayout refuses a part that reaches past limit bytes.
func newPartLayout(part *kernel.Part, stretch kernel.Stretch, side, limit int) (*partLayout, error) {
	p := &partLayout{Stretch: stretch, side: side, table: part.Table}
	if part.QuadBits*p.Dims != p.IndexBits()*quadChannels || len(part.Quads)*quadChannels*warpLanes != kernel.TileTokens*p.Channels {
		return nil, fmt.Errorf("the quads of %s channel %d on do not make up a tile", sideNames[side], p.First)
	}
	for token := range p.codes {
		p.codes[token] = make([]field, p.Channels/p.Dims)
	}
	for lane := range warpLanes {
		if !p.placeCodes(part, lane, cut(part.Runs, lane, limit)) {
			return nil, fmt.Errorf("the quads of %s channel %d on overlap or lie outside the tile", sideNames[side], p.First)
		}
	}
	for token := range p.numbers {
		if !p.placeNumbers(token, cut(part.Scales, token%laneGroups, limit)) {
			return nil, fmt.Errorf("the scales of %s channel %d on lie outside the tile", sideNames[side], p.First)
		}
	}
	return p, nil
}

func (p *partLayout) placeCodes(part *kernel.Part, lane int, s bitString) (ok bool) {
	quadCodes := quadChannels / p.Dims
	for i, quad := range part.Quads {
		g, t := lane/groupLanes, lane%groupLanes
		if i >= len(part.Quads)-part.Folded {
			g, quad.Token = g%4, quad.Token+8*(g/4)
		}
		token := g*part.PerGroup.Token + t*part.PerThread.Token + quad.Token
		channel := g*part.PerGroup.Channel + t*part.PerThread.Channel + quad.Channel
		if min(token, channel) < 0 || token >= kernel.TileTokens || channel+quadChannels > p.Channels {
			return false
		}
		for k := range quadCodes {
			place := &p.codes[token][channel/p.Dims+k]
			taken := place.width != 0
			if *place, ok = s.field(i*quadCodes+k, p.IndexBits()); taken || !ok {
				return false
			}
		}
	}
	return true
}

func (p *partLayout) placeNumbers(token int, s bitString) bool {
	for n := range p.Spans(p.Channels) * p.SpanNumbers() {
		place, ok := s.field(2*n+token/laneGroups, halfBits)
		if !ok {
			return false
		}
		p.numbers[token] = append(p.numbers[token], place)
	}
	return true
}
