package main

import "math"

type bfloat16 uint16

func truncate(x float64) bfloat16 { return bfloat16(math.Float32bits(float32(x)) >> 16) }
func (b bfloat16) float() float64 { return float64(math.Float32frombits(uint32(b) << 16)) }

// attend returns the result of every query head for the token at last.
func attend(rows []bfloat16, last int) (out []float64) {
	vector := func(position, head int) []bfloat16 { return rows[(position*rowHeads+head)*headDim:][:headDim] }
	for head := range queryHeads {
		kvHead, sum, total := head/(queryHeads/kvHeads), make([]float64, headDim), 0.0
		for position := range last + 1 {
			score := 0.0
			for i, key := range vector(position, queryHeads+kvHead) {
				score += vector(last, head)[i].float() * key.float()
			}
			weight := math.Exp(score / math.Sqrt(headDim))
			for i, value := range vector(position, queryHeads+kvHeads+kvHead) {
				sum[i] += weight * value.float()
			}
			total += weight
		}
		for _, x := range sum {
			out = append(out, x/total)
		}
	}
	return out
}

func relativeError(got []bfloat16, want []float64) float64 {
	var miss, size float64
	for i, w := range want {
		miss, size = math.Hypot(miss, got[i].float()-w), math.Hypot(size, w)
	}
	return miss / size
}
