package check

import (
	"math"
	"reflect"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// prunePosition is late enough for the angles to need reducing.
const prunePosition = 70001

// pruneScenarios have no steps: they prune the history of their one sequence.
func (s *subject) pruneScenarios(p int, long bool) []scenario {
	if s.entry.Sparse.Compact == "" {
		return nil
	}
	all := []scenario{
		{name: "a pruning of mapped keys with a partial RoPE", layers: 2, group: 3, keeps: 2, mapped: true, dressed: true, history: []int{5 * p}},
		{name: "a pruning", kvHeads: 2, group: 1, sink: 1, keeps: 3, history: []int{5 * p}},
	}
	if long {
		all = append(all, scenario{name: "a long pruning", layers: 5, sink: 1, recent: 2, keeps: 2048 / p, history: []int{4500}},
			scenario{name: "a pruning at random", kvHeads: 2, keeps: 3, rule: pages.Random, history: []int{9 * p}})
	}
	return all
}

func (t *trial) drawOutlooks() (outlooks []kvplan.Outlook) {
	for range t.group {
		o := kvplan.Outlook{Query: make([]float32, t.entry.HeadDim), Spread: make([]float32, t.entry.HeadDim/2)}
		for c := range o.Query {
			o.Query[c], o.Spread[c/2] = float32(t.rng.NormFloat64()), t.rng.Float32()
		}
		outlooks = append(outlooks, o)
	}
	return outlooks
}

// runPruning puts the first page that it keeps in a spare one, and the others in place.
func (t *trial) runPruning() error {
	first, end := t.old(t.history[0])
	from := t.sequences[0].tables[t.tiers][first:end]
	to := slices.Concat(t.dealt[t.tiers][len(t.dealt[t.tiers])-1:], from[1:t.keeps])
	if err := t.cache.Prune(&batch.Step{Prunes: []batch.Prune{{From: from, To: to, Position: prunePosition, Rule: t.rule}}}); err != nil {
		return err
	}
	return t.eachHead(func(layer, kvHead int) error {
		var candidates []*page
		for _, index := range from {
			copied := *t.page(t.tiers, layer, index, kvHead)
			copied.data = slices.Clone(copied.data)
			candidates = append(candidates, &copied)
		}
		list := t.shortlists[layer*t.kvHeads+kvHead][0]
		result := t.tokenScores(candidates, layer, kvHead).judge(t.scorer(t.entry.Sparse.Foresee), list.scores, func() string {
			return t.describe("the token scores of layer %d, KV head %d", layer, kvHead)
		})
		t.book.add(result)
		result.Kernel = t.scorer(t.entry.Sparse.Compare)
		t.book.add(result)
		for i, index := range to {
			p := t.page(t.tiers, layer, index, kvHead)
			if err := t.dev.Read(p.data, p.address); err != nil {
				return err
			}
			t.checkCompacted(p, candidates, list.kept[i*p.layout.tokens:][:p.layout.tokens])
		}
		return nil
	})
}

// checkCompacted requires the very codes and scales of the tokens that were kept.
func (t *trial) checkCompacted(p *page, candidates []*page, kept []int) {
	for token, candidate := range kept {
		for _, part := range slices.Concat(p.layout.sides[keySide].parts, p.layout.sides[valueSide].parts) {
			source := part.get(p.layout.locate(candidates[candidate/p.layout.tokens].data, candidate%p.layout.tokens))
			if !reflect.DeepEqual(part.get(p.layout.locate(p.data, token)), source) {
				t.book.fail(t.entry.Sparse.Compact, t.describe("%s %d of %s is not candidate %d", sideNames[part.side], token, p.name, candidate))
				return
			}
		}
	}
	t.book.add(Result{Kernel: t.entry.Sparse.Compact, OK: true})
}

// tokenScores is each candidate's highest standard score. Restore rounds the keys to 16 bits, and
// the scores, being sums with random signs, are no less accurate.
func (t *trial) tokenScores(candidates []*page, layer, kvHead int) expectation {
	count, head := len(candidates)*t.entry.PageTokens, &t.heads[layer][kvHead]
	if t.rule != pages.Scored {
		return t.baselineScores(prunePosition, layer, kvHead, count)
	}
	e := expectation{want: slices.Repeat([]float64{math.Inf(-1)}, count), tolerance: 4 * roundoffF16}
	frequencies := t.shape.Block(layer).RopeFrequencies
	var keys [][]float64
	for _, p := range candidates {
		for token := range t.entry.PageTokens {
			keys = append(keys, unmappedKey(head.Map, t.transforms[keySide].restored(multiple(1, p.token(token, byPrefill).key))))
		}
	}
	for _, outlook := range head.Outlooks {
		scores, mean := make([]float64, count), 0.0
		for i, key := range keys {
			scores[i] = series(outlook, key, frequencies)
			mean += scores[i] / float64(count)
		}
		for i := range scores {
			scores[i] -= mean
		}
		for i, score := range multiple(math.Sqrt(float64(count))/magnitude(scores), scores) {
			e.want[i] = max(e.want[i], score)
		}
	}
	return e
}

// series is Σ |q||k|·cos(ω·position + arg q − arg k) + spread·|k|. A stored key's argument includes its own turn.
func series(outlook kvplan.Outlook, key []float64, frequencies []float32) (score float64) {
	span := len(frequencies)
	for pair, spread := range outlook.Spread {
		re, im, turn := 2*pair, 2*pair+1, 0.0
		if pair < span {
			re, im, turn = pair, span+pair, float64(prunePosition*frequencies[pair])
		}
		x, y := float64(outlook.Query[re]), float64(outlook.Query[im])
		score += math.Hypot(key[re], key[im]) * (math.Hypot(x, y)*math.Cos(turn+math.Atan2(y, x)-math.Atan2(key[im], key[re])) + float64(spread))
	}
	return score
}
