package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// dress gives every layer head norms, and a RoPE that is partial, scaled and has three axes.
func (t *trial) dress() {
	blocks := make([]model.Block, t.layers)
	for i := range blocks {
		b := t.shape.Block(i)
		b.RopeFrequencies, b.RopeScale = b.RopeFrequencies[:12], 1.25
		b.RopeAxes = []uint8{0, 1, 2, 0, 1, 2, 2, 0, 0, 1, 0, 0}
		blocks[i] = b
	}
	t.shape.Blocks = blocks
}

func (s *scenario) ropePlace(position int) [3]int32 {
	p := int32(position)
	if s.dressed {
		return [3]int32{p + 5, p / 3, 2 * p}
	}
	return [3]int32{p, p, p}
}

func (t *trial) giveRopePlaces(step *batch.Step) {
	for i := range step.Chunks {
		c := &step.Chunks[i]
		for j := 0; t.dressed && j < len(c.Tokens); j++ {
			c.Given = append(c.Given, batch.Given{Place: t.ropePlace(c.Start + j)})
		}
	}
}

// headGains returns those of the queries and then those of the keys.
func (t *trial) headGains() (gains []float64) {
	for i := range 2 * t.shape.HeadDim {
		gains = append(gains, 1+float64(i%7-3)/8+float64(i/t.shape.HeadDim)/4)
	}
	return gains
}

// call returns a layer's launch, and uploads its gains.
func (t *trial) call(layer int) (call attend.Call, err error) {
	call = attend.Call{Layer: layer, QKV: t.qkv, Out: t.out}
	if !t.dressed {
		return call, nil
	}
	call.QueryGains, call.KeyGains, call.NormValues, call.Eps = t.gains, t.gains.Add(4*int64(t.shape.HeadDim)), true, normEps
	return call, t.dev.Write(t.gains, encodeFloats([][]float64{t.headGains()}, model.F32).Data)
}

// turned returns a row's query or key as it is before any map.
func (t *trial) turned(r *row, index int) []float64 {
	x, a := multiple(1, t.input(r, index)), t.shape.Block(r.layer)
	if t.dressed {
		x = rmsNormed(x, t.headGains()[min(index/a.Heads, 1)*a.HeadDim:])
	}
	y, span, places, scale := slices.Clone(x), len(a.RopeFrequencies), t.ropePlace(r.position), float64(cmp.Or(a.RopeScale, 1))
	for i, frequency := range a.RopeFrequencies {
		place := places[0]
		if a.RopeAxes != nil {
			place = places[a.RopeAxes[i]]
		}
		// The angle is a float32 product.
		sin, cos := math.Sincos(float64(float32(place) * frequency))
		y[i], y[i+span] = scale*(x[i]*cos-x[i+span]*sin), scale*(x[i+span]*cos+x[i]*sin)
	}
	return y
}

func (t *trial) value(r *row, index int) []float64 {
	x := multiple(1, t.input(r, index))
	if t.dressed {
		return rmsNormed(x, nil)
	}
	return x
}
