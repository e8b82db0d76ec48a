package check

import (
	"math"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// This file is kernel.Code's definitions, written out.

const maxE4M3 = 448

// e4m3Levels is by code: a sign, four bits of exponent with bias 7, and three of fraction.
var e4m3Levels = func() (levels [256]float32) {
	for code := range 127 {
		exponent, fraction := code>>3, float64(code&7)/8
		if exponent > 0 {
			fraction++
		}
		levels[code] = float32(math.Ldexp(fraction, max(exponent, 1)-7))
		levels[128+code] = -levels[code]
	}
	levels[127], levels[255] = float32(math.NaN()), float32(math.NaN())
	return levels
}()

func nearestE4M3(x float64) uint16 {
	size := float32(min(math.Abs(x), maxE4M3))
	code, _ := slices.BinarySearch(e4m3Levels[:126], size)
	if code > 0 && size-e4m3Levels[code-1] < e4m3Levels[code]-size {
		code--
	}
	if x < 0 {
		code += 128
	}
	return uint16(code)
}

// middle is the h of an Affine code.
func (p *partLayout) middle() float64 { return float64(int(1) << (p.IndexBits() - 1)) }

func (p *partLayout) looksUp() bool { return p.Code == kernel.Codebook || p.Code == kernel.Table }

// levels fills dst with what the codes stand for before scale and offset.
func (p *partLayout) levels(dst []float32, codes []uint16, entries []float32) {
	switch p.Code {
	case kernel.F16, kernel.BF16:
		for i, code := range codes {
			dst[i] = fromHalf(p.Code, code)
		}
	case kernel.E4M3:
		for i, code := range codes {
			dst[i] = e4m3Levels[code]
		}
	case kernel.Affine:
		h := float32(p.middle())
		for i, code := range codes {
			dst[i] = float32(code) - h
		}
	case kernel.Codebook, kernel.Table:
		for i, code := range codes {
			copy(dst[i*p.Dims:], entries[int(code)*p.Dims:][:p.Dims])
		}
	}
}

// span returns the channels of y that lie in its ith span.
func (p *partLayout) span(y []float32, i int) []float32 {
	width := p.SpanChannels(p.Channels)
	return y[i*width : min((i+1)*width, p.Channels)]
}

func (p *partLayout) spanCodes(v stretch, i int) []uint16 {
	width := p.SpanChannels(p.Channels) / p.Dims
	return v.codes[i*width : min((i+1)*width, len(v.codes))]
}

// expand fills dst with scale·level + offset, rounded once to float32.
func (p *partLayout) expand(dst []float32, v stretch, entries []float32) {
	p.levels(dst, v.codes, entries)
	for i, numbers := range v.spans {
		span := p.span(dst, i)
		for c, level := range span {
			span[c] = float32(float64(numbers[0])*float64(level) + float64(numbers[1]))
		}
	}
}

// offsetLength bounds the length of the vector that has each channel's offset.
func (p *partLayout) offsetLength(v stretch) float64 {
	var squares float64
	for _, numbers := range v.spans {
		squares += float64(numbers[1]) * float64(numbers[1])
	}
	return math.Sqrt(squares * float64(p.SpanChannels(p.Channels)))
}

func peak(y []float32) float64 { return float64(max(slices.Max(y), -slices.Min(y))) }

func rms[T float32 | float64](y []T) float64 { return magnitude(y) / math.Sqrt(float64(len(y))) }

// offsetFor returns an Affine span's offset before it is rounded.
func (p *partLayout) offsetFor(y []float32) float64 {
	low, high, h := float64(slices.Min(y)), float64(slices.Max(y)), p.middle()
	return low + h*(high-low)/(2*h-1)
}

// rangeScale returns an Affine or E4M3 span's scale before it is rounded up.
func (p *partLayout) rangeScale(y []float32, offset float64) float64 {
	if p.Code == kernel.E4M3 {
		return peak(y) / maxE4M3
	}
	h := p.middle()
	return max((offset-float64(slices.Min(y)))/h, (float64(slices.Max(y))-offset)/(h-1))
}

// fittedScale returns the scale of a span with the chosen entries, before it is rounded.
func (p *partLayout) fittedScale(y, chosen []float32) float64 {
	numerator, divisor := inner(y, chosen), inner(chosen, chosen)
	if p.side == keySide {
		numerator, divisor = inner(y, y), numerator
	}
	if divisor <= 0 {
		return 0
	}
	return numerator / divisor
}

// nearestLevel returns the code of the level nearest to x, for a code without entries.
func (p *partLayout) nearestLevel(x float64) uint16 {
	switch {
	case p.Float():
		return toHalf(p.Code, x)
	case p.Code == kernel.E4M3:
		return nearestE4M3(x)
	}
	return uint16(max(0, min(math.Round(x)+p.middle(), 2*p.middle()-1)))
}

// nearestLevels fills codes for a span with that scale and offset.
func (p *partLayout) nearestLevels(codes []uint16, y []float32, numbers [2]float32) {
	for c, value := range y {
		x := 0.0
		if numbers[0] != 0 {
			x = (float64(value) - float64(numbers[1])) / float64(numbers[0])
		}
		codes[c] = p.nearestLevel(x)
	}
}

// searched returns what is looked for among the entries: y/rms(y), or y if there
// is no scale. The factor is that between the two.
func (p *partLayout) searched(y []float32) (x []float64, factor float64) {
	if size := rms(y); p.Scale == kernel.NoScale {
		factor = 1
	} else if size > 0 {
		factor = 1 / size
	}
	return multiple(factor, y), factor
}

func squaredDistance(run []float64, entries []float32, code int) (squares float64) {
	for d, value := range entries[code*len(run):][:len(run)] {
		squares += (run[d] - float64(value)) * (run[d] - float64(value))
	}
	return squares
}

func nearestEntry(run []float64, entries []float32) (best int, least float64) {
	least = math.Inf(1)
	for code := range len(entries) / len(run) {
		if d := squaredDistance(run, entries, code); d < least {
			best, least = code, d
		}
	}
	return best, least
}

// encode is the reference encoder of one token.
func (p *partLayout) encode(y, entries []float32) stretch {
	v := p.blank()
	for i := range v.spans {
		if p.looksUp() {
			p.encodeByEntries(p.spanCodes(v, i), &v.spans[i], p.span(y, i), entries)
		} else {
			p.encodeByLevels(p.spanCodes(v, i), &v.spans[i], p.span(y, i))
		}
	}
	return v
}

func (p *partLayout) encodeByLevels(codes []uint16, numbers *[2]float32, y []float32) {
	if p.Code == kernel.Affine {
		numbers[1] = float32(nearestBF16(p.offsetFor(y)))
	}
	if p.Scale != kernel.NoScale {
		numbers[0] = float32(upToBF16(p.rangeScale(y, float64(numbers[1]))))
	}
	p.nearestLevels(codes, y, *numbers)
}

func (p *partLayout) encodeByEntries(codes []uint16, numbers *[2]float32, y, entries []float32) {
	x, _ := p.searched(y)
	for i := range codes {
		best, _ := nearestEntry(x[i*p.Dims:][:p.Dims], entries)
		codes[i] = uint16(best)
	}
	if p.Scale != kernel.NoScale {
		chosen := make([]float32, len(y))
		p.levels(chosen, codes, entries)
		numbers[0] = float32(nearestBF16(p.fittedScale(y, chosen)))
	}
}

// encode is the reference encoder of one side of a page.
func (s *sideLayout) encode(page []byte, vectors [][]float32) {
	if len(s.basis) > 0 {
		rows := greedyBasis(vectors, s.format.Rank)
		s.putBasis(page, rows)
		vectors = coefficients(vectors, rows)
	}
	for _, p := range s.parts {
		entries := p.Entries
		if p.Code == kernel.Table {
			x, _ := p.tableNumbers(vectors, nil)
			entries = p.fitTable(x, 0)
			p.putTable(page, entries)
		}
		for token, y := range vectors {
			tile, k := s.locate(page, token)
			p.put(tile, k, p.encode(y[p.First:][:p.Channels], entries))
		}
	}
}
