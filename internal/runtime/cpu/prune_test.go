package cpu

import (
	"bytes"
	"cmp"
	"math"
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// evictingSetup has random centres, partial or scaled RoPE now and then, and formats whose tokens can move.
func evictingSetup(t *testing.T, random *rand.Rand) (setup, kvplan.Calibration) {
	t.Helper()
	s := randomSetup(random)
	for slices.ContainsFunc(slices.Concat(s.plan.Heads...), func(h kvplan.Head) bool { return h.Coldest().SharedByPage() != nil }) {
		s = randomSetup(random)
	}
	block := s.shape.Block(0)
	block.Window, block.RopeScale = 0, oneOf[float32](random, 0, 1.4)
	block.RopeFrequencies = block.RopeFrequencies[:block.HeadDim/oneOf(random, 2, 2, 4)]
	s.shape.Windows, s.shape.Blocks = nil, slices.Repeat([]model.Block{block}, s.shape.Layers)
	centres := make(kvplan.Calibration, s.shape.Layers)
	for i := range s.shape.Layers * s.shape.KVHeads {
		var m kvplan.Moments
		for range s.shape.Heads / s.shape.KVHeads * s.shape.HeadDim / 2 {
			m.Centres, m.Lengths = append(m.Centres, 2*random.Float32()-1, 2*random.Float32()-1), append(m.Lengths, 1.5+random.Float32())
		}
		centres[i/s.shape.KVHeads] = append(centres[i/s.shape.KVHeads], m)
	}
	lib := &kernel.Library{Manifest: kernel.Manifest{Formats: []kernel.Format{*named("f16")}}}
	plan, err := (&kvplan.File{Evict: &kvplan.Evict{Tokens: 128}}).Resolve(lib, s.shape.Attention(), centres)
	if err != nil {
		t.Fatal(err)
	}
	s.plan.Sparsity = plan.Sparsity
	for layer, heads := range s.plan.Heads {
		for i := range heads {
			heads[i].Outlooks = plan.Heads[layer][i].Outlooks
		}
	}
	return s, centres
}

// series is TriAttention's score of a cached key, as the paper writes it: with the key before RoPE,
// and a cosine for each frequency and future distance.
func series(key, centre, lengths vector, a *model.Attention, keyPosition, position int) (score float64) {
	for pair, length := range lengths {
		x, y, frequency, gain := 2*pair, 2*pair+1, 0.0, 1.0
		if n := len(a.RopeFrequencies); pair < n {
			x, y, frequency, gain = pair, n+pair, float64(a.RopeFrequencies[pair]), float64(cmp.Or(a.RopeScale, 1))
		}
		q, k := complex(centre[x], centre[y]), complex(key[x], key[y])/cmplx.Rect(gain, frequency*float64(keyPosition))
		sum, count := 0.0, 0.0
		for ahead := 1; ahead <= 65536; ahead *= 2 {
			sum, count = sum+math.Cos(frequency*float64(position-keyPosition+ahead)+cmplx.Phase(q)-cmplx.Phase(k)), count+1
		}
		concentration := cmplx.Abs(q) / length
		score += gain * gain * cmplx.Abs(k) * (cmplx.Abs(q)*sum/count + (1-concentration)*length)
	}
	return score
}

// paperScores takes the keys as they are stored, from a position on.
func paperScores(stored []vector, head *kvplan.Head, m *kvplan.Moments, a *model.Attention, first, position int) vector {
	d, best := a.HeadDim, slices.Repeat(vector{math.Inf(-1)}, len(stored))
	keys := slices.Clone(stored)
	for i, key := range keys {
		if f := head.Coldest().Keys; f.Rotated() {
			key = timesS(f, timesM(key))
		}
		if keys[i] = key; head.Map != nil {
			keys[i] = mapped(key, func(c int, _ float64) float64 {
				return inner(key, widened(head.Map.Queries[c*d:][:d])) + float64(head.Map.Mean[c])
			})
		}
	}
	for q := range a.Heads / a.KVHeads {
		centre, lengths := widened(m.Centres[q*d:][:d]), widened(m.Lengths[q*d/2:][:d/2])
		scores := mapped(best, func(i int, _ float64) float64 { return series(keys[i], centre, lengths, a, first+i, position) })
		mean := sum(scores) / float64(len(scores))
		scores = mapped(scores, func(_ int, v float64) float64 { return v - mean })
		deviation := math.Sqrt(inner(scores, scores) / float64(len(scores)))
		best = mapped(best, func(i int, v float64) float64 { return max(v, scores[i]/deviation) })
	}
	return best
}

// coldTokens returns the keys and the values in some pages of the coldest pool.
func (r *rig) coldTokens(layer, head int, list []int32) (sides [2][]vector) {
	w, h, form := r.pool.states[0], &r.cache.heads[layer][head], r.cache.geometry.Tiers
	for i, s := range []*side{&h.keys, &h.values} {
		for _, page := range list {
			w.page = w.page[:r.cache.geometry.PageTokens*s.headDim]
			w.readPage(s, form, r.cache.stored(s, form, page))
			sides[i] = slices.AppendSeq(sides[i], slices.Chunk(widened(w.page), s.headDim))
		}
	}
	return sides
}

// prunable computes a prompt, and returns a pruning of three old pages to two, one of them fresh.
func (s setup) prunable(t *testing.T, ops vec.Ops, threads int, rule pages.Rule) (*rig, batch.Prune) {
	t.Helper()
	g := s.plan.Geometry
	length := coldLength(g) + 3*g.PageTokens
	r := s.start(t, ops, threads, batch.Limits{Rows: length, Sequences: 2, Context: length}, seeded(uint64(threads)))
	seq := sequence{tokens: randomTokens(seeded(1), length, s.shape.Vocab)}
	r.step(r.next(&seq, length))
	from, fresh := seq.tables[g.Tiers][g.SinkPages:][:3], r.free[g.Tiers][0]
	return r, batch.Prune{From: from, To: oneOf(seeded(uint64(length+threads)), []int32{from[0], fresh}, []int32{fresh, from[1]}, from[:2]), Position: length, Rule: rule}
}

// expectKept checks that a pruning leaves each head the tokens that score best, the earlier among equals.
// It passes over a head whose scores at the cut differ by mere rounding, and returns how many it checked.
func (r *rig) expectKept(p batch.Prune, scores func(layer, head int, keys []vector) vector) (checked int) {
	r.tb.Helper()
	before := map[[2]int][2][]vector{}
	for i := range r.shape.Layers * r.shape.KVHeads {
		before[[2]int{i / r.shape.KVHeads, i % r.shape.KVHeads}] = r.coldTokens(i/r.shape.KVHeads, i%r.shape.KVHeads, p.From)
	}
	step := &batch.Step{Prunes: []batch.Prune{p}}
	if _, err := r.Step(step); err != nil {
		r.tb.Fatal(err)
	}
	for at, old := range before {
		all, count := scores(at[0], at[1], old[0]), len(p.To)*r.cache.geometry.PageTokens
		order := make([]int, len(all))
		for i := range order {
			order[i] = i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(all[b], all[a]) })
		if gap := all[order[count-1]] - all[order[count]]; p.Rule == pages.Scored && gap > 0 && gap < 1e-4 {
			continue
		}
		got := r.coldTokens(at[0], at[1], p.To)
		for slot, token := range slices.Sorted(slices.Values(order[:count])) {
			if !slices.Equal(got[0][slot], old[0][token]) || !slices.Equal(got[1][slot], old[1][token]) {
				r.tb.Fatalf("rule %d, layer and head %v: slot %d does not hold token %d", p.Rule, at, slot, token)
			}
		}
		checked++
	}
	if allocations := testing.AllocsPerRun(1, func() { _, _ = r.Step(step) }); allocations != 0 {
		r.tb.Errorf("a pruning allocates %v times", allocations)
	}
	return checked
}

func TestPruningKeepsTheTokensThatThePapersFormulaScoresBest(t *testing.T) {
	checked, heads := 0, 0
	for seed := range uint64(12) {
		s, centres := evictingSetup(t, seeded(seed))
		g, layers := s.plan.Geometry, s.shape.Attention()
		r, p := s.prunable(t, vec.Native(), 1+int(seed%3), pages.Scored)
		checked += r.expectKept(p, func(layer, head int, keys []vector) vector {
			heads++
			return paperScores(keys, &s.plan.Heads[layer][head], &centres[layer][head], &layers[layer], g.SinkPages*g.PageTokens, p.Position)
		})
	}
	if checked < heads*9/10 {
		t.Errorf("only %d of %d heads were checked", checked, heads)
	}
}

func TestBaselinesAndTiesPruneByIndex(t *testing.T) {
	s, _ := evictingSetup(t, seeded(1))
	for _, head := range slices.Concat(s.plan.Heads...) {
		for _, o := range head.Outlooks {
			clear(o.Query)
			clear(o.Spread)
		}
	}
	for rule := range pages.Random + 1 {
		r, p := s.prunable(t, vec.Native(), 2, rule)
		r.expectKept(p, func(layer, head int, keys []vector) vector {
			return mapped(make(vector, len(keys)), func(i int, _ float64) float64 {
				return vector{pages.Scored: 0, pages.Latest: float64(i), pages.Random: float64(batch.Lot(p.Position, layer, head, i))}[rule]
			})
		})
	}
}

// Each token is encoded on its own, so moving tokens must give the bytes of a page that held them from the start.
func TestAMovedTokenKeepsItsBytes(t *testing.T) {
	const tokens = 32
	random := seeded(5)
	for range 300 {
		dim := oneOf(random, 16, 48, 64, 80)
		f := randomFormat(random, true, dim, tokens)
		if !f.Compressed() || (kvplan.Pair{Keys: f, Values: f}).SharedByPage() != nil {
			continue
		}
		c, y, order := codec.New(f, true, dim, tokens), make([]float32, tokens*dim), random.Perm(tokens)
		for i := range y {
			y[i] = float32(random.NormFloat64())
		}
		encode := func(y []float32) []byte {
			packed := make([]byte, f.PackedBytes(dim, tokens), f.PackedBytes(dim, tokens)+codec.Slack)
			c.Encode(packed, y, codec.NewScratch(vec.Native(), dim, tokens))
			return packed
		}
		source := encode(y)
		got, shuffled := bytes.Repeat([]byte{0xa5}, len(source)), make([]float32, len(y))
		for from, to := range order {
			c.Move(got, to, source, from)
			copy(shuffled[to*dim:][:dim], y[from*dim:])
		}
		if !bytes.Equal(got, encode(shuffled)) {
			t.Fatalf("format %s at head dim %d: the bytes differ", f.Name, dim)
		}
	}
}

func TestBadPruningsAreRefused(t *testing.T) {
	s, _ := evictingSetup(t, seeded(1))
	s.plan.Heads[1][0].Outlooks = nil
	r, good := s.prunable(t, vec.Native(), 1, pages.Latest)
	for want, p := range map[string]batch.Prune{
		"outside the pool":  {From: good.From, To: []int32{-1}, Rule: pages.Latest},
		"3 pages into 3":    {From: good.From, To: good.From, Rule: pages.Latest},
		"unknown rule":      {From: good.From, To: good.To, Rule: 3},
		"evicting by centr": {From: good.From, To: good.To},
	} {
		_, err := r.Step(&batch.Step{Prunes: []batch.Prune{p}})
		wantError(t, err, want)
	}
	s.plan.Sparsity = pages.Sparsity{}
	r, good = s.prunable(t, vec.Native(), 1, pages.Latest)
	_, err := r.Step(&batch.Step{Prunes: []batch.Prune{good}})
	wantError(t, err, "evicts no tokens")
}
