package cpu

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// pick is one of a row's experts. Its place is its row among those gathered.
type pick struct {
	expert, place int
	weight        float32
}

// chooser is one thread's space for routing.
type chooser struct {
	// biased has each expert's score for the choice, and worth each group's.
	biased, worth []float32
	// closed says which experts, or groups, cannot be taken, or taken again.
	closed, closedGroups []bool
}

func newChooser(r *model.Routing) chooser {
	return chooser{make([]float32, r.Count), make([]float32, r.Groups), make([]bool, r.Count), make([]bool, r.Groups)}
}

// routeRow turns the router's results for a row into its picks.
func (w *worker) routeRow(row int) {
	r, experts, c := &w.shape.Routing, w.weights.Layers[w.layer].Experts, &w.chooser
	scores, picks := w.mixture.scores.Row(row, r.Count), w.picksOf(row)
	toScores(scores, r.Sigmoid)
	clear(c.biased)
	if len(experts.Bias.Data) > 0 {
		widenRow(c.biased, &experts.Bias, 0)
	}
	add(c.biased, scores)
	clear(c.closed)
	if r.Groups > 1 {
		c.closeGroups(r.GroupsChosen)
	}
	var sum float32
	for i := range picks {
		picks[i].expert = takeBest(c.biased, c.closed)
		sum += scores[picks[i].expert]
	}
	factor := r.Scale
	if r.Normalized {
		// Sigmoids can all be zero.
		factor /= sum + 1e-20
	}
	for i, p := range picks {
		own := [1]float32{1}
		if scales := &experts.Scales; len(scales.Data) > 0 {
			vec.Widen(own[:], scales.Data[p.expert*scales.DType.Size():], scales.DType)
		}
		picks[i].weight = scores[p.expert] * factor * own[0]
	}
}

func toScores(x []float32, sigmoid bool) {
	if sigmoid {
		for i, v := range x {
			x[i] = float32(1 / (1 + math.Exp(float64(-v))))
		}
		return
	}
	peak, sum := slices.Max(x), float32(0)
	for i, v := range x {
		x[i] = float32(math.Exp(float64(v - peak)))
		sum += x[i]
	}
	scale(x, 1/sum)
}

// closeGroups leaves open only the experts of the best groups.
func (c *chooser) closeGroups(chosen int) {
	size := len(c.biased) / len(c.worth)
	for g := range c.worth {
		scores, closed := c.biased[g*size:][:size], c.closed[g*size:][:size]
		c.worth[g] = 0
		for range min(2, size) {
			c.worth[g] += scores[takeBest(scores, closed)]
		}
	}
	clear(c.closedGroups)
	for range chosen {
		takeBest(c.worth, c.closedGroups)
	}
	for expert := range c.closed {
		c.closed[expert] = !c.closedGroups[expert/size]
	}
}

// takeBest closes and returns the first of the highest open scores. NaN is the
// highest, so that damaged weights show in the result.
func takeBest(scores []float32, closed []bool) int {
	best := -1
	for i, score := range scores {
		if !closed[i] && (best < 0 || score > scores[best] || math.IsNaN(float64(score))) {
			best = i
		}
	}
	closed[best] = true
	return best
}
