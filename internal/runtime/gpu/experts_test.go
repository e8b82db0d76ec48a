package gpu_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/runtime/kernel"
)

// expertsConfig has experts in every layer.
func expertsConfig(t *testing.T) backend.Config {
	t.Helper()
	family := modeltest.Families[slices.IndexFunc(modeltest.Families, func(f modeltest.Family) bool { return f.Name == "softmax experts" })]
	shape, weights := family.Make(rand.New(rand.NewPCG(3, 4)), modeltest.Sizes{Hidden: 64, Intermediate: 32, HeadDim: 64, Vocab: 50})
	plan := uniform(t, shape, "f16")
	limits := batch.Limits{Rows: 4, Sequences: sequences, Context: sequencePages * kernel.TileTokens}
	return backend.Config{Shape: shape, Weights: weights, Plan: plan, Limits: limits}
}

func TestQuantisedExpertsMatchTheCPU(t *testing.T) {
	t.Parallel()
	config := expertsConfig(t)
	config.WeightFormat = compiled(t).lib.Format("int4")
	got, want := openGPU(t, newDevice(t, 0), config), openCPU(t, config)
	// The first step has a row of padding, and the second routes inside its matmul.
	for _, c := range []batch.Chunk{chunk(config, 0, 0, 3), chunk(config, 0, 3, 1)} {
		step, vocab := &batch.Step{Chunks: []batch.Chunk{c}}, config.Shape.Vocab
		mustStep(t, got, step)
		mustStep(t, want, step)
		if d := distance(logits(t, got, 0, step.Rows()*vocab), logits(t, want, 0, step.Rows()*vocab), vocab); !(d < 0.03) {
			t.Errorf("the logits of %d rows differ by %.4f", step.Rows(), d)
		}
	}
}

func TestEqualRowsShareTheirExperts(t *testing.T) {
	t.Parallel()
	config := expertsConfig(t)
	b, step := openGPU(t, newDevice(t, 0), config), &batch.Step{}
	for sequence := range sequences {
		step.Chunks = append(step.Chunks, chunk(config, sequence, 0, 1))
		step.Chunks[sequence].Tokens[0] = 7
	}
	mustStep(t, b, step)
	if got, err := b.DistinctExperts(); err != nil || got != config.Shape.Layers*config.Shape.Routing.Chosen {
		t.Errorf("got %d experts and %v, want those of one row", got, err)
	}
}

func TestLaunchingExpertsAllocatesNothing(t *testing.T) {
	config := expertsConfig(t)
	config.Graphs = backend.NoGraphs
	dev := &spy{Device: newDevice(t, 0)}
	b := openGPU(t, dev, config)
	dev.idle = true // the simulator allocates as it runs
	step := &batch.Step{}
	for sequence := range 2 {
		step.Chunks = append(step.Chunks, chunk(config, sequence, 0, 1))
		step.Chunks[sequence].Sample = false
		if allocations := testing.AllocsPerRun(10, func() { mustStep(t, b, step) }); allocations != 0 {
			t.Errorf("%v allocations with %d rows", allocations, step.Rows())
		}
	}
}

func TestTooManyExpertsAreRefused(t *testing.T) {
	config := expertsConfig(t)
	config.Shape.Routing.Count = 513
	if _, err := gpu.New(newDevice(t, 0), compiled(t).lib, config); err == nil || !strings.Contains(err.Error(), "allow 16 of 512") {
		t.Errorf("got %v", err)
	}
}
