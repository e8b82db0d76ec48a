package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/vec"
)

func randomModes(random *rand.Rand, size, count int) []int {
	modes := modeltest.Modes(size, count)
	random.Shuffle(count, func(i, j int) { modes[i], modes[j] = modes[j], modes[i] })
	return modes
}

// anyTrain gives a module no train, a Plain one or a chain, which may replace its matrix.
func anyTrain(random *rand.Rand) modeltest.Choice {
	return func(layer int, module model.Module, inputs, outputs int) *model.TrainShape {
		shape := modeltest.Corrections(layer, module, inputs, outputs)
		switch cores := random.IntN(5); {
		case cores == 0:
			return nil
		case cores > 1:
			shape.In, shape.Out = randomModes(random, inputs, cores), randomModes(random, outputs, cores)
		}
		shape.Replaces = random.IntN(2) == 0
		return shape
	}
}

// eachLowRankSetup has two adapters, and trains in all but one of four.
func eachLowRankSetup(t *testing.T, test func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand)) {
	t.Helper()
	for seed := range 12 {
		name, random := []string{"native", "native", "portable"}[seed%3], seeded(uint64(seed))
		t.Run(fmt.Sprint(name, seed), func(t *testing.T) {
			shape := oneOf(random, newShape(2, 48, 72, 4, 2, 16, 64), newShape(2, 27, 35, 7, 1, 6, 51))
			s := newSetup(shape, random, pairOf("f16", "f16"))
			if seed%4 != 0 {
				modeltest.AddTrains(random, shape, s.weights, []int{1, 2, oneOf(random, 3, 6)}, anyTrain(random))
			}
			s.adapters = []*model.Adapter{modeltest.Adapter(random, shape, 0, 1, 8), modeltest.Adapter(random, shape, 5, slotRank)}
			test(t, s, implementations[name], random)
		})
	}
}

// randomSequence has ranks in runs, if the model has trains.
func randomSequence(s setup, random *rand.Rand, length, slot int) sequence {
	seq := sequence{tokens: randomTokens(random, length, s.shape.Vocab), slot: slot}
	for top := s.shape.TopRank(); top > 0 && len(seq.ranks) < length; {
		seq.ranks = append(seq.ranks, slices.Repeat([]int32{1 + random.Int32N(int32(top))}, oneOf(random, 1, 1, 5))...)
	}
	return seq
}

func TestTrainsAndAdaptersMatchMergedWeights(t *testing.T) {
	eachLowRankSetup(t, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		slot := random.IntN(3)
		adapter, merged := slices.Concat([]*model.Adapter{nil}, s.adapters)[slot], map[int]*model.Weights{}
		seq := randomSequence(s, random, 16, slot)
		agreeWithWeights(t, s, ops, &seq, random, func(position int) *model.Weights {
			rank := 0
			if seq.ranks != nil {
				rank = int(seq.ranks[position])
			}
			if merged[rank] == nil {
				merged[rank] = modeltest.Merged(s.weights, rank, adapter)
			}
			return merged[rank]
		})
	})
}

// A step of one row at each rank shows the queries, which are the train's alone.
func TestTrainsMatchTheirMatricesAtEveryRank(t *testing.T) {
	for _, c := range []struct {
		in, out []int
		rank    int
	}{
		{[]int{4, 4, 8}, []int{4, 8, 8}, 16},
		{[]int{17, 3, 2}, []int{2, 3, 19}, 5},
		{[]int{2, 3, 17}, []int{19, 3, 2}, 5},
		{[]int{2, 3, 2, 5}, []int{3, 2, 7, 2}, 7},
		{[]int{1, 20}, []int{34, 1}, 9},
		{[]int{5, 4}, []int{6, 3}, backend.MaxRank},
		{[]int{21, 1}, []int{1, 38}, 70},
	} {
		random, inputs, outputs := seeded(1), productOf(c.in), productOf(c.out)
		s := newSetup(newShape(1, inputs, 4, 1, 1, outputs, 8), random, pairOf("f16", "f16"))
		modeltest.AddTrains(random, s.shape, s.weights, []int{c.rank}, func(_ int, module model.Module, _, _ int) *model.TrainShape {
			if module != model.Query {
				return nil
			}
			return &model.TrainShape{In: c.in, Out: c.out, Replaces: true}
		})
		seq := &sequence{tokens: randomTokens(random, c.rank, s.shape.Vocab)}
		for _, rank := range random.Perm(c.rank) {
			seq.ranks = append(seq.ranks, int32(1+rank))
		}
		r := s.start(t, vec.Native(), 3, batch.Limits{Rows: c.rank, Sequences: 1, Context: c.rank}, random)
		var given []vector
		var shown vector
		r.observe = func(_ int, qkv []float32) { shown = widened(qkv) }
		r.observeInputs = func(_ int, module model.Module, x blas32.General) {
			for row := 0; module == model.Query && row < x.Rows; row++ {
				given = append(given, widened(x.Data[row*x.Stride:][:x.Cols]))
			}
		}
		r.step(r.next(seq, c.rank))
		for row, rank := range seq.ranks {
			var want mat.VecDense
			want.MulVec(modeltest.Dense(s.weights.Layers[0].Trains[model.Query], int(rank)), mat.NewVecDense(inputs, given[row]))
			if got := mat.NewVecDense(outputs, shown[row*3*outputs:][:outputs]); !mat.EqualApprox(got, &want, 1e-5) {
				t.Fatalf("%+v at rank %d: got %v, want %v", c, rank, got, want)
			}
		}
	}
}

func TestTheSweepStartsAtTheCheaperEnd(t *testing.T) {
	for _, shape := range []model.TrainShape{{In: []int{64, 16}, Out: []int{2, 32}}, {In: []int{16, 64}, Out: []int{32, 2}}} {
		if c := newChain(modeltest.Train(seeded(1), shape, 4)); c.out[0] != 2 {
			t.Errorf("%+v starts at the mode %d", shape, c.out[0])
		}
	}
}

func TestOtherRowsRanksAndAdaptersChangeNothing(t *testing.T) {
	eachLowRankSetup(t, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		if random.IntN(3) == 0 {
			s.format = named("int4")
		}
		var sequences []sequence
		var want [][]outcome
		for i, length := range []int{runRows + 10, 20, 9, 9} {
			sequences = append(sequences, randomSequence(s, random, length, (i+2)%3))
			want = append(want, decodeSequence(t, s, ops, sequences[i]))
		}
		for _, threads := range []int{1, 2 + random.IntN(6)} {
			checkSequences(t, s, ops, threads, slices.Clone(sequences), want, random)
		}
	})
}

func TestCorrectionsAddToQuantisedWeights(t *testing.T) {
	const tolerance = 5e-3
	eachQuantisedSetup(t, func(t *testing.T, s setup, ops vec.Ops) {
		t.Helper()
		shape := *s.shape
		s.shape = &shape
		modeltest.AddTrains(seeded(1), s.shape, s.weights, []int{8}, modeltest.Corrections)
		seq := randomSequence(s, seeded(1), 10, 0)
		got, want := decodeSequence(t, s, ops, seq), decodeSequence(t, dequantised(s), ops, seq)
		for position := range got {
			if !slices.EqualFunc(got[position].logits, want[position].logits, func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }) {
				t.Fatalf("at position %d: logits %v, want %v", position, got[position].logits, want[position].logits)
			}
		}
	})
}

func TestLowRankStepAllocatesNothing(t *testing.T) {
	eachLowRankSetup(t, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		r, step := s.start(t, ops, 3, batch.Limits{Rows: 12, Sequences: 3, Context: 4}, random), &batch.Step{}
		for slot := range 3 {
			seq := randomSequence(s, random, 4, slot)
			step.Chunks = append(step.Chunks, r.next(&seq, 4))
		}
		logits := make([]float32, 9*s.shape.Vocab)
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

func lowRankSetup(t *testing.T) setup {
	t.Helper()
	s := smallSetup(t, "f16", "f16")
	modeltest.AddTrains(seeded(1), s.shape, s.weights, []int{2, 4}, modeltest.Corrections)
	s.adapters = []*model.Adapter{modeltest.Adapter(seeded(1), s.shape, 3)}
	return s
}

func TestNoRanksMeansTheTopRank(t *testing.T) {
	s, tokens := lowRankSetup(t), []int32{1, 2}
	got, want := decodeAlone(t, s, vec.Native(), tokens), decodeSequence(t, s, vec.Native(), sequence{tokens: tokens, ranks: []int32{4, 4}})
	if !slices.Equal(got[1].logits, want[1].logits) {
		t.Errorf("got %v, want %v", got[1].logits, want[1].logits)
	}
}

func TestBadRanksAndSlotsAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*batch.Chunk){
		"1 ranks do not suit 2": func(c *batch.Chunk) { c.Ranks = []int32{1} },
		"rank 0 is not":         func(c *batch.Chunk) { c.Ranks = []int32{0, 1} },
		"rank 5 is not":         func(c *batch.Chunk) { c.Ranks = []int32{4, 5} },
		"rank -1 is not":        func(c *batch.Chunk) { c.Ranks = []int32{1, batch.AutoRank} },
		"slot -1 holds no":      func(c *batch.Chunk) { c.Adapter = -1 },
		"slot 2 holds no":       func(c *batch.Chunk) { c.Adapter = 2 },
		"slot 3 holds no":       func(c *batch.Chunk) { c.Adapter = 3 },
	} {
		r := lowRankSetup(t).start(t, vec.Native(), 1, smallLimits, seeded(1))
		chunk := r.next(&sequence{tokens: make([]int32, 2)}, 2)
		damage(&chunk)
		_, err := r.Step(&batch.Step{Chunks: []batch.Chunk{chunk}})
		wantError(t, err, text)
	}
}

func TestBadTrainsAndAdaptersAreRefused(t *testing.T) {
	for text, damage := range map[string]func(*backend.Config){
		"not one of rank 5":  func(c *backend.Config) { c.Shape.Ranks = []int{5} },
		"the limit is 256":   func(c *backend.Config) { c.Shape.Ranks = []int{257} },
		"layer 1: the train": func(c *backend.Config) { c.Weights.Layers[1].Trains[model.Up].Cores[1].Data = nil },
		"-1 adapter slots":   func(c *backend.Config) { c.Adapters.Count = -1 },
	} {
		config := lowRankSetup(t).config(smallLimits)
		damage(&config)
		_, err := New(config, 1)
		wantError(t, err, text)
	}
	r := lowRankSetup(t).start(t, vec.Native(), 1, smallLimits, seeded(1))
	for text, adapter := range map[string]*model.Adapter{
		"has 0 layers":    {},
		"hold up to 40":   modeltest.Adapter(seeded(1), r.shape, slotRank+1),
		"has other sizes": modeltest.Adapter(seeded(1), newShape(2, 20, 31, 4, 2, 16, 35), 2),
	} {
		_, err := r.PrepareAdapter(adapter)
		wantError(t, err, text)
	}
	for _, slot := range []int{0, 3} {
		wantError(t, r.slots[1].Activate(slot), "no adapter slot")
	}
}

func TestEntropyOfExtremeLogits(t *testing.T) {
	d := newDrawer(vec.Native(), 3)
	d.measuresEntropy = true
	for want, logits := range map[float64][]float32{math.Log(3): {7, 7, 7}, math.Ln2: {1, 1, -1e4}, 0: {-math.MaxFloat32, math.MaxFloat32, 0}} {
		if got := d.draw(append(logits, make([]float32, vec.Block-3)...), 3, &batch.Chunk{}).Entropy; !(math.Abs(float64(got)-want) <= 1e-6) {
			t.Errorf("%v has entropy %v, want %v", logits, got, want)
		}
	}
}
