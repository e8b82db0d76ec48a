package cpu

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/vec"
)

// ranking is one thread's space to rank a head's candidates in.
type ranking struct {
	// scores has a row for each query head, and best and sorted the candidates' highest standard scores.
	scores, best, sorted []float32
	// queries is the outlooks at the present position, and lengths those of a key's pairs.
	queries vec.Grid
	lengths []float32
}

func (b *Backend) newRanking(dim int) ranking {
	if b.pruner.heads == nil {
		return ranking{}
	}
	tokens := b.cache.geometry.PagesOf(b.limits.Context) * b.cache.geometry.PageTokens
	return ranking{
		scores: make([]float32, b.pruner.group*tokens), best: make([]float32, tokens), sorted: make([]float32, tokens),
		queries: vec.NewGrid(b.pruner.group, dim), lengths: make([]float32, dim/2),
	}
}

// scoreKeys gives each candidate its highest standard score for any query head.
func (w *worker) scoreKeys(h *prunedHead, best []float32) {
	r, p, dim := &w.ranking, w.pruner.prune, h.keys.headDim
	r.aim(h, p.Position)
	token := 0
	for _, page := range p.From {
		for key := range slices.Chunk(w.restoreKeys(h, page), dim) {
			r.measure(key, len(h.frequencies))
			for q := range h.outlooks {
				r.scores[q*len(best)+token] = vec.Dot(r.queries.Row(q, dim), key) + vec.Dot(h.outlooks[q].Spread, r.lengths)
			}
			best[token] = float32(math.Inf(-1))
			token++
		}
	}
	for q := range h.outlooks {
		raiseToStandard(best, r.scores[q*len(best):][:len(best)])
	}
}

// aim turns a head's outlooks to a position.
func (r *ranking) aim(h *prunedHead, position int) {
	pairs := len(h.frequencies)
	for q, outlook := range h.outlooks {
		query := r.queries.Row(q, len(outlook.Query))
		copy(query, outlook.Query)
		for i, frequency := range h.frequencies {
			sin, cos := math.Sincos(float64(float32(position) * frequency))
			a, b := float64(query[i]), float64(query[pairs+i])
			query[i], query[pairs+i] = float32(a*cos-b*sin), float32(b*cos+a*sin)
		}
	}
}

// measure takes the length of each of a key's pairs.
func (r *ranking) measure(key []float32, frequencies int) {
	for pair := range len(key) / 2 {
		a, b := kvplan.PairChannels(pair, frequencies)
		r.lengths[pair] = float32(math.Sqrt(float64(key[a]*key[a] + key[b]*key[b])))
	}
}

// restoreKeys returns a page's keys as RoPE left them, token by token.
func (w *worker) restoreKeys(h *prunedHead, page int32) []float32 {
	s, g := &h.keys, &w.cache.geometry
	w.page = w.page[:g.PageTokens*s.headDim]
	w.readPage(s, g.Tiers, w.cache.stored(s, g.Tiers, page))
	for key := range slices.Chunk(w.page, s.headDim) {
		if s.rotation.Backward(key); h.keyMap == nil {
			continue
		}
		w.transform(vec.Grid{Data: key}, 1, &h.unmap)
		for d, mean := range h.keyMap.mean {
			key[d] += mean
		}
	}
	return w.page
}

// leastDeviation keeps equal scores equal.
const leastDeviation = 1e-6

// raiseToStandard raises each of best to the standard score of its own among scores.
func raiseToStandard(best, scores []float32) {
	var sum, squares float64
	for _, s := range scores {
		sum += float64(s)
	}
	mean := sum / float64(len(scores))
	for _, s := range scores {
		squares += (float64(s) - mean) * (float64(s) - mean)
	}
	deviation := max(math.Sqrt(squares/float64(len(scores))), leastDeviation)
	for i, s := range scores {
		best[i] = max(best[i], float32((float64(s)-mean)/deviation))
	}
}
