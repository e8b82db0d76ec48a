package gpu_test

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	tinySpec = `version: 1
attention:
  - {head_dim: 64, group: 4, keys: f16, values: f16}
  - {head_dim: 128, group: 4, keys: f16, values: f16}
  - {head_dim: 64, group: 4, keys: vq4, values: vq4}
  - {head_dim: 64, group: 4, keys: int8, values: int8}
  - {head_dim: 64, group: 4, keys: fp8, values: rq6}
  - {head_dim: 64, group: 4, keys: split3, values: int4}
decoder:
  - {weights: bf16}
  - {weights: int4}
tensor_train:
  - {in: [10, 20], out: [16, 24], ranks: [2, 4, 8]}
  - {in: [10, 20], out: [8, 16], ranks: [2, 4, 8]}
  - {in: [5, 5, 8], out: [7, 7, 21], ranks: [2, 4, 8]}
`
	sequences     = 3
	sequencePages = 6
)

type kernels struct {
	lib *kernel.Library
	ir  []*ir.Kernel
}

var compile = sync.OnceValues(func() (kernels, error) {
	s, err := spec.Parse("tiny.yaml", []byte(tinySpec))
	if err != nil {
		return kernels{}, err
	}
	unit, err := build.Compile(s)
	if err != nil {
		return kernels{}, err
	}
	lib, err := unit.Library()
	return kernels{lib, unit.Kernels}, err
})

func compiled(t *testing.T) kernels {
	t.Helper()
	k, err := compile()
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func newDevice(t *testing.T, memoryBytes int64) kernel.Device {
	t.Helper()
	return sim.New(compiled(t).ir, sim.Options{MemoryBytes: memoryBytes})
}

// tinyConfig has no size that fills its tiles, and an MLP wide enough to be split.
func tinyConfig(t *testing.T, format string) backend.Config {
	t.Helper()
	shape := &model.Shape{
		Architecture: "llama", Layers: 2, Hidden: 200, Intermediate: 1029, Heads: 6, KVHeads: 2, HeadDim: 64,
		Vocab: 301, Context: sequencePages * kernel.TileTokens, NormEps: 1e-5, ScoreScale: 0.125,
	}
	for i := range shape.HeadDim / 2 {
		shape.RopeFrequencies = append(shape.RopeFrequencies, float32(math.Pow(1e4, -2*float64(i)/float64(shape.HeadDim))))
	}
	plan := uniform(t, shape, format)
	plan.Geometry.SinkPages, plan.Geometry.RecentPages = 1, 0
	return backend.Config{Shape: shape, Plan: plan, Limits: batch.Limits{Rows: 40, Sequences: 5, Context: shape.Context}}
}

// uniform has one format everywhere, and frees no pages behind a window.
func uniform(t *testing.T, shape *model.Shape, format string) *kvplan.Plan {
	t.Helper()
	plan, err := (&kvplan.File{Keys: format, Values: format, PageTokens: kernel.TileTokens}).Layout(compiled(t).lib, shape.Attention())
	if err != nil {
		t.Fatal(err)
	}
	return plan.WithWindows(nil)
}

func pair(t *testing.T, keys, values string) kvplan.Pair {
	return kvplan.Pair{Keys: compiled(t).lib.Format(keys), Values: compiled(t).lib.Format(values)}
}

// plannedConfig has three tiers, formats by layer and by head, key maps, a window and a
// soft cap. Its first layer has two runs of heads, and its second one run that is half mapped.
func plannedConfig(t *testing.T) backend.Config {
	config := tinyConfig(t, "f16")
	config.Shape.Windows, config.Shape.SoftCap = []int{0, 41}, 2
	fine, exact := pair(t, "int8", "int8"), pair(t, "f16", "f16")
	split := kvplan.Head{Tiers: []kvplan.Pair{fine, pair(t, "vq4", "vq4"), pair(t, "split3", "int4")}, Map: shuffledMap(64, 1)}
	plain := kvplan.Head{Tiers: []kvplan.Pair{exact, pair(t, "fp8", "rq6"), fine}}
	rotated := kvplan.Head{Tiers: []kvplan.Pair{fine, fine, pair(t, "vq4", "vq4")}}
	config.Plan = &kvplan.Plan{
		Geometry: pages.Geometry{PageTokens: kernel.TileTokens, Tiers: 3, SinkPages: 1, TierPages: [2]int{1, 1}},
		Heads:    [][]kvplan.Head{{plain, split}, {rotated, {Tiers: rotated.Tiers, Map: shuffledMap(64, 2)}}},
	}
	return config
}

// shuffledMap moves and stretches each channel. It has no mean, as under a soft cap.
func shuffledMap(dim int, seed uint64) *kvplan.KeyMap {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &kvplan.KeyMap{Mean: make([]float32, dim), Keys: make([]float32, dim*dim), Queries: make([]float32, dim*dim)}
	for from, to := range random.Perm(dim) {
		gain := 0.7 + 0.6*random.Float32()
		m.Keys[from*dim+to], m.Queries[from*dim+to] = gain, 1/gain
	}
	return m
}

func withWeights(config backend.Config) backend.Config {
	config.Weights = model.Random(config.Shape, 1)
	return config
}

// reserve gives every sequence its own pages, and closes b after the test.
func reserve(t *testing.T, b backend.Backend, config backend.Config) {
	t.Helper()
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	counts := pages.Counts{Exact: sequences * sequencePages}
	for tier := range config.Plan.Geometry.Tiers {
		counts.Cold[tier] = counts.Exact
	}
	if err := b.Reserve(counts); err != nil {
		t.Fatal(err)
	}
}

func openGPU(t *testing.T, dev kernel.Device, config backend.Config) *gpu.Backend {
	t.Helper()
	b, err := gpu.New(dev, compiled(t).lib, config)
	if err != nil {
		t.Fatal(err)
	}
	reserve(t, b, config)
	return b
}

func openCPU(t *testing.T, config backend.Config) *cpu.Backend {
	t.Helper()
	b, err := cpu.New(config, 1)
	if err != nil {
		t.Fatal(err)
	}
	reserve(t, b, config)
	return b
}

// chunk returns count tokens of a sequence. The exact pages that it must read
// cold are not in its table.
func chunk(config backend.Config, sequence, start, count int) batch.Chunk {
	c := batch.Chunk{Tokens: make([]int32, count), Start: start, Sample: true}
	first, end := config.Plan.Geometry.ColdRange(start)
	for page := 0; page*kernel.TileTokens < start+count; page++ {
		c.Exact = append(c.Exact, int32((sequencePages-1-page)*sequences+sequence))
		for tier := range config.Plan.Geometry.Tiers {
			c.Cold[tier] = append(c.Cold[tier], int32((page+tier)%sequencePages*sequences+sequence))
		}
		if first <= page && page < end {
			c.Exact[page] = pages.None
		}
	}
	return c
}

func mustStep(t *testing.T, b backend.Backend, step *batch.Step) []batch.Sampled {
	sampled, err := b.Step(step)
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
	return sampled
}

// spy counts the calls to a device. While idle, it passes on no write or launch.
type spy struct {
	kernel.Device
	idle                                bool
	copies, launches, captures, replays int
}

func (s *spy) Write(dst kernel.Ptr, src []byte) error {
	if s.copies++; s.idle {
		return nil
	}
	return s.Device.Write(dst, src)
}

func (s *spy) Read(dst []byte, src kernel.Ptr) error {
	if s.copies++; s.idle {
		return nil
	}
	return s.Device.Read(dst, src)
}

func (s *spy) NewReader(bytes int) (kernel.Reader, error) {
	r, err := s.Device.NewReader(bytes)
	return spyReader{r, s}, err
}

type spyReader struct {
	kernel.Reader
	spy *spy
}

func (r spyReader) Start(src kernel.Ptr, bytes int) error {
	r.spy.copies++
	return r.Reader.Start(src, bytes)
}

func (s *spy) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	f, err := s.Device.Load(k, image)
	return spyFunction{f, s}, err
}

func (s *spy) Capture(record func() error) (kernel.Graph, error) {
	s.captures++
	g, err := s.Device.Capture(record)
	return spyGraph{g, s}, err
}

type spyFunction struct {
	kernel.Function
	*spy
}

func (f spyFunction) Launch(grid kernel.Grid, args []uint64) error {
	if f.launches++; f.idle {
		return nil
	}
	return f.Function.Launch(grid, args)
}

type spyGraph struct {
	kernel.Graph
	spy *spy
}

func (g spyGraph) Launch() error {
	if g.spy.replays++; g.spy.idle {
		return nil
	}
	return g.Graph.Launch()
}
