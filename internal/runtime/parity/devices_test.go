package parity

import (
	"errors"
	"flag"
	"slices"
	"sync"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

const simulator = "simulator"

var simulateAll = flag.Bool("simulate", false, "run every fixture in the simulator, at full length")

// device is one way to run a fixture.
type device struct {
	name string
	// options skips the test if the device cannot run the fixture here.
	options   func(t *testing.T, f *fixture) engine.Options
	runs      func() []run
	tolerance func(s *sequence) float64
}

var devices = []device{
	{"cpu", onCPU, fullRuns, cacheRounding},
	{simulator, onSimulator, simulatedRuns, bf16Rounding},
	{"cuda", onCUDA, fullRuns, bf16Rounding},
}

// fullRuns is one prefill and a decode step, chunks that straddle pages and a decode step, and decoding alone.
func fullRuns() []run { return []run{{56, 55}, {56, 11}, {56, 1}} }

func simulatedRuns() []run {
	if *simulateAll {
		return fullRuns()
	}
	return []run{{22, 21}}
}

// cacheRounding is for float32 arithmetic with a cache in f16, which has three more bits than bf16.
func cacheRounding(s *sequence) float64 {
	if s.Tips {
		return s.BF16Error
	}
	return s.BF16Error / 8
}

// bf16Rounding holds a GPU to what transformers itself loses in bf16.
func bf16Rounding(s *sequence) float64 { return s.BF16Error }

var shipped = sync.OnceValues(func() (*kernel.Library, error) { return engine.OpenLibrary(nil) })

func onCPU(t *testing.T, _ *fixture) engine.Options {
	lib, err := shipped()
	must(t, err)
	return engine.Options{Device: engine.CPU, Library: lib, Threads: 2}
}

var findGPU = sync.OnceValue(func() error {
	gpu, err := cuda.Open(0)
	if err != nil {
		return err
	}
	return gpu.Close()
})

func onCUDA(t *testing.T, f *fixture) engine.Options {
	if err := findGPU(); errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	}
	options := onCPU(t, f)
	options.Device, options.OpenGPU = engine.CUDA, func() (kernel.Device, error) { return cuda.Open(0) }
	return options
}

const simulatedSpec = `version: 1
attention:
  - {head_dim: 64, group: 4, keys: f16, values: f16}
  - {head_dim: 128, group: 4, keys: f16, values: f16}
  - {head_dim: 256, group: 4, keys: f16, values: f16}
  - {head_dim: 512, group: 4, keys: f16, values: f16}
  - {head_dim: 64, group: 4, keys: vq4, values: vq4}
  - {head_dim: 128, group: 4, keys: vq4, values: vq4}
  - {head_dim: 256, group: 4, keys: vq4, values: vq4}
  - {head_dim: 512, group: 4, keys: vq4, values: vq4}
decoder:
  - {weights: bf16}
  - {weights: w8a8-int8}
  - {weights: w8a8-fp8}
  - {weights: fp8-block}
`

// alwaysSimulated have most of the blocks between them.
var alwaysSimulated = []string{"gemma4-shared", "glm4-moe", "qwen3-moe-fp8-static"}

var compiled = sync.OnceValues(func() (*build.Unit, error) {
	s, err := spec.Parse("parity.yaml", []byte(simulatedSpec))
	if err != nil {
		return nil, err
	}
	return build.Compile(s)
})

func onSimulator(t *testing.T, f *fixture) engine.Options {
	if !*simulateAll && !slices.Contains(alwaysSimulated, f.name) {
		t.Skip("needs -simulate")
	}
	unit, err := compiled()
	must(t, err)
	lib, err := unit.Library()
	must(t, err)
	open := func() (kernel.Device, error) { return sim.New(unit.Kernels, sim.Options{}), nil }
	return engine.Options{Device: engine.CUDA, Library: lib, OpenGPU: open}
}
