package cpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// The reference is plain float64, written from the formulas. It keeps every key
// and value as the vector that each of its stored forms stands for.

type vector = []float64

func inner(a, b vector) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func mapped(x vector, f func(i int, v float64) float64) vector {
	y := make(vector, len(x))
	for i, v := range x {
		y[i] = f(i, v)
	}
	return y
}

func rowOf(m model.Matrix, row int) vector {
	return mapped(make(vector, m.Cols), func(i int, _ float64) float64 {
		data := m.Data[(row*m.Cols+i)*m.DType.Size():]
		switch m.DType {
		case model.F16:
			return float64(half.FromF16(binary.LittleEndian.Uint16(data)))
		case model.BF16:
			return float64(half.FromBF16(binary.LittleEndian.Uint16(data)))
		default:
			return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
		}
	})
}

func times(m model.Matrix, x vector) vector {
	return mapped(make(vector, m.Rows), func(row int, _ float64) float64 { return inner(rowOf(m, row), x) })
}

func timesM(x vector) vector {
	n := 1 << bits.TrailingZeros(uint(len(x)))
	m := len(x) / n
	weights := mapped(make(vector, m), func(a int, _ float64) float64 {
		return math.Cos(2*math.Pi*float64(a)/float64(m)) + math.Sin(2*math.Pi*float64(a)/float64(m))
	})
	return mapped(x, func(i int, _ float64) (sum float64) {
		for j, v := range x {
			sum += weights[(i/n)*(j/n)%m] * float64(1-bits.OnesCount(uint((i%n)&(j%n)))%2*2) * v
		}
		return sum
	})
}

func timesS(f *kernel.Format, x vector) vector {
	return mapped(x, func(i int, v float64) float64 { return v * float64(','-int(f.Signs[i])) })
}

// rotated returns M·S·x·scale, or x if the format has no rotation.
func rotated(f *kernel.Format, x vector, scale float64) vector {
	if !f.Rotated() {
		return x
	}
	return scaled(timesM(timesS(f, x)), scale)
}

func timesSquare(x vector, matrix []float32) vector {
	return combination(x, slices.Collect(slices.Chunk(widened(matrix), len(x))))
}

func logSoftmax(x vector) vector {
	peak, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - peak)
	}
	return mapped(x, func(_ int, v float64) float64 { return v - peak - math.Log(sum) })
}

type reference struct {
	setup
	t *testing.T
	// past is indexed by layer, KV head and side, then by form and position.
	past     map[sideID]*[maxForms][]vector
	position int
	// picks is that of the current token's chunk.
	picks int
	// written returns what the back end stored for the current token, and
	// observed what it showed of a layer.
	written  func(sideID) vector
	observed func(layer, width int) vector
}

type sideID struct {
	layer, head int
	keys        bool
}

func (id sideID) format(pair kvplan.Pair) *kernel.Format {
	if id.keys {
		return pair.Keys
	}
	return pair.Values
}

// write stores x in every form. It checks that the back end's exact values are x
// within rounding, and goes on with those: one that rounded the other way could
// tip the choice of a code.
func (r *reference) write(id sideID, x vector) {
	head, tokens := &r.plan.Heads[id.layer][id.head], r.plan.Geometry.PageTokens
	coldest := id.format(head.Coldest())
	y, got, code := rotated(coldest, x, 1/float64(len(x))), r.written(id), coldest.ExactCode()
	noise := 2e-5 * math.Sqrt(inner(y, y))
	for d, v := range y {
		if !(rounded(code, v-noise) <= got[d] && got[d] <= rounded(code, v+noise)) {
			r.t.Fatalf("%+v, position %d, channel %d: stored %v, want %v", id, r.position, d, got[d], v)
		}
	}
	if r.past[id] == nil {
		r.past[id] = new([maxForms][]vector)
	}
	forms := r.past[id]
	if forms[exact] = append(forms[exact], got); len(forms[exact])%tokens != 0 {
		return
	}
	page := slices.Clone(forms[exact][len(forms[exact])-tokens:])
	for tier := range r.plan.Geometry.Tiers {
		cold := coldPage(id.format(head.Tiers[tier]), page, id.keys)
		forms[1+tier] = append(forms[1+tier], cold...)
		for t := range page {
			page[t] = roundedAll(code, cold[t])
		}
	}
}

// read returns an earlier token in the form in which the current one sees it.
func (r *reference) read(id sideID, position int) vector {
	g, form := r.plan.Geometry, exact
	if page := position / g.PageTokens; page >= g.SinkPages {
		age := r.position/g.PageTokens - page
		for form < g.Tiers && age > g.RecentPages+sum(g.TierPages[:form]) {
			form++
		}
	}
	return r.past[id][form][position]
}

func (r *reference) attend(query vector, a model.Attention, layer, h int, leftOut []int) vector {
	head, first := &r.plan.Heads[layer][h], 0
	if head.Map != nil {
		query = timesSquare(query, head.Map.Queries)
	}
	query = rotated(head.Coldest().Keys, query, 1)
	if a.Window > 0 {
		first = max(0, r.position-a.Window+1)
	}
	var scores vector
	var values []vector
	for position := first; position <= r.position; position++ {
		if slices.Contains(leftOut, position/r.plan.Geometry.PageTokens) {
			continue
		}
		score := capped(inner(query, r.read(sideID{layer, h, true}, position))*float64(a.ScoreScale), a.SoftCap)
		scores, values = append(scores, score), append(values, r.read(sideID{layer, h, false}, position))
	}
	out := combination(mapped(logSoftmax(scores), func(_ int, v float64) float64 { return math.Exp(v) }), values)
	if f := head.Coldest().Values; f.Rotated() {
		return timesS(f, timesM(out))
	}
	return out
}

// exactToken reads one token of a sequence's exact pages.
func (r *rig) exactToken(seq *sequence, id sideID, position int) vector {
	s, tokens := &r.cache.heads[id.layer][id.head].values, r.cache.geometry.PageTokens
	if id.keys {
		s = &r.cache.heads[id.layer][id.head].keys
	}
	page, y := r.cache.stored(s, exact, seq.tables[exact][position/tokens]), make([]float32, s.headDim)
	first, step := s.locate(position % tokens)
	for d := range y {
		vec.Widen(y[d:d+1], page[2*(first+d*step):], s.dtype)
	}
	return widened(y)
}

// agreeWithReference runs a sequence in random chunks, and compares every row.
func agreeWithReference(t *testing.T, s setup, ops vec.Ops, length int) {
	t.Helper()
	random := seeded(uint64(length))
	seq := &sequence{tokens: randomTokens(random, length, s.shape.Vocab)}
	agreeWithWeights(t, s, ops, seq, random, func(int) *model.Weights { return s.weights })
}

// agreeWithWeights gives the reference plain weights for each position.
func agreeWithWeights(t *testing.T, s setup, ops vec.Ops, seq *sequence, random *rand.Rand, weightsAt func(int) *model.Weights) {
	t.Helper()
	const tolerance = 5e-4
	length := len(seq.tokens)
	r := s.start(t, ops, 2, batch.Limits{Rows: 70, Sequences: 1, Context: length}, random)
	shown := make([]vector, s.shape.Layers)
	r.observe = func(layer int, qkv []float32) { shown[layer] = widened(qkv) }
	ref := &reference{setup: s, t: t, past: map[sideID]*[maxForms][]vector{}}
	ref.written = func(id sideID) vector { return r.exactToken(seq, id, ref.position) }
	ref.observed = func(layer, width int) vector { return shown[layer][len(shown[layer])-(seq.done-ref.position)*width:] }
	for seq.done < length {
		chunk := r.next(seq, min(length-seq.done, 1+random.IntN(2)*random.IntN(70)))
		got := r.step(chunk)[0]
		var want vector
		for row, logits := range r.logitsOf(0, len(chunk.Tokens)) {
			ref.weights, ref.picks = weightsAt(ref.position), chunk.Picks
			want = ref.feed(chunk.Tokens[row], seq.givenAt(ref.position))
			for token, v := range logSoftmax(widened(logits)) {
				if !(math.Abs(v-want[token]) <= tolerance) {
					t.Fatalf("after %d tokens: log-probability %v, want %v", ref.position, v, want[token])
				}
			}
		}
		if nats := -inner(want, mapped(want, func(_ int, v float64) float64 { return math.Exp(v) })); s.shape.TopRank() > 0 && !(math.Abs(float64(got.Entropy)-nats) <= tolerance) {
			t.Fatalf("after %d tokens: entropy %v, want %v", seq.done, got.Entropy, nats)
		}
		scores := drawScores(want, chunk.Temperature, chunk.Seed)
		if !(math.Abs(float64(got.LogProb)-want[got.Token]) <= tolerance) || scores[got.Token] < slices.Max(scores)-2*tolerance {
			t.Fatalf("after %d tokens: drew %+v from %v", seq.done, got, want)
		}
	}
}

func drawScores(logits vector, temperature float32, seed uint32) vector {
	if temperature == 0 {
		return logits
	}
	return mapped(logits, func(i int, v float64) float64 {
		return v/float64(temperature) - math.Log(-math.Log(float64(batch.Noise(seed, uint32(i)))))
	})
}

func TestExactCacheMatchesReferenceInAnyShape(t *testing.T) {
	for i, c := range []struct {
		shape  *model.Shape
		length int
	}{
		{newShape(2, 32, 64, 4, 2, 16, 64), 70},
		{newShape(3, 27, 35, 7, 1, 6, 51), 50},
		{newShape(2, 5, 3, 1, 1, 2, 3), 20},
		{newShape(1, 19, 275, 2, 2, 150, 17), 35},
		{newShape(2, 16, 16, 2, 1, 10, 30), 2*spanTokens + 30},
	} {
		for name, ops := range implementations {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				s := newSetup(c.shape, seeded(uint64(i)), pairOf("f16", "f16"))
				s.plan.Heads[0][0].Map = randomMap(seeded(1), c.shape.HeadDim, true)
				agreeWithReference(t, s, ops, c.length)
			})
		}
	}
}

// eachRandomSetup gives every fourth setup to the portable loops, which are slow.
func eachRandomSetup(t *testing.T, count int, test func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand)) {
	t.Helper()
	for seed := range uint64(count) {
		name, random := []string{"native", "native", "native", "portable"}[seed%4], seeded(seed)
		t.Run(fmt.Sprint(name, seed), func(t *testing.T) { test(t, randomSetup(random), implementations[name], random) })
	}
}

func TestRandomPlansMatchReference(t *testing.T) {
	eachRandomSetup(t, 32, func(t *testing.T, s setup, ops vec.Ops, _ *rand.Rand) {
		t.Helper()
		agreeWithReference(t, s, ops, coldLength(s.plan.Geometry))
	})
}

// The last tokens see no token of the first span, and lie in the same tile as some that do.
func TestWindowsAcrossSpansMatchReference(t *testing.T) {
	shape := newShape(2, 12, 8, 2, 1, 16, 9)
	shape.Windows = []int{spanTokens + 9, 7}
	agreeWithReference(t, newSetup(shape, seeded(1), pairOf("int8", "fp8"), pairOf("vq4", "int4")), vec.Native(), 2*spanTokens+50)
}

func TestZeroAndHugeVectorsMatchReference(t *testing.T) {
	for _, formats := range []kvplan.Pair{pairOf("f16", "f16"), pairOf("vq4", "tq3"), pairOf("int4", "fp8"), pairOf("fp8", "int8")} {
		s := newSetup(newShape(1, 16, 16, 2, 1, 16, 8), seeded(3), formats)
		// Token 0 has zero keys and values, and the values of the others saturate.
		clear(s.weights.Embedding.Data[:s.shape.Hidden*s.weights.Embedding.DType.Size()])
		value := &s.weights.Layers[0].Value
		var huge []float32
		for row := range value.Rows {
			for _, v := range rowOf(*value, row) {
				huge = append(huge, float32(v*3e5))
			}
		}
		value.DType = model.F32
		value.Data, _ = binary.Append(nil, binary.LittleEndian, huge)
		agreeWithReference(t, s, vec.Native(), 100)
	}
}
