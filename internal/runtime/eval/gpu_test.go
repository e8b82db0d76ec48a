package eval

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	tinySpec = `version: 1
attention:
  - {head_dim: 64, group: 2, keys: f16, values: f16}
  - {head_dim: 64, group: 2, keys: tq2, values: tq2}
decoder:
  - {weights: bf16}`
	tinyConfig = `{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1, "hidden_size": 64, "head_dim": 64,
		"intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 28, "max_position_embeddings": 96}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// simulated returns a tiny model's options with a simulated GPU, and the count of the times that it is opened.
func simulated(t *testing.T) (engine.Options, *int) {
	t.Helper()
	parsed, err := spec.Parse("tiny.yaml", []byte(tinySpec))
	must(t, err)
	unit, err := build.Compile(parsed)
	must(t, err)
	options, opened := engine.Options{Model: t.TempDir(), RandomWeights: true}, 0
	must(t, os.WriteFile(filepath.Join(options.Model, "config.json"), []byte(tinyConfig), 0o600))
	options.Library, err = unit.Library()
	must(t, err)
	options.OpenGPU = func() (kernel.Device, error) {
		opened++
		return sim.New(unit.Kernels, sim.Options{}), nil
	}
	return options, &opened
}

func TestTheSimulatedGPUGivesTheCPUsFigures(t *testing.T) {
	options, opened := simulated(t)
	// Rounding flips a few 2-bit codes, which moves the perplexity of one window by up to 0.3%.
	windows := make([][]int32, 8)
	for w := range windows {
		for i := range 96 {
			windows[w] = append(windows[w], int32((i*i+w*i)%23))
		}
	}
	compare := func(device string) []Result {
		var models []*engine.Model
		for _, kv := range []string{"f16", "tq2"} {
			options.Device, options.KV = device, kv
			m, err := engine.Open(t.Context(), options)
			must(t, err)
			models = append(models, m)
		}
		results, err := Compare(t.Context(), models[0], models, windows, func(int, int) {})
		must(t, err)
		return results
	}
	cpu, gpu := compare(engine.CPU), compare(engine.CUDA)
	if gpu[0].KL != 0 || !(math.Abs(gpu[1].KL/cpu[1].KL-1) < 0.1) || math.Abs(gpu[1].Perplexity/cpu[1].Perplexity-1) > 0.002 {
		t.Errorf("the CPU gives %+v, and the GPU %+v", cpu, gpu)
	}
	if *opened != 4 {
		t.Errorf("%d engines were started; each cache should have its own exact run", *opened)
	}
}

func TestTheSimulatedGPUDecodesASweepAsTheCPUDoes(t *testing.T) {
	options, opened := simulated(t)
	trial := Trial{Tokens: make([]int32, 96), Prompt: 85, Decode: 10}
	for i := range trial.Tokens {
		trial.Tokens[i] = int32(i * i % 23)
	}
	decode := func(device string) []Result {
		options.Device = device
		exact, err := engine.Open(t.Context(), options)
		must(t, err)
		sweeps, err := Budgets{Select: []int{48}, Evict: []int{48}, Baselines: true}.Sweeps(exact, &kvplan.File{Recent: new(0), SeededCentres: true})
		must(t, err)
		results, err := Decode(t.Context(), exact, sweeps, []Trial{trial}, func(int, int) {})
		must(t, err)
		return results
	}
	cpu, gpu := decode(engine.CPU), decode(engine.CUDA)
	for i := range cpu {
		if !(math.Abs(gpu[i].KL/cpu[i].KL-1) < 0.1) || gpu[i].ReadShare != cpu[i].ReadShare {
			t.Errorf("plan %d: the CPU gives %+v, and the GPU %+v", i, cpu[i], gpu[i])
		}
	}
	if len(cpu) != 6 || *opened != 2 {
		t.Errorf("%d plans took %d engines; each method should have one, for its baselines and the exact cache too", len(cpu), *opened)
	}
}
