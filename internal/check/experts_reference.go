package check

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/model"
)

// expertsReference is a layer of experts in float64. bias and scales may be nil.
type expertsReference struct {
	experts.Config
	held         []expertReference
	bias, scales []float64
	// static has the scales of each matmul's inputs by expert, if they are static.
	static [2][]float64
}

type expertReference struct{ gate, up, down [][]float64 }

// addRow adds the weighted results of the held experts for x times a scale. It returns
// the row's picks, and the sum of squares of all that it added up.
func (r *expertsReference) addRow(sums, x []float64, scale float64, logits []float64, round rounding) (picks []int, terms float64) {
	scores := r.scores(logits)
	picks, total := r.pick(scores), 0.0
	for _, expert := range picks {
		total += scores[expert]
	}
	for choice, expert := range picks {
		if expert < r.First || expert >= r.First+r.Held {
			continue
		}
		weight := scores[expert] * float64(r.Scale)
		if r.Normalized {
			weight /= total
		}
		if r.scales != nil {
			weight *= r.scales[expert]
		}
		e, gated := r.held[expert-r.First], make([]float64, r.Intermediate)
		input := round(0, choice, expert, dividedRows([][]float64{x}, []float64{1 / scale})[0])
		for i := range gated {
			gated[i] = activated(inner(e.gate[i], input), r.GELU) * inner(e.up[i], input)
		}
		gated = round(1, choice, expert, gated)
		for i := range sums {
			for j, w := range e.down[i] {
				term := weight * w * gated[j]
				sums[i], terms = sums[i]+term, terms+term*term
			}
		}
	}
	return picks, terms
}

// round rounds the weights as a kernel does.
func (e expertReference) round() {
	for _, row := range slices.Concat(e.gate, e.up, e.down) {
		for i, w := range row {
			row[i] = roundTo(w, model.BF16)
		}
	}
}

func (r *expertsReference) scores(logits []float64) (scores []float64) {
	var mass float64
	for _, logit := range logits {
		mass += math.Exp(logit)
	}
	for _, logit := range logits {
		if r.Sigmoid {
			mass = 1 + math.Exp(logit)
		}
		scores = append(scores, math.Exp(logit)/mass)
	}
	return scores
}

func (r *expertsReference) pick(scores []float64) []int {
	keys := slices.Clone(scores)
	for i, bias := range r.bias {
		keys[i] += bias
	}
	if r.Groups > 1 {
		groups := slices.Collect(slices.Chunk(keys, r.Count/r.Groups))
		var merits []float64
		for _, group := range groups {
			order := ranking(group)
			merits = append(merits, group[order[0]]+group[order[1]])
		}
		for _, dropped := range ranking(merits)[r.GroupsChosen:] {
			for i := range groups[dropped] {
				groups[dropped][i] = math.Inf(-1)
			}
		}
	}
	return ranking(keys)[:r.Chosen]
}
