package model

import (
	"cmp"
	"math"
)

// frequencies rounds to float32 wherever transformers does: at long positions
// the last bit of a frequency shows in the angle.
func (r *rope) frequencies(channels int) []float32 {
	out := make([]float32, channels/2)
	for i := range out {
		exponent := float32(2*i) / float32(channels)
		period := float32(math.Pow(float64(float32(r.Theta)), float64(exponent)))
		switch {
		case r.Type == llama3:
			out[i] = r.llama3(1 / period)
		case r.Type == yarn:
			out[i] = r.yarn(period, i, channels)
		case r.Type != proportional || i < int(r.Partial*float64(channels)/2):
			out[i] = 1 / period / float32(r.Factor)
		}
	}
	return out
}

// llama3 slows long waves by the factor, keeps short ones, and blends between.
// Torch divides a number by a tensor through the reciprocal; the conversions
// keep Go from fusing a product into a sum.
func (r *rope) llama3(frequency float32) float32 {
	factor := float32(r.Factor)
	wavelength := 1 / frequency * (2 * math.Pi)
	switch {
	case wavelength > float32(r.OriginalContext/r.LowFactor):
		return frequency / factor
	case wavelength < float32(r.OriginalContext/r.HighFactor):
		return frequency
	}
	turns := float32(1 / wavelength * float32(r.OriginalContext))
	blend := (turns - float32(r.LowFactor)) / float32(r.HighFactor-r.LowFactor)
	return (1-blend)*frequency/factor + float32(blend*frequency)
}

// yarn does likewise, with a blend that is linear in the frequency's index.
func (r *rope) yarn(period float32, index, channels int) float32 {
	indexOf := func(turns float64) float64 {
		return float64(channels) * math.Log(r.OriginalContext/(turns*2*math.Pi)) / (2 * math.Log(r.Theta))
	}
	low, high := indexOf(cmp.Or(r.BetaFast, 32)), indexOf(cmp.Or(r.BetaSlow, 1))
	if r.Truncate == nil || *r.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	if low, high = max(low, 0), min(high, float64(channels-1)); low == high {
		high += 0.001
	}
	kept := 1 - min(max((float32(index)-float32(low))/float32(high-low), 0), 1)
	return float32(1/(float32(r.Factor)*period)*(1-kept)) + float32(1/period*kept)
}

func (r *rope) yarnScale() float64 {
	scale := func(weight float64) float64 { return 0.1*weight*math.Log(r.Factor) + 1 }
	switch {
	case r.AttentionFactor != nil:
		return *r.AttentionFactor
	case r.MScale != 0 && r.MScaleAll != 0:
		return scale(r.MScale) / scale(r.MScaleAll)
	}
	return scale(1)
}

// axes deals the frequencies to time, height and width in turn, until a section is full. Time takes the rest.
func (r *rope) axes(frequencies int) []uint8 {
	if r.Sections == nil {
		return nil
	}
	axes := make([]uint8, frequencies)
	for i := range axes {
		if axis := i % 3; i/3 < r.Sections[axis] {
			axes[i] = uint8(axis)
		}
	}
	return axes
}
