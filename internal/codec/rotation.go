package codec

import (
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// Rotation applies the matrices M and S that kernel.Format defines, in place. A
// nil Rotation leaves vectors as they are. Threads may share one.
type Rotation struct {
	signs []float32
	// The head dim is odd·run, with run a power of two.
	odd, run int
	// hartley holds cos θ + sin θ for each multiple of 2π/odd.
	hartley []float32
}

// NewRotation returns nil if there are no signs. Otherwise dim is at most their
// number and kernel.MaxHeadDim.
func NewRotation(signs string, dim int) *Rotation {
	if signs == "" {
		return nil
	}
	r := &Rotation{signs: make([]float32, dim), run: dim & -dim}
	r.odd = dim / r.run
	for i := range r.signs {
		r.signs[i] = 1
		if signs[i] == '-' {
			r.signs[i] = -1
		}
	}
	for a := range r.odd {
		sin, cos := math.Sincos(2 * math.Pi * float64(a) / float64(r.odd))
		r.hartley = append(r.hartley, float32(cos+sin))
	}
	return r
}

// Forward replaces x with what is stored for it, M·S·x / D.
func (r *Rotation) Forward(x []float32) { r.forward(x, 1/float32(len(x))) }

// Query replaces q with M·S·q, whose product with a stored key is the score.
func (r *Rotation) Query(q []float32) { r.forward(q, 1) }

func (r *Rotation) forward(x []float32, scale float32) {
	if r == nil {
		return
	}
	for i, sign := range r.signs {
		x[i] *= sign * scale
	}
	r.mix(x)
}

// Backward replaces y with S·M·y.
func (r *Rotation) Backward(y []float32) {
	if r == nil {
		return
	}
	r.mix(y)
	for i, sign := range r.signs {
		y[i] *= sign
	}
}

// mix replaces x with M·x.
func (r *Rotation) mix(x []float32) {
	hadamard(x, r.run)
	if r.odd == 1 {
		return
	}
	var scratch [kernel.MaxHeadDim]float32
	copy(scratch[:], x)
	clear(x)
	for a := range r.odd {
		sums := x[a*r.run:][:r.run]
		for other := range r.odd {
			weight := r.hartley[a*other%r.odd]
			for b, v := range scratch[other*r.run:][:r.run] {
				sums[b] += weight * v
			}
		}
	}
}

// hadamard transforms each run of x, two levels of butterflies a pass.
func hadamard(x []float32, run int) {
	gap := 1
	for ; 4*gap <= run; gap *= 4 {
		for first := 0; first < len(x); first += 4 * gap {
			for i := first; i < first+gap; i++ {
				a, b, c, d := x[i], x[i+gap], x[i+2*gap], x[i+3*gap]
				a, b, c, d = a+b, a-b, c+d, c-d
				x[i], x[i+gap], x[i+2*gap], x[i+3*gap] = a+c, b+d, a-c, b-d
			}
		}
	}
	if gap == run {
		return
	}
	for first := 0; first < len(x); first += run {
		for i := first; i < first+gap; i++ {
			x[i], x[i+gap] = x[i]+x[i+gap], x[i]-x[i+gap]
		}
	}
}
