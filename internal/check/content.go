package check

import (
	"cmp"
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// content says how vectors are drawn. They are Gaussian.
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
	x, size := make([]float32, t.entry.HeadDim), t.drawSize(kind)
	for i := range x {
		x[i] = float32(size * t.rng.NormFloat64())
	}
	switch {
	case t.rise != 0 && kind == queryKind:
		x[0] = risingQuery
	case t.rise != 0 && kind == keyKind:
		x[0] = float32(t.rise * float64(t.phase(position)) / (risingQuery * float64(t.shape.ScoreScale) * math.Log2E))
	}
	return x
}

// drawStored returns a vector of a sequence's history. Random codes are as good
// as encoded ones, and far quicker, unless scores have to rise.
func (t *trial) drawStored(s *sideLayout, side, position int) packed {
	if t.rise != 0 && side == keySide {
		return t.risingKey(s, position)
	}
	v, size := s.blank(), t.drawSize(side+1)/t.transforms[side].stretch()
	for i := range v.codes {
		if s.coded() {
			v.codes[i] = uint16(t.rng.Uint32() >> (32 - s.width))
		} else {
			v.codes[i] = toHalf(s.Code, size*t.rng.NormFloat64())
		}
	}
	v.scale = fromHalf(kernel.F16, toHalf(kernel.F16, size*(0.5+t.rng.Float64()/2)))
	return v
}

type phaseKey struct {
	layout *sideLayout
	phase  int
}

// risingKey encodes a key once for each phase.
func (t *trial) risingKey(s *sideLayout, position int) packed {
	key := phaseKey{s, t.phase(position)}
	if _, made := t.risingKeys[key]; !made {
		t.risingKeys[key] = s.pack(keySide, t.transforms[keySide].stored(multiple(1, t.draw(keyKind, position))))
	}
	return t.risingKeys[key]
}

// pack returns the stored vector y in the side's form.
func (s *sideLayout) pack(side int, y []float64) packed {
	v, rounded := packed{codes: make([]uint16, len(y))}, make([]float32, len(y))
	for i := range y {
		v.codes[i] = toHalf(s.format.ExactCode(), y[i])
		rounded[i] = fromHalf(s.format.ExactCode(), v.codes[i])
	}
	if s.coded() {
		return s.encode(side, rounded)
	}
	return v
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
