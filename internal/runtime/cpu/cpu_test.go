package cpu

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

var smallLimits = batch.Limits{Rows: 64, Sequences: 2, Context: 400}

func smallSetup(t *testing.T, keys, values string) setup {
	t.Helper()
	return newSetup(newShape(2, 20, 30, 4, 2, 16, 35), seeded(1), pairOf(keys, values))
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestStepAllocatesNothing(t *testing.T) {
	eachRandomSetup(t, 16, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		length := coldLength(s.plan.Geometry)
		r := s.start(t, ops, 3, batch.Limits{Rows: length + 1, Sequences: 2, Context: length + spanTokens}, random)
		long, short := &sequence{tokens: make([]int32, spanTokens+length)}, &sequence{tokens: make([]int32, length)}
		for long.done < spanTokens {
			r.step(r.next(long, length))
		}
		step := &batch.Step{Chunks: []batch.Chunk{r.next(long, 1), r.next(short, length)}}
		step.Chunks[0].Sampling, step.Chunks[0].History = batch.Sampling{
			Temperature: 1, TopK: 9, TopP: 0.5, Frequency: 1, Bias: map[int32]float32{2: 1}, TopLogProbs: 3,
		}, batch.History{{Token: 1, Count: 2}}
		logits := make([]float32, 3*s.shape.Vocab)
		allocations := testing.AllocsPerRun(2, func() {
			if _, err := r.Step(step); err != nil || r.Logits(1, logits) != nil {
				t.Fatal("the step failed: ", err)
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations a step", allocations)
		}
	})
}

func TestPagesHaveNoPadding(t *testing.T) {
	eachRandomSetup(t, 16, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		dim, g := s.shape.HeadDim, s.plan.Geometry
		var want backend.Memory
		for _, head := range slices.Concat(s.plan.Heads...) {
			want.ExactPageBytes += int64(4 * dim * g.PageTokens)
			for tier, pair := range head.Tiers[:g.Tiers] {
				want.ColdPageBytes[tier] += int64(pair.Keys.PackedBytes(dim, g.PageTokens) + pair.Values.PackedBytes(dim, g.PageTokens))
			}
		}
		got := s.start(t, ops, 1, smallLimits, random).Memory()
		if want.FreeBytes = got.FreeBytes; got != want || got.FreeBytes <= 0 {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestPagesOutsideTheWindowAreNotRead(t *testing.T) {
	s := smallSetup(t, "int4", "vq4")
	s.shape.Windows = []int{40, 33}
	tokens := randomTokens(seeded(1), 300, s.shape.Vocab)
	want := decodeAlone(t, s, vec.Native(), tokens)
	r, seq := s.start(t, vec.Native(), 2, smallLimits, seeded(1)), &sequence{tokens: tokens}
	for seq.done < len(tokens) {
		chunk := r.next(seq, oneOf(seeded(uint64(seq.done)), 1, min(len(tokens)-seq.done, 30)))
		for form, table := range seq.tables[:2] {
			for _, page := range table[:max(0, chunk.Start-39)/16] {
				if pool := &r.cache.pools[form]; page != pages.None {
					poison(pool.data[int(page)*pool.pageBytes:][:pool.pageBytes])
				}
			}
		}
		if got := r.step(chunk)[0]; got != want[seq.done-1].sampled {
			t.Fatalf("after %d tokens: drew %v, want %v", seq.done, got, want[seq.done-1].sampled)
		}
	}
}

func TestBadLogitsAreRefused(t *testing.T) {
	s := smallSetup(t, "f16", "f16")
	r, row := s.start(t, vec.Native(), 1, smallLimits, seeded(1)), make([]float32, s.shape.Vocab)
	wantError(t, r.Logits(0, row), "the last step's 0")
	r.step(r.next(&sequence{tokens: make([]int32, 3)}, 3))
	for _, first := range []int{-1, 3, math.MaxInt} {
		wantError(t, r.Logits(first, row), "the last step's 3")
	}
	wantError(t, r.Logits(0, row[1:]), "whole rows")
	poison(s.weights.Head.Data[:4])
	wantError(t, r.Logits(2, row), "not finite")
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	wantError(t, r.Logits(0, row), "closed")
}

func TestPoolBudget(t *testing.T) {
	for _, c := range [][4]int64{{1000, 300, 100, 500}, {1000, 5000, 100, 100}, {100, 10, 200, 0}} {
		if got := poolBudget(c[0], c[1], c[2]); got != c[3] {
			t.Errorf("poolBudget%v = %d, want %d", c[:3], got, c[3])
		}
	}
}

func TestNaNWeightsSpoilTheDraw(t *testing.T) {
	for name, ops := range implementations {
		for _, format := range []string{"f16", "vq4"} {
			for i := range tensors(smallSetup(t, format, format).shape, smallSetup(t, format, format).weights) {
				s := smallSetup(t, format, format)
				damaged := tensors(s.shape, s.weights)[i]
				poison(damaged.Data[:4])
				r := s.start(t, ops, 1, smallLimits, seeded(1))
				sampled, err := r.Step(&batch.Step{Chunks: []batch.Chunk{r.next(&sequence{tokens: make([]int32, 50)}, 50)}})
				if err != nil || !errors.Is(backend.CheckDraw(&sampled[0], s.shape.Vocab), backend.ErrNotFinite) {
					t.Errorf("%s, %s, NaN in the %s weights: got %v and %v", name, format, damaged.name, sampled, err)
				}
			}
		}
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*backend.Config){
		"not positive":          func(c *backend.Config) { c.Shape.KVHeads = 0 },
		"cannot share":          func(c *backend.Config) { c.Shape.KVHeads = 3 },
		"RoPE frequencies":      func(c *backend.Config) { c.Shape.HeadDim = 7 },
		"weights for 2":         func(c *backend.Config) { c.Shape.Layers = 3 },
		"not all positive":      func(c *backend.Config) { c.Limits.Rows = 0 },
		"MiB are free":          func(c *backend.Config) { c.Limits.Rows = math.MaxInt },
		"the up weights":        func(c *backend.Config) { c.Weights.Layers[1].Up.Data = nil },
		"sliding windows":       func(c *backend.Config) { c.Shape.Windows = []int{4} },
		"for 2 layers":          func(c *backend.Config) { c.Plan = nil },
		"for 2 KV heads":        func(c *backend.Config) { c.Plan.Heads[1] = nil },
		"geometry":              func(c *backend.Config) { c.Plan.Geometry.PageTokens = 24 },
		"suit 2 cold tiers":     func(c *backend.Config) { c.Plan.Geometry.Tiers = 2 },
		"needs a cold tier":     func(c *backend.Config) { c.Plan.Geometry.Tiers = 0 },
		"one for head dim 16":   func(c *backend.Config) { c.Plan.Heads[1][1].Map = &kvplan.KeyMap{} },
		"needs calibration":     func(c *backend.Config) { c.Plan.Heads[0][0].Coldest().Keys.Basis = kernel.CalibratedBasis },
		"head dims up to 4":     func(c *backend.Config) { c.Plan.Heads[0][0].Coldest().Keys.Signs = "+-+-" },
		"tq3 is inconsistent":   func(c *backend.Config) { c.Plan.Heads[0][0].Coldest().Values.Entries = nil },
		"different exact pages": func(c *backend.Config) { c.Plan = uniform(c.Shape, pairOf("bf16", "f16"), pairOf("vq4", "vq4")) },
		"a multiple of 16": func(c *backend.Config) {
			c.Shape = newShape(2, 8, 8, 2, 2, 6, 8)
			c.Weights = model.Random(c.Shape, 1)
		},
	} {
		config := smallSetup(t, "vq4", "tq3").config(smallLimits)
		damage(&config)
		_, err := New(config, 1)
		wantError(t, err, text)
	}
}

func TestBadStepsAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*batch.Chunk){
		"past the limits":                       func(c *batch.Chunk) { c.Tokens = make([]int32, 65) },
		"0 tokens":                              func(c *batch.Chunk) { c.Tokens = nil },
		"within the context":                    func(c *batch.Chunk) { c.Start = 390 },
		"token 35 is outside":                   func(c *batch.Chunk) { c.Tokens[2] = 35 },
		"token -1 is outside":                   func(c *batch.Chunk) { c.Tokens[0] = -1 },
		"page 0 has no place in the exact":      func(c *batch.Chunk) { c.Exact[0] = pages.None },
		"page 4 has no place in the exact":      func(c *batch.Chunk) { c.Exact = c.Exact[:4] },
		"page 1 has no place in the first cold": func(c *batch.Chunk) { c.Cold[0][1] = 1000 },
		"page 4 has no place in the first cold": func(c *batch.Chunk) { c.Cold[0][4] = pages.None },
	} {
		r := smallSetup(t, "vq4", "f16").start(t, vec.Native(), 1, smallLimits, seeded(1))
		seq := &sequence{tokens: make([]int32, 80)}
		r.step(r.next(seq, 60))
		chunk := r.next(seq, 20)
		damage(&chunk)
		_, err := r.Step(&batch.Step{Chunks: []batch.Chunk{chunk}})
		wantError(t, err, text)
	}
}

func TestCallsOutOfOrderAreRefused(t *testing.T) {
	s := smallSetup(t, "f16", "f16")
	b, err := New(s.config(smallLimits), 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = b.Step(&batch.Step{})
	wantError(t, err, "no KV cache")
	wantError(t, b.Reserve(pages.Counts{Exact: 1, Cold: [pages.MaxTiers]int{1}}), "page counts")
	wantError(t, b.Reserve(pages.Counts{}), "page counts")
	wantError(t, b.Reserve(pages.Counts{Exact: math.MaxInt}), "cannot reserve")
	if err := b.Reserve(pages.Counts{Exact: 1}); err != nil {
		t.Fatal(err)
	}
	wantError(t, b.Reserve(pages.Counts{Exact: 1}), "already")
	if err := errors.Join(b.Close(), b.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = b.Step(&batch.Step{})
	wantError(t, err, "no KV cache")
	wantError(t, b.Reserve(pages.Counts{Exact: 1}), "closed")
}

func TestLikeliest(t *testing.T) {
	inf := float32(math.Inf(1))
	for want, cases := range map[int][][]float32{
		1:       {{-3, 2, 0, 2}, {-math.MaxFloat32, math.MaxFloat32}},
		0:       {{0}, {-1, -1}},
		noToken: {{0, inf}, {-inf, 0}, {1, inf - inf}},
	} {
		for _, logits := range cases {
			if got := likeliest(logits); got != want {
				t.Errorf("likeliest(%v) = %d, want %d", logits, got, want)
			}
		}
	}
}

func TestDrawFollowsItsFormula(t *testing.T) {
	random := seeded(1)
	for seed := range uint32(600) {
		temperature := []float32{math.SmallestNonzeroFloat32, 0.1, 1, 3, math.MaxFloat32}[seed%5]
		logits, wide := make([]float32, 300), make(vector, 300)
		for i := range logits {
			logits[i] = float32(2 * random.NormFloat64())
			wide[i] = float64(logits[i])
		}
		scores := drawScores(wide, temperature, seed)
		if got, want := drawToken(logits, likeliest(logits), minusInfinity, &batch.Chunk{Sampling: batch.Sampling{Temperature: temperature}, Seed: seed}), slices.Index(scores, slices.Max(scores)); got != want {
			t.Fatalf("seed %d: drew %d, want %d", seed, got, want)
		}
	}
}

func TestPoolRunsEachTaskOnce(t *testing.T) {
	p := newPool(make([]struct{}, 9))
	defer p.close()
	random := seeded(1)
	for job := range 3000 {
		calls := make([]atomic.Int32, random.IntN(40))
		p.run(len(calls), func(_ struct{}, i int) { calls[i].Add(1) })
		for i := range calls {
			if n := calls[i].Load(); n != 1 {
				t.Fatalf("job %d: task %d ran %d times", job, i, n)
			}
		}
	}
}

func TestIdleHelpersSleepAndWake(t *testing.T) {
	const threads = 4
	p := newPool(make([]struct{}, threads))
	defer p.close()
	for range 3 {
		for i := range p.helpers {
			for !spin(p.helpers[i].asleep.Load) {
				continue
			}
		}
		// No task ends until every thread holds one.
		var arrived atomic.Int32
		all := make(chan struct{})
		p.run(threads, func(struct{}, int) {
			if arrived.Add(1) == threads {
				close(all)
			}
			<-all
		})
		if arrived.Load() != threads {
			t.Fatalf("%d of %d tasks ran", arrived.Load(), threads)
		}
	}
}

func TestATasksPanicReachesTheCaller(t *testing.T) {
	p := newPool([]bool{false, true})
	defer p.close()
	defer func() {
		if got, _ := recover().(*taskPanic); got == nil || got.value != "planted" {
			t.Errorf("the caller saw %v", got)
		}
	}()
	helped := make(chan struct{}, 2)
	p.run(2, func(helper bool, _ int) {
		if helper {
			helped <- struct{}{}
			panic("planted")
		}
		<-helped
	})
}
