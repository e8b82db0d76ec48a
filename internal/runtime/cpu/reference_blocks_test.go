package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// plus takes an empty vector for zeros.
func plus(x, y vector) vector {
	if len(y) == 0 {
		return x
	}
	return mapped(x, func(i int, v float64) float64 { return v + y[i] })
}

func capped(x float64, limit float32) float64 {
	if limit == 0 {
		return x
	}
	return float64(limit) * math.Tanh(x/float64(limit))
}

// unit gives each run of so many channels an RMS of one.
func (r *reference) unit(x vector, run int) vector {
	return mapped(x, func(i int, v float64) float64 {
		own := x[i/run*run:][:run]
		return v / math.Sqrt(inner(own, own)/float64(run)+float64(r.shape.NormEps))
	})
}

func (r *reference) norm(x vector, gains model.Matrix) vector {
	if gains.Cols == 0 {
		return x
	}
	row := rowOf(gains, 0)
	return mapped(r.unit(x, len(row)), func(i int, v float64) float64 { return v * row[i%len(row)] })
}

func turned(x vector, a model.Attention, place [3]int32) vector {
	pairs, y, gain := len(a.RopeFrequencies), slices.Clone(x), float64(cmp.Or(a.RopeScale, 1))
	for i, frequency := range a.RopeFrequencies {
		axis := uint8(0)
		if a.RopeAxes != nil {
			axis = a.RopeAxes[i]
		}
		sin, cos := math.Sincos(float64(float32(place[axis]) * frequency))
		y[i], y[i+pairs] = gain*(x[i]*cos-x[i+pairs]*sin), gain*(x[i+pairs]*cos+x[i]*sin)
	}
	return y
}

func (r *reference) gated(gates, ups vector) vector {
	return mapped(gates, func(i int, g float64) float64 {
		if r.shape.Activation == model.GELU {
			return g / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(g+0.044715*g*g*g))) * ups[i]
		}
		return g / (1 + math.Exp(-g)) * ups[i]
	})
}

func (r *reference) mlp(x vector, gate, up, down model.Matrix) vector {
	if gate.Rows == 0 {
		return make(vector, len(x))
	}
	return times(down, r.gated(times(gate, x), times(up, x)))
}

// ranked returns indices, those of the highest values first.
func ranked(x vector) []int {
	order := make([]int, len(x))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(x[b], x[a]) })
	return order
}

func (r *reference) experts(e *model.Experts, routed, x vector) vector {
	routing, logits := r.shape.Routing, times(e.Router, routed)
	scores := mapped(logSoftmax(logits), func(i int, v float64) float64 {
		if routing.Sigmoid {
			return 1 / (1 + math.Exp(-logits[i]))
		}
		return math.Exp(v)
	})
	biased := plus(scores, rowOf(e.Bias, 0))
	order := ranked(biased)
	if routing.Groups > 1 {
		size := routing.Count / routing.Groups
		best := ranked(mapped(make(vector, routing.Groups), func(g int, _ float64) float64 {
			return sum(slices.Sorted(slices.Values(biased[g*size:][:size]))[size-2:])
		}))[:routing.GroupsChosen]
		order = slices.DeleteFunc(order, func(expert int) bool { return !slices.Contains(best, expert/size) })
	}
	result, total := make(vector, len(x)), 0.0
	for _, expert := range order[:routing.Chosen] {
		weight := scores[expert] * float64(routing.Scale)
		if e.Scales.Cols > 0 {
			weight *= rowOf(e.Scales, 0)[expert]
		}
		result, total = plus(result, scaled(r.mlp(x, e.Gate[expert], e.Up[expert], e.Down[expert]), weight)), total+scores[expert]
	}
	if routing.Normalized {
		return scaled(result, 1/total)
	}
	return result
}

func (r *reference) feedForward(layer *model.Layer, x vector) vector {
	normed := r.norm(x, layer.MLPNorm)
	own, e := r.mlp(normed, layer.Gate, layer.Up, layer.Down), layer.Experts
	switch {
	case e == nil:
		return own
	case e.Apart == nil:
		return plus(own, r.experts(e, normed, normed))
	default:
		return plus(r.norm(own, e.Apart.OwnOutput), r.norm(r.experts(e, r.norm(x, e.Apart.Router), r.norm(x, e.Apart.Input)), e.Apart.Output))
	}
}

func (r *reference) attention(l int, x vector, place [3]int32) vector {
	layer, a := &r.weights.Layers[l], r.shape.Block(l).Attention
	head := func(all vector, h int) vector { return all[h*a.HeadDim:][:a.HeadDim] }
	biased := func(m, bias model.Matrix, x vector) vector { return plus(times(m, x), rowOf(bias, 0)) }
	queries, owner := r.norm(biased(layer.Query, layer.QueryBias, x), layer.QueryNorm), a.Lender
	if !a.Borrows {
		keys, values := biased(layer.Key, layer.KeyBias, x), biased(layer.Value, layer.ValueBias, x)
		if a.KeysAreValues {
			values = keys
		}
		if a.NormValues {
			values = r.unit(values, a.HeadDim)
		}
		keys, owner = r.norm(keys, layer.KeyNorm), l
		all := slices.Concat(queries, keys, values)
		shown := r.observed(l, len(all))
		if gaps := plus(all, scaled(shown, -1)); !(inner(gaps, gaps) <= 1e-8*inner(all, all)) {
			r.t.Fatalf("layer %d, position %d: observed %v, want %v", l, r.position, shown, all)
		}
		for h := range a.KVHeads {
			key := turned(head(keys, h), a, place)
			if m := r.plan.Heads[l][h].Map; m != nil {
				key = timesSquare(plus(key, scaled(widened(m.Mean), -1)), m.Keys)
			}
			r.write(sideID{l, h, true}, key)
			r.write(sideID{l, h, false}, head(values, h))
		}
	}
	var attended vector
	for h := range a.KVHeads {
		var group []vector
		for q := range a.Heads / a.KVHeads {
			group = append(group, turned(head(queries, h*a.Heads/a.KVHeads+q), a, place))
		}
		leftOut := r.leftOut(group, owner, h)
		for _, query := range group {
			attended = append(attended, r.attend(query, a, owner, h, leftOut)...)
		}
	}
	return biased(layer.Output, layer.OutputBias, attended)
}

// feed returns the log-probabilities of the token that follows.
func (r *reference) feed(token int32, given batch.Given) vector {
	s, w := r.shape, r.weights
	x := scaled(rowOf(w.Embedding, int(token)), float64(cmp.Or(s.EmbeddingScale, 1)))
	if given.Embedding != nil {
		x = widened(given.Embedding)
	}
	var inputs vector
	if in := w.LayerInputs; in != nil {
		projected := r.norm(scaled(times(in.Projection, x), float64(in.ProjectionScale)), in.Norm)
		inputs = scaled(plus(projected, scaled(rowOf(in.Embedding, int(token)), float64(in.EmbeddingScale))), 1/math.Sqrt2)
	}
	for l, layer := range w.Layers {
		x = plus(x, r.norm(r.attention(l, r.norm(x, layer.AttentionNorm), given.Place), layer.AttentionOutNorm))
		x = plus(x, r.norm(r.feedForward(&layer, x), layer.MLPOutNorm))
		if g := layer.InputGate; g != nil {
			x = plus(x, r.norm(times(g.Projection, r.gated(times(g.Gate, x), inputs[l*s.LayerInput:])), g.Norm))
		}
		if layer.Scale.Cols > 0 {
			x = scaled(x, rowOf(layer.Scale, 0)[0])
		}
		if l < len(given.Features) {
			x = plus(x, widened(given.Features[l]))
		}
	}
	r.position++
	return logSoftmax(mapped(times(w.Head, r.norm(x, w.Norm)), func(_ int, v float64) float64 { return capped(v, s.LogitCap) }))
}
