package model

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
)

// staticReach is the largest activation that seeded matrices with static scales expect.
const staticReach = 8

// codeSeeder draws scaled matrices. Like Random's, they are windows of one buffer.
type codeSeeder struct {
	*Quantization
	random *rand.Rand
	codes  []byte
	// scale gives weights the deviation of Random's.
	scale float64
}

// newCodeSeeder returns nil for a shape that is not quantised.
func newCodeSeeder(shape *Shape, seed uint64) *codeSeeder {
	q := shape.Quantization
	if q == nil {
		return nil
	}
	dtype, largest := TypeOf(q.Scheme), int64(0)
	shape.walk(&Weights{}, func(t slot, _ *Matrix) {
		if q.covers(&t) {
			largest = max(largest, t.count())
		}
	})
	spread := float64(dtype.Reach()) / 3
	c := &codeSeeder{q, rand.New(rand.NewPCG(seed, 2)), make([]byte, (largest+windowSlack)&^7), 1 / spread / math.Sqrt(float64(shape.Hidden))}
	var quantiles [256]byte
	for i := range quantiles {
		quantiles[i] = dtype.Code(float32(spread * math.Sqrt2 * math.Erfinv((float64(i)+0.5)/128-1)))
	}
	for i := 0; i < len(c.codes); i += 8 {
		binary.LittleEndian.PutUint64(c.codes[i:], c.random.Uint64())
	}
	for i, x := range c.codes {
		c.codes[i] = quantiles[x]
	}
	return c
}

func (c *codeSeeder) draw(t *slot) Matrix {
	size := int(t.count())
	start := windowAlign * c.random.IntN((len(c.codes)-size)/windowAlign)
	m := newMatrix(t.dims, TypeOf(c.Scheme), c.codes[start:start+size:start+size])
	scales, down := c.scaleGrid(t)
	scales.Values = make([]float32, down*scales.Across)
	for i := range scales.Values {
		scales.Values[i] = float32(c.scale * (0.75 + c.random.Float64()/2))
	}
	if c.Static {
		scales.Input = staticReach / m.DType.Reach()
	}
	m.Scales = &scales
	return m
}
