package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/internal/vec"
)

// dequantised returns float weights that equal what the setup's quantised ones stand for.
func dequantised(s setup) setup {
	weights, bits := *s.weights, s.format.IndexBits()
	weights.Layers = slices.Clone(weights.Layers)
	for i := range weights.Layers {
		detach(&weights.Layers[i])
		for _, m := range packable(&weights.Layers[i]) {
			if m.Rows == 0 {
				continue
			}
			all := make([]float32, m.Rows*m.Cols)
			vec.Widen(all, m.Data, m.DType)
			for row := range slices.Chunk(all, m.Cols) {
				codes, numbers := make([]uint8, m.Cols), make([]uint32, vec.Groups(m.Cols))
				quant.Row(bits, row, codes, numbers)
				for k, code := range codes {
					scale, offset := vec.SplitNumbers(numbers[k/vec.Group])
					row[k] = scale*float32(int(code)-1<<(bits-1)) + offset
				}
			}
			m.DType, m.Data = model.F32, vec.Bytes(all)
		}
	}
	return setup{shape: s.shape, weights: &weights, plan: s.plan}
}

func eachQuantisedSetup(t *testing.T, test func(t *testing.T, s setup, ops vec.Ops)) {
	t.Helper()
	for i, shape := range []*model.Shape{newShape(2, 64, 160, 4, 2, 16, 64), newShape(2, 37, 75, 7, 1, 6, 51)} {
		for _, format := range []string{"int8", "int4"} {
			for name, ops := range implementations {
				s := newSetup(shape, seeded(uint64(i)), pairOf("f16", "f16"))
				s.format = named(format)
				t.Run(fmt.Sprint(name, i, format), func(t *testing.T) { test(t, s, ops) })
			}
		}
	}
}

func TestQuantisedWeightsActAsTheirValues(t *testing.T) {
	// Inputs have 16 bits, and a change that small can round a key the other way.
	const tolerance = 5e-3
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		tokens := randomTokens(seeded(1), 20, s.shape.Vocab)
		got, want := decodeAlone(t, s, ops, tokens), decodeAlone(t, dequantised(s), ops, tokens)
		for position := range tokens {
			for token, logit := range got[position].logits {
				if want := want[position].logits[token]; !(math.Abs(float64(logit-want)) <= tolerance) {
					t.Fatalf("at position %d: logit %v, want %v", position, logit, want)
				}
			}
		}
	})
}

func TestQuantisedResultsDependOnTokensAlone(t *testing.T) {
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		random := seeded(2)
		prompts := [][]int32{randomTokens(random, 60, s.shape.Vocab), randomTokens(random, 17, s.shape.Vocab)}
		want := [][]outcome{decodeAlone(t, s, ops, prompts[0]), decodeAlone(t, s, ops, prompts[1])}
		for _, threads := range []int{2, 5} {
			checkRandomSchedule(t, s, ops, threads, prompts, want, random)
		}
	})
}

func TestQuantisedStepAllocatesNothing(t *testing.T) {
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		r := s.start(t, ops, 2, smallLimits, seeded(1))
		step := &batch.Step{Chunks: []batch.Chunk{r.next(&sequence{tokens: make([]int32, 7)}, 7)}}
		if allocations := testing.AllocsPerRun(2, func() { _, _ = r.Step(step) }); allocations != 0 {
			t.Errorf("%v allocations a step", allocations)
		}
	})
}

func TestDamagedWeightsShowWhenQuantised(t *testing.T) {
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		poison(s.weights.Layers[0].Up.Data[:4])
		r := s.start(t, ops, 1, smallLimits, seeded(1))
		sampled, err := r.Step(&batch.Step{Chunks: []batch.Chunk{r.next(&sequence{tokens: make([]int32, 2)}, 2)}})
		if err != nil {
			t.Fatal(err)
		}
		wantError(t, backend.CheckDraw(&sampled[0], s.shape.Vocab), "not finite")
	})
}

func TestOtherWeightFormatsAreRefused(t *testing.T) {
	s := smallSetup(t, "f16", "f16")
	s.format = named("vq4")
	_, err := New(s.config(smallLimits), 1)
	wantError(t, err, "cannot be quantised to format vq4")
}

func TestStoredCodesActAsRoundingAtLoad(t *testing.T) {
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		tokens := randomTokens(seeded(1), 4, s.shape.Vocab)
		want := decodeAlone(t, s, ops, tokens)
		for i := range s.weights.Layers {
			for _, m := range s.weights.Layers[i].Matrices() {
				*m = quant.Store(*m, s.format.IndexBits())
			}
		}
		for position, got := range decodeAlone(t, s, ops, tokens) {
			if !slices.Equal(got.logits, want[position].logits) {
				t.Fatalf("the logits differ at position %d", position)
			}
		}
	})
}
