package eval

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/vec"
)

// distribution is the softmax of one row of logits.
type distribution struct {
	// logits is borrowed from the engine.
	logits []float32
	// weights, divided by sum, are the probabilities.
	weights     []float32
	sum, logSum float64
	// likeliest is the lowest id among equals.
	likeliest int
}

func (d *distribution) set(logits []float32) error {
	if padded := vec.Pad(len(logits)); len(d.weights) != padded {
		d.weights = make([]float32, padded)
	}
	for i := copy(d.weights, logits); i < len(d.weights); i++ {
		d.weights[i] = -math.MaxFloat32
	}
	peak, roughSum := vec.Native().Exponentiate(d.weights)
	if math.IsNaN(float64(roughSum)) || math.IsInf(float64(peak), 0) {
		return engine.ErrNotFinite
	}
	// A float32 sum drops the tail, which is more than the KL of a good format.
	sum := 0.0
	for i := len(logits) - 1; i >= 0; i-- {
		sum += float64(d.weights[i])
		if logits[i] == peak {
			d.likeliest = i
		} else if logits[i] < -math.MaxFloat32 {
			return engine.ErrNotFinite
		}
	}
	d.logits, d.sum, d.logSum = logits, sum, float64(peak)+math.Log(sum)
	return nil
}

// surprise is the negative log-probability of a token.
func (d *distribution) surprise(token int32) float64 { return d.logSum - float64(d.logits[token]) }

// divergence is KL(d ‖ other) in nats.
func (d *distribution) divergence(other *distribution) float64 {
	gap := 0.0
	for i, logit := range d.logits {
		gap += float64(d.weights[i] * (logit - other.logits[i]))
	}
	return gap/d.sum - d.logSum + other.logSum
}
