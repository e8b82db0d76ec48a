package shard_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/runtime/nccl"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/shard"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

const sequencePages = 5

// unsharded stands for a back end with no group around it.
var unsharded shard.Split

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine is where ranks run.
type machine struct {
	library func() (*kernel.Library, error)
	// open is nil for the CPU.
	open func() (kernel.Device, error)
	// A sequence has prompt tokens, and then decodes three.
	prompt int
	// tolerance is for logits of about unit size. Another order of sums can round a number in
	// the cache the other way, and on a GPU also any input of a matmul, to bf16.
	tolerance float64
}

var (
	shipped = sync.OnceValues(func() (*kernel.Library, error) { return kernel.Open(generated.Files) })

	compiled = sync.OnceValues(func() (*build.Unit, error) {
		s, err := spec.Parse("shard.yaml", []byte("version: 1\nattention: [{head_dim: 64, group: 4, keys: f16, values: f16}]\ndecoder: [{weights: bf16}]\n"))
		if err != nil {
			return nil, err
		}
		return build.Compile(s)
	})

	processor = machine{library: shipped, prompt: 70, tolerance: 0.002}
	oneGPU    = machine{library: shipped, prompt: 70, tolerance: 0.08, open: func() (kernel.Device, error) { return cuda.Open(0) }}
)

func simulator(t *testing.T) machine {
	if testing.Short() {
		t.Skip("the simulator is slow")
	}
	unit, err := compiled()
	must(t, err)
	open := func() (kernel.Device, error) { return sim.New(unit.Kernels, sim.Options{}), nil }
	return machine{library: sync.OnceValues(unit.Library), open: open, prompt: 3, tolerance: oneGPU.tolerance}
}

// subject is a model, and perhaps an adapter for its second sequence.
type subject struct {
	backend.Config
	adapter *model.Adapter
	random  *rand.Rand
}

func (m machine) format(t *testing.T, name string) *kernel.Format {
	lib, err := m.library()
	must(t, err)
	return lib.Format(name)
}

func (m machine) pair(t *testing.T, name string) kvplan.Pair {
	return kvplan.Pair{Keys: m.format(t, name), Values: m.format(t, name)}
}

// subject has a vocabulary that leaves the last rank a short share.
func (m machine) subject(t *testing.T, family string) *subject {
	return m.sizedSubject(t, family, modeltest.Sizes{Hidden: 64, Intermediate: 128, HeadDim: 64, Vocab: 101})
}

func (m machine) sizedSubject(t *testing.T, family string, sizes modeltest.Sizes) *subject {
	s := &subject{random: rand.New(rand.NewPCG(1, 2))}
	for _, f := range modeltest.Families {
		if f.Name == family {
			s.Shape, s.Weights = f.Make(s.random, sizes)
		}
	}
	lib, err := m.library()
	must(t, err)
	exact, err := new(kvplan.File).Layout(lib, s.Shape.Attention())
	must(t, err)
	s.Plan = exact.WithWindows(nil)
	s.Limits = batch.Limits{Rows: m.prompt + 2, Sequences: 2, Context: sequencePages * kernel.TileTokens}
	return s
}

// start returns a back end with its pools. wrap, if set, stands between the group and each rank.
func (m machine) start(t *testing.T, s *subject, split shard.Split, wrap func(int, shard.Rank) shard.Rank) backend.Backend {
	t.Helper()
	lib, err := m.library()
	must(t, err)
	devices := make([]kernel.Device, max(1, split.Ranks))
	for i := 0; i < len(devices) && m.open != nil; i++ {
		if devices[i], err = m.open(); errors.Is(err, cuda.ErrNoGPU) {
			t.Skip(err)
		}
		must(t, err)
		t.Cleanup(func() { must(t, devices[i].Close()) })
	}
	open := func(rank int, config backend.Config) (opened shard.Rank, err error) {
		if devices[rank] == nil {
			opened, err = cpu.New(config, 1)
		} else {
			opened, err = gpu.Open(devices[rank], lib, config)
		}
		if err == nil && wrap != nil {
			opened = wrap(rank, opened)
		}
		return opened, err
	}
	var b backend.Backend
	if split == unsharded {
		b, err = open(0, s.Config)
	} else {
		var link shard.Link
		if link, err = shard.Connect(devices); errors.Is(err, nccl.ErrMissing) {
			t.Skip(err)
		}
		must(t, err)
		t.Cleanup(func() { must(t, link.Close()) })
		b, err = shard.Open(s.Config, split, link, open)
	}
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	counts := pages.Counts{Exact: 2 * sequencePages}
	for tier := range s.Plan.Geometry.Tiers {
		counts.Cold[tier] = counts.Exact
	}
	must(t, b.Reserve(counts))
	return b
}

func (s *subject) chunk(sequence, start, count int) batch.Chunk {
	c := batch.Chunk{Start: start, Sample: true}
	for position := start; position < start+count; position++ {
		c.Tokens = append(c.Tokens, int32((7*position*position+sequence)%s.Shape.Vocab))
	}
	for page := 0; page*kernel.TileTokens < start+count; page++ {
		c.Exact = append(c.Exact, int32(2*page+sequence))
	}
	for tier := range s.Plan.Geometry.Tiers {
		c.Cold[tier] = c.Exact
	}
	if s.adapter != nil {
		c.Adapter = sequence
	}
	return c
}

// logits returns those of a step with two prompts, and of three decode steps.
func (m machine) logits(t *testing.T, s *subject, split shard.Split) (all []float32) {
	t.Helper()
	b := m.start(t, s, split, nil)
	if s.adapter != nil {
		prepared, err := b.(backend.Adaptable).PrepareAdapter(s.adapter)
		must(t, err)
		must(t, prepared.Activate(1))
	}
	steps := [][]batch.Chunk{{s.chunk(0, 0, m.prompt), s.chunk(1, 0, 2)}}
	for i := range 3 {
		steps = append(steps, []batch.Chunk{s.chunk(0, m.prompt+i, 1), s.chunk(1, 2+i, 1)})
	}
	for _, chunks := range steps {
		step := &batch.Step{Chunks: chunks}
		_, err := b.Step(step)
		must(t, err)
		logits := make([]float32, step.Rows()*s.Shape.Vocab)
		must(t, b.Logits(0, logits))
		all = append(all, logits...)
	}
	return all
}

// splits returns all of 2 and 4 ranks that the model allows.
func (s *subject) splits() (all []shard.Split) {
	for _, ranks := range []int{2, 4} {
		all = append(all, shard.Split{Ranks: ranks})
		if experts := s.Shape.Routing.Count; experts > 0 && experts%ranks == 0 {
			all = append(all, shard.Split{Ranks: ranks, WholeExperts: true})
		}
	}
	return all
}

// expectOneRanksLogits tries the splits, or else all that the model allows.
func (m machine) expectOneRanksLogits(t *testing.T, s *subject, splits ...shard.Split) {
	t.Helper()
	if splits == nil {
		splits = s.splits()
	}
	wanted := [][]float32{m.logits(t, s, unsharded)}
	// Where a router's scores all but tie, bf16 rounding picks either expert. The CPU, in float32, shows the other result.
	if m.open != nil && s.Shape.Routing.Count > 0 {
		exact := m
		exact.open = nil
		wanted = append(wanted, exact.logits(t, s, unsharded))
	}
	for _, split := range splits {
		largest := farthestRow(m.logits(t, s, split), wanted, s.Shape.Vocab)
		if t.Logf("%+v: within %.2g", split, largest); !(largest <= m.tolerance) {
			t.Errorf("%+v: a logit is off by %g", split, largest)
		}
	}
}

// farthestRow measures each row against the nearest of those wanted for it.
func farthestRow(got []float32, wanted [][]float32, width int) (largest float64) {
	for first := 0; first < len(got); first += width {
		nearest := math.Inf(1)
		for _, want := range wanted {
			off := 0.0
			for i := first; i < first+width; i++ {
				off = max(off, math.Abs(float64(got[i]-want[i])))
			}
			nearest = min(nearest, off)
		}
		largest = max(largest, nearest)
	}
	return largest
}
