package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/runtime/kernel"
)

// content says how vectors are drawn. They start out Gaussian.
type content struct {
	// sizes lists the standard deviations from which each query, key and value
	// picks one; nil stands for 1.
	sizes [3][]float64
	// rise, if set, is by how much a score exceeds that of the position before,
	// in units of log 2. Channel 0 brings that about, and RoPE leaves it alone.
	rise float64
	// period, if set, is after how many positions the rise starts again. Then
	// every part of a context counts, however it is split.
	period int
	// reshape, if set, changes each key and value that is appended.
	reshape func(x []float32)
}

// skew makes a vector log-normal, which no table for a Gaussian fits.
func skew(x []float32) {
	for i := range x {
		x[i] = float32(math.Exp(float64(x[i])))
	}
}

// flatten leaves a span no range and a page rank one. The vectors are all positive,
// so that no output is a small difference of them.
func flatten(x []float32) {
	for i := range x {
		x[i] = max(x[0], -x[0])
	}
}

// The kinds of vector. A side's kind is one more than the side.
const (
	queryKind = iota
	keyKind
	valueKind
)

// risingQuery is channel 0 of the queries when scores rise.
const risingQuery = 8

func (c *content) phase(position int) int { return position % cmp.Or(c.period, math.MaxInt) }

func (t *trial) drawSize(kind int) float64 {
	if sizes := t.sizes[kind]; sizes != nil {
		return sizes[t.rng.IntN(len(sizes))]
	}
	return 1
}

// draw returns a vector as the projections would give it.
func (t *trial) draw(kind, position int) []float32 {
	x := t.gaussians(t.entry.HeadDim, t.drawSize(kind))
	switch {
	case t.reshape != nil && kind != queryKind:
		t.reshape(x)
	case t.rise != 0 && kind == queryKind:
		x[0] = risingQuery
	case t.rise != 0 && kind == keyKind:
		x[0] = float32(t.rise * float64(t.phase(position)) / (risingQuery * float64(t.shape.ScoreScale) * math.Log2E))
	}
	return x
}

// drawPage gives a page of a sequence's history its tokens from position start.
// Random codes are as good as encoded ones, and far quicker, unless scores have to rise.
func (t *trial) drawPage(p *page, keyMap *kvplan.KeyMap, start, tokens int) {
	if t.rise != 0 {
		t.encodeRisingKeys(p, keyMap, start, tokens)
	} else {
		t.drawSide(p, keySide, tokens)
	}
	t.drawSide(p, valueSide, tokens)
}

// storedSize draws the standard deviation of a stored vector's numbers, within the range of f16.
func (t *trial) storedSize(s *sideLayout) float64 {
	size := t.drawSize(s.side+1) / t.transforms[s.side].stretch() / math.Sqrt(float64(max(len(s.basis)*kernel.TileTokens, 1)))
	if s.format.ExactCode() == kernel.BF16 {
		return size
	}
	return float64(fromHalf(kernel.F16, toHalf(kernel.F16, size)))
}

func (t *trial) gaussians(count int, size float64) []float32 {
	x := make([]float32, count)
	for i := range x {
		x[i] = float32(size * t.rng.NormFloat64())
	}
	return x
}

func (t *trial) drawSide(p *page, side, tokens int) {
	s := p.layout.sides[side]
	rows := make([][]float32, len(s.basis)*kernel.TileTokens)
	for i := range rows {
		rows[i] = t.gaussians(s.headDim, 1)
	}
	s.putBasis(p.data, rows)
	for _, part := range s.parts {
		if part.Code == kernel.Table {
			part.putTable(p.data, t.drawTable(s, part))
		}
	}
	for token := range tokens {
		size := t.storedSize(s)
		for _, part := range s.parts {
			p.put(part, token, t.drawStretch(part, size, s.format.ExactCode()))
		}
	}
}

// drawTable returns entries about a mean of zero, which keeps the tokens independent.
func (t *trial) drawTable(s *sideLayout, part *partLayout) []float32 {
	size := 1.0
	if part.Scale == kernel.NoScale {
		size = t.storedSize(s)
	}
	table := t.gaussians(len(part.Entries), 0.1)
	for i := range table {
		table[i] = float32(saturateF16(size * float64(table[i]+part.Entries[i])))
	}
	return table
}

func (t *trial) drawStretch(p *partLayout, size float64, exact kernel.Code) stretch {
	if p.Scale == kernel.NoScale && !p.looksUp() {
		return p.encode(rounded(exact, t.gaussians(p.Channels, size)), nil)
	}
	v, levelSize := p.blank(), 1.0
	for i := range v.codes {
		v.codes[i] = uint16(t.rng.Uint32() >> (32 - p.IndexBits()))
		if p.Code == kernel.E4M3 && math.IsNaN(float64(e4m3Levels[v.codes[i]])) {
			v.codes[i]--
		}
	}
	switch p.Code { //nolint:exhaustive // The levels of the other codes have rms 1.
	case kernel.E4M3:
		levelSize = maxE4M3 / 4
	case kernel.Affine:
		levelSize = p.middle() / 2
	}
	for i := range v.spans {
		v.spans[i] = [2]float32{float32(size * (0.5 + t.rng.Float64()/2) / levelSize), float32(size * t.rng.NormFloat64() / 2)}
	}
	return v
}

type phaseKey struct {
	layout *pageLayout
	keyMap *kvplan.KeyMap
	// phase is that of the first of so many tokens.
	phase, tokens int
}

// encodeRisingKeys makes each key and each page once for a phase.
func (t *trial) encodeRisingKeys(p *page, keyMap *kvplan.KeyMap, start, tokens int) {
	key := phaseKey{p.layout, keyMap, t.phase(start), tokens}
	if t.risingPages[key] == nil {
		vectors := make([][]float32, tokens)
		for i := range vectors {
			vectors[i] = t.risingKey(keyMap, start+i)
		}
		t.risingPages[key] = slices.Clone(p.data)
		p.layout.sides[keySide].encode(t.risingPages[key], vectors)
	}
	copy(p.data, t.risingPages[key])
}

func (t *trial) risingKey(keyMap *kvplan.KeyMap, position int) []float32 {
	key := phaseKey{keyMap: keyMap, phase: t.phase(position)}
	if t.risingKeys[key] == nil {
		y := t.transforms[keySide].stored(mappedKey(keyMap, multiple(1, t.draw(keyKind, position))))
		t.risingKeys[key] = rounded(t.formats[keySide].ExactCode(), y)
	}
	return t.risingKeys[key]
}

func (s *scenario) frequencies(headDim int) []float32 {
	all := make([]float32, headDim/2)
	for i := range all {
		all[i] = float32(s.ropeSpeed * math.Pow(10000, -float64(i)/float64(len(all))))
	}
	if s.rise != 0 {
		all[0] = 0
	}
	return all
}
