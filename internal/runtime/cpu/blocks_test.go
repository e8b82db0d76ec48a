package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
)

// familySetup gives each head formats of its own, in two cold tiers.
func familySetup(family modeltest.Family, random *rand.Rand) setup {
	shape, weights := family.Make(random, modeltest.Sizes{Hidden: 21, Intermediate: 19, HeadDim: 16, Vocab: 37})
	g := pages.Geometry{PageTokens: 16, Tiers: 2, SinkPages: random.IntN(2), TierPages: [2]int{1, 1}}
	plan := &kvplan.Plan{Geometry: g}
	for _, a := range shape.Attention() {
		heads := make([]kvplan.Head, a.KVHeads)
		for h := range heads {
			keys, values := randomTiers(random, true, a.HeadDim, g), randomTiers(random, false, a.HeadDim, g)
			heads[h].Tiers = []kvplan.Pair{{Keys: keys[0], Values: values[0]}, {Keys: keys[1], Values: values[1]}}
			if keys[1].Calibrated() || h == 0 {
				heads[h].Map = randomMap(random, a.HeadDim, true)
			}
		}
		plan.Heads = append(plan.Heads, heads)
	}
	return setup{shape: shape, weights: weights, plan: plan}
}

func eachFamily(t *testing.T, test func(t *testing.T, s setup, random *rand.Rand)) {
	t.Helper()
	for i, family := range modeltest.Families {
		random := seeded(uint64(i))
		t.Run(family.Name, func(t *testing.T) { test(t, familySetup(family, random), random) })
	}
}

// withImage returns a sequence whose first three quarters have given inputs.
func withImage(s setup, random *rand.Rand, length int) sequence {
	seq := randomSequence(s, random, length, 0)
	seq.given, seq.shift = modeltest.Given(random, s.shape, 3*length/4)
	return seq
}

func TestBlocksMatchReference(t *testing.T) {
	eachFamily(t, func(t *testing.T, s setup, random *rand.Rand) {
		t.Helper()
		seq := withImage(s, random, 70)
		agreeWithWeights(t, s, vec.Native(), &seq, random, func(int) *model.Weights { return s.weights })
	})
}

func TestBlocksTakeTrainsAndAdapters(t *testing.T) {
	eachFamily(t, func(t *testing.T, s setup, random *rand.Rand) {
		t.Helper()
		modeltest.AddTrains(random, s.shape, s.weights, []int{3}, anyTrain(random))
		s.adapters = []*model.Adapter{modeltest.Adapter(random, s.shape, 2, 5)}
		seq, merged := sequence{tokens: randomTokens(random, 6, s.shape.Vocab), slot: 1}, modeltest.Merged(s.weights, 3, s.adapters[0])
		agreeWithWeights(t, s, vec.Portable{}, &seq, random, func(int) *model.Weights { return merged })
	})
}

func TestBlocksDependOnTheirInputsAlone(t *testing.T) {
	eachFamily(t, func(t *testing.T, s setup, random *rand.Rand) {
		t.Helper()
		for _, format := range []string{"", "int4"} {
			length := spanTokens + 30
			if format != "" {
				s.format, length = named(format), 40
			}
			sequences := []sequence{withImage(s, random, length), randomSequence(s, random, 33, 0)}
			want := [][]outcome{decodeSequence(t, s, vec.Native(), sequences[0]), decodeSequence(t, s, vec.Native(), sequences[1])}
			checkSequences(t, s, vec.Native(), 3, sequences, want, random)
		}
	})
}

func TestQuantisedExpertsActAsTheirValues(t *testing.T) {
	const tolerance = 5e-3
	eachFamily(t, func(t *testing.T, s setup, random *rand.Rand) {
		t.Helper()
		s.format = named("int4")
		tokens, floats := randomTokens(random, 8, s.shape.Vocab), dequantised(s)
		for _, heads := range s.plan.Heads {
			for h := range heads {
				heads[h] = kvplan.Head{Tiers: []kvplan.Pair{pairOf("f16", "f16"), pairOf("f16", "f16")}}
			}
		}
		got, want := decodeAlone(t, s, vec.Native(), tokens), decodeAlone(t, floats, vec.Native(), tokens)
		for position := range got {
			if !slices.EqualFunc(got[position].logits, want[position].logits, func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }) {
				t.Fatalf("at position %d: logits %v, want %v", position, got[position].logits, want[position].logits)
			}
		}
		if e := s.weights.Layers[1].Experts; e != nil && e.Gate[0].DType != model.BF16 {
			t.Error("the caller's experts were replaced")
		}
	})
}

func TestBlocksAllocateNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, s setup, random *rand.Rand) {
		t.Helper()
		s.format = named("int8")
		r, seq := s.start(t, vec.Native(), 2, smallLimits, random), withImage(s, random, 40)
		step, logits := &batch.Step{Chunks: []batch.Chunk{r.next(&seq, 40)}}, make([]float32, s.shape.Vocab)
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

func TestEveryTensorOfABlockIsChecked(t *testing.T) {
	eachFamily(t, func(t *testing.T, s setup, _ *rand.Rand) {
		t.Helper()
		for l := range s.weights.Layers {
			layer := &s.weights.Layers[l]
			for _, m := range append(packable(layer), &layer.QueryNorm, &layer.KeyNorm, &layer.ValueBias, &layer.MLPOutNorm, &layer.Scale) {
				kept := *m
				*m = model.Matrix{Rows: 1, Cols: 2, DType: model.F32, Data: make([]byte, 8)}
				wantError(t, checkConfig(s.config(smallLimits)), "weights are not")
				*m = kept
			}
		}
	})
}

func TestImpossibleBlocksAreRefused(t *testing.T) {
	for _, c := range []struct {
		family, want string
		spoil        func(s *model.Shape)
	}{
		{"borrowing", "cannot borrow the cache of layer 0", func(s *model.Shape) { s.Blocks[3].Lender = 0 }},
		{"borrowing", "after a layer that borrows", func(s *model.Shape) { s.Blocks[4].Borrows = false }},
		{"borrowing", "layer inputs of 0", func(s *model.Shape) { s.LayerInput = 0 }},
		{"axes", "axes", func(s *model.Shape) { s.Blocks[1].RopeAxes[0] = 3 }},
		{"grouped experts", "routing", func(s *model.Shape) { s.Routing.GroupsChosen = 1 }},
		{"grouped experts", "has experts", func(s *model.Shape) { s.Blocks[0].Routed = true }},
		{"softmax experts", "9 experts", func(s *model.Shape) { s.Routing.Count++ }},
	} {
		s := familySetup(modeltest.Families[slices.IndexFunc(modeltest.Families, func(f modeltest.Family) bool { return f.Name == c.family })], seeded(1))
		c.spoil(s.shape)
		wantError(t, checkConfig(s.config(smallLimits)), c.want)
	}
}

func TestTheFirstOfEqualExpertsWinsAndNaNBeatsAll(t *testing.T) {
	scores, closed := []float32{1, 3, float32(math.NaN()), 3, 4}, make([]bool, 5)
	for _, want := range []int{2, 4, 1, 3, 0} {
		if got := takeBest(scores, closed); got != want {
			t.Errorf("took %d, want %d", got, want)
		}
	}
}
