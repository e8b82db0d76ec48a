package adapter_test

import (
	"maps"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// devices lists the back ends that must match PEFT. Each sets the options that choose it.
var devices = []struct {
	name      string
	choose    func(*testing.T, *engine.Options)
	tolerance float64
}{
	// PEFT does not round its cache to f16.
	{"cpu", func(_ *testing.T, o *engine.Options) { o.Device = engine.CPU }, 0.01},
	// The GPU rounds its activations to bf16.
	{"simulator", useSimulator, 0.08},
}

func useSimulator(t *testing.T, o *engine.Options) {
	s, err := spec.Parse("tiny.yaml", []byte("version: 1\nattention: [{head_dim: 64, group: 2, keys: f16, values: f16}]\ndecoder: [{weights: bf16}]"))
	adapter.Must(t, err)
	unit, err := build.Compile(s)
	adapter.Must(t, err)
	o.Library, err = unit.Library()
	adapter.Must(t, err)
	o.OpenGPU = func() (kernel.Device, error) { return sim.New(unit.Kernels, sim.Options{}), nil }
}

// TestLogProbsMatchPEFT runs all adapters and the base model at once, on one prompt, so a page
// that the prefix cache gave to the wrong one would show. With few slots they take turns.
func TestLogProbsMatchPEFT(t *testing.T) {
	expected := adapter.ReadExpected(t)
	names := slices.Sorted(maps.Keys(expected.LogProbs))
	for _, device := range devices {
		for _, slots := range []int{len(names) - 1, 2} {
			options := engine.Options{
				Model: adapter.LlamaFolder, PrefixCache: true, KVMemory: 2 << 20, Limits: batch.Limits{Rows: 64, Sequences: 8, Context: 64},
				AdapterSlots: backend.AdapterSlots{Count: slots, Rank: 17},
			}
			device.choose(t, &options)
			for i, draws := range answers(t, options, names, &expected) {
				near, far := distance(draws, expected.LogProbs[names[i]]), distance(draws, expected.LogProbs[""])
				t.Logf("%s with %d slots, %q: within %.5f of PEFT, and %.3f from the base model", device.name, slots, names[i], near, far)
				if !(near <= device.tolerance) || names[i] != "" && far < 0.5 {
					t.Errorf("want the first within %v, and the second large", device.tolerance)
				}
			}
		}
	}
}

// answers returns the draws of the expected answer under each adapter.
func answers(t *testing.T, options engine.Options, names []string, expected *adapter.Expected) [][]batch.Sampled {
	m, err := engine.Open(t.Context(), options)
	adapter.Must(t, err)
	running, err := m.Start(t.Context(), nil)
	adapter.Must(t, err)
	defer func() { adapter.Must(t, running.Close()) }()
	requests := make([]batch.Request, len(names))
	for i, name := range names {
		requests[i] = batch.Request{
			Prompt: expected.Prompt, MaxTokens: len(expected.LogProbs[name]),
			Sampling: batch.Sampling{TopLogProbs: batch.MaxTopLogProbs, Bias: map[int32]float32{expected.Answer: batch.MaxBias}},
		}
		if name != "" {
			adapter.Must(t, running.Adapters.Add(name, adapter.Folder{Path: filepath.Join("testdata", name)}))
			requests[i].Adapter, err = running.Adapters.Use(t.Context(), name)
			adapter.Must(t, err)
		}
	}
	draws := make([][]batch.Sampled, len(names))
	_, err = running.Generate(t.Context(), requests, func(event batch.Event) error {
		draws[event.ID] = append(draws[event.ID], event.Sampled)
		return nil
	})
	adapter.Must(t, err)
	return draws
}

// distance is the largest difference in log-probability, among the tokens drawn and the likeliest.
func distance(draws []batch.Sampled, want [][]float64) (largest float64) {
	if len(draws) != len(want) || draws[0].Top.Count != batch.MaxTopLogProbs {
		return math.NaN()
	}
	for i, drawn := range draws {
		for _, likely := range append(drawn.Top.List(), batch.Likely{Token: drawn.Token, LogProb: drawn.LogProb}) {
			largest = max(largest, math.Abs(float64(likely.LogProb)-want[i][likely.Token]))
		}
	}
	return largest
}
