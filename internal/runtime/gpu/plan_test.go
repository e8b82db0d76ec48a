package gpu_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// coolingScript has the tokens that two sequences gain in each step.
var coolingScript = [][2]int{
	{40, 0}, // more rows than the device holds logits for
	{38, 2}, // takes a page through all three tiers
	{1, 39}, // decode and prefill together
	{1, 1},  // a graph, after which a page enters each tier
	{1, 1},  // reads them
	{0, 20},
	{14, 1},
	{1, 1},
}

func randomStep(config backend.Config, random *rand.Rand, lengths *[2]int, counts [2]int) *batch.Step {
	step := &batch.Step{}
	for sequence, count := range counts {
		if count > 0 {
			c := chunk(config, sequence, lengths[sequence], count)
			for i := range c.Tokens {
				c.Tokens[i] = random.Int32N(int32(config.Shape.Vocab))
			}
			step.Chunks, lengths[sequence] = append(step.Chunks, c), lengths[sequence]+count
		}
	}
	return step
}

func logits(t *testing.T, b backend.Backend, first, count int) []float32 {
	t.Helper()
	dst := make([]float32, count)
	if err := b.Logits(first, dst); err != nil {
		t.Fatal(err)
	}
	return dst
}

// distance is the largest relative error of a row, and NaN if any is.
func distance(got, want []float32, width int) (worst float64) {
	for row := 0; row < len(want); row += width {
		var squares, energy float64
		for i := row; i < row+width; i++ {
			squares, energy = squares+math.Pow(float64(got[i]-want[i]), 2), energy+math.Pow(float64(want[i]), 2)
		}
		worst = max(worst, math.Sqrt(squares/energy))
	}
	return worst
}

func TestPlanMatchesTheCPU(t *testing.T) {
	// The GPU's bf16 activations move a few numbers to a neighbouring code, in each tier.
	// Leaving a tier out would move the logits by 0.09 or more.
	t.Run("coarse", func(t *testing.T) { compareLogits(t, withWeights(plannedConfig(t)), 0.07) })
	t.Run("fine", func(t *testing.T) {
		config := withWeights(plannedConfig(t))
		for _, head := range slices.Concat(config.Plan.Heads...) {
			head.Tiers[1], head.Tiers[2] = pair(t, "f16", "f16"), pair(t, "int8", "int8")
		}
		compareLogits(t, config, 0.02)
	})
}

func compareLogits(t *testing.T, config backend.Config, tolerance float64) {
	config.Limits.Sequences = 2
	dev := &spy{Device: newDevice(t, 0)}
	got, want := openGPU(t, dev, config), openCPU(t, config)
	random, vocab := rand.New(rand.NewPCG(7, 8)), config.Shape.Vocab
	var lengths [2]int
	for _, counts := range coolingScript {
		step := randomStep(config, random, &lengths, counts)
		mustStep(t, got, step)
		mustStep(t, want, step)
		all := logits(t, got, 0, step.Rows()*vocab)
		worst := distance(all, logits(t, want, 0, len(all)), vocab)
		if t.Logf("at lengths %v, logits differ by %.4f", lengths, worst); math.IsNaN(worst) || worst > tolerance {
			t.Errorf("want at most %g", tolerance)
		}
		if last := logits(t, got, step.Rows()-1, vocab); distance(last, all[len(all)-vocab:], vocab) > 1e-5 {
			t.Error("the last row has other logits when asked for alone")
		}
	}
	if dev.captures != 4 || dev.replays != len(coolingScript) {
		t.Errorf("%d graphs were captured and replayed %d times, want 4 for every step", dev.captures, dev.replays)
	}
	for _, outside := range [][2]int{{-1, vocab}, {2, vocab}, {0, 3 * vocab}, {0, vocab + 1}} {
		if got.Logits(outside[0], make([]float32, outside[1])) == nil {
			t.Errorf("a step of two rows gave %d logits from row %d on", outside[1], outside[0])
		}
	}
}

func TestObserverSeesWhatTheCPUShows(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	observed := func(seen [][]float32) backend.Config {
		config.Observe = func(layer int, qkv []float32) { seen[layer] = append(seen[layer], qkv...) }
		return config
	}
	got, want := make([][]float32, 2), make([][]float32, 2)
	dev := &spy{Device: newDevice(t, 0)}
	for _, b := range []backend.Backend{openGPU(t, dev, observed(got)), openCPU(t, observed(want))} {
		mustStep(t, b, &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 5)}})
		mustStep(t, b, &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 5, 1), chunk(config, 1, 0, 1), chunk(config, 2, 0, 1)}})
	}
	const rows, width = 8, (6 + 2*2) * 64
	if len(got[0]) != rows*width || len(got[1]) != rows*width || dev.captures != 0 {
		t.Fatalf("%d and %d numbers were shown, with %d graphs", len(got[0]), len(got[1]), dev.captures)
	}
	if worst := distance(slices.Concat(got...), slices.Concat(want...), width); math.IsNaN(worst) || worst > 0.02 {
		t.Errorf("projections differ by %.4f", worst)
	}
}
