package cpu

import (
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

var smallLimits = batch.Limits{Rows: 64, Sequences: 2, Context: 400}

func smallSetup(t *testing.T, keys, values string) setup {
	t.Helper()
	s := newSetup(newShape(2, 20, 30, 4, 2, 8, 35), pairOf(builtIn(t), keys, values), seeded(1))
	s.geometry.SinkPages, s.geometry.RecentPages = 1, 1
	return s
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func TestStepAllocatesNothing(t *testing.T) {
	for name, ops := range implementations {
		r := smallSetup(t, "vq4", "tq3").start(t, ops, 3, smallLimits, seeded(1))
		long, short := &sequence{tokens: make([]int32, 400)}, &sequence{tokens: make([]int32, 40)}
		for range 5 {
			r.step(r.next(long, 60))
		}
		step := &batch.Step{Chunks: []batch.Chunk{r.next(long, 1), r.next(short, 40)}}
		allocations := testing.AllocsPerRun(20, func() {
			if _, err := r.Step(step); err != nil {
				t.Fatal(err)
			}
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations a step", name, allocations)
		}
	}
}

func TestPagesAreCodesAndScales(t *testing.T) {
	for _, formats := range formatPairs(t) {
		s := newSetup(newShape(3, 8, 8, 2, 2, 20, 8), formats, seeded(1))
		want := backend.Memory{PageTokens: 16, ExactPageBytes: 3 * 2 * 16 * 20 * 4}
		if formats.compressed() {
			bits := 20 * (formats.keys.Bits + formats.values.Bits)
			for _, compressed := range []bool{formats.keys.Compressed(), formats.values.Compressed()} {
				if compressed {
					bits += 16
				}
			}
			want.ColdPageBytes = int64(3 * 2 * 16 * bits / 8)
		}
		got := s.start(t, vec.Native(), 1, smallLimits, seeded(1)).Memory()
		if want.FreeBytes = got.FreeBytes; got != want || got.FreeBytes <= 0 {
			t.Errorf("%v: got %+v, want %+v", formats, got, want)
		}
	}
}

func TestPoolBudget(t *testing.T) {
	for _, c := range [][4]int64{{1000, 300, 100, 500}, {1000, 5000, 100, 100}, {100, 10, 200, 0}} {
		if got := poolBudget(c[0], c[1], c[2]); got != c[3] {
			t.Errorf("poolBudget%v = %d, want %d", c[:3], got, c[3])
		}
	}
}

func TestNaNWeightsAreAnError(t *testing.T) {
	for name, ops := range implementations {
		for _, format := range []string{"f16", "vq4"} {
			for i := range tensors(smallSetup(t, format, format).shape, smallSetup(t, format, format).weights) {
				s := smallSetup(t, format, format)
				damaged := tensors(s.shape, s.weights)[i]
				poison(damaged.Data[:4])
				r := s.start(t, ops, 1, smallLimits, seeded(1))
				_, err := r.Step(&batch.Step{Chunks: []batch.Chunk{r.next(&sequence{tokens: make([]int32, 50)}, 50)}})
				if !errors.Is(err, errNotFinite) {
					t.Errorf("%s, %s, NaN in the %s weights: got error %v", name, format, damaged.name, err)
				}
			}
		}
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*backend.Config){
		"not positive":        func(c *backend.Config) { c.Shape.KVHeads = 0 },
		"cannot share":        func(c *backend.Config) { c.Shape.KVHeads = 3 },
		"RoPE frequencies":    func(c *backend.Config) { c.Shape.HeadDim = 7 },
		"weights for 2":       func(c *backend.Config) { c.Shape.Layers = 3 },
		"not all positive":    func(c *backend.Config) { c.Limits.Rows = 0 },
		"MiB are free":        func(c *backend.Config) { c.Limits.Rows = math.MaxInt },
		"the up weights":      func(c *backend.Config) { c.Weights.Layers[1].Up.Data = nil },
		"head dims up to 4":   func(c *backend.Config) { c.Keys.Signs = "+-+-" },
		"vq2 is inconsistent": func(c *backend.Config) { c.Values.Entries = nil },
		"a multiple of 4": func(c *backend.Config) {
			c.Shape = newShape(1, 8, 8, 1, 1, 6, 8)
			c.Weights = model.Random(c.Shape, 1)
		},
	} {
		config := smallSetup(t, "vq4", "vq2").config(smallLimits)
		damage(&config)
		_, err := New(config, 1)
		wantError(t, err, text)
	}
}

func TestBadStepsAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*batch.Chunk){
		"past the limits":                  func(c *batch.Chunk) { c.Tokens = make([]int32, 65) },
		"0 tokens":                         func(c *batch.Chunk) { c.Tokens = nil },
		"within the context":               func(c *batch.Chunk) { c.Start = 390 },
		"token 35 is outside":              func(c *batch.Chunk) { c.Tokens[2] = 35 },
		"token -1 is outside":              func(c *batch.Chunk) { c.Tokens[0] = -1 },
		"page 0 has no place in the exact": func(c *batch.Chunk) { c.Exact[0] = pages.None },
		"page 4 has no place in the exact": func(c *batch.Chunk) { c.Exact = c.Exact[:4] },
		"page 1 has no place in the cold":  func(c *batch.Chunk) { c.Cold[1] = 1000 },
		"page 4 has no place in the cold":  func(c *batch.Chunk) { c.Cold[4] = pages.None },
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
	wantError(t, b.Reserve(pages.Geometry{PageTokens: 32}, pages.Counts{Exact: 1}), "geometry")
	wantError(t, b.Reserve(s.geometry, pages.Counts{}), "page counts")
	wantError(t, b.Reserve(s.geometry, pages.Counts{Exact: math.MaxInt}), "cannot reserve")
	if err := b.Reserve(s.geometry, pages.Counts{Exact: 1}); err != nil {
		t.Fatal(err)
	}
	wantError(t, b.Reserve(s.geometry, pages.Counts{Exact: 1}), "already")
	if err := errors.Join(b.Close(), b.Close()); err != nil {
		t.Fatal(err)
	}
	_, err = b.Step(&batch.Step{})
	wantError(t, err, "no KV cache")
	wantError(t, b.Reserve(s.geometry, pages.Counts{Exact: 1}), "closed")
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
		if got, want := drawToken(logits, likeliest(logits), float64(temperature), seed), slices.Index(scores, slices.Max(scores)); got != want {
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
