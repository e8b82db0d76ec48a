package tune

import (
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

var everyCandidate = flag.Bool("every-candidate", false, "check every candidate, and not a sample")

// clockedDevice is a simulator in which all work takes a millisecond.
type clockedDevice struct {
	*sim.Device
	lost error
}

func (d *clockedDevice) Time(work func() error) (time.Duration, error) {
	if d.lost != nil {
		return 0, d.lost
	}
	return time.Millisecond, work()
}

func (d *clockedDevice) Copy(dst, src kernel.Ptr, bytes int64) error {
	data := make([]byte, bytes)
	return errors.Join(d.Read(data, src), d.Write(dst, data))
}

// simulate prepares a candidate, whose kernels plant may change first.
func simulate(t *testing.T, c *Candidate, memoryBytes int64, plant func(*ir.Instr)) *GPU {
	t.Helper()
	unit, err := c.build()
	must(t, err)
	for _, k := range unit.Kernels {
		k.Body.Walk(plant)
	}
	g := &GPU{
		Device:  &clockedDevice{Device: sim.New(unit.Kernels, sim.Options{Multiprocessors: 2, MemoryBytes: memoryBytes})},
		Compile: func(*ir.Kernel) ([]byte, error) { return nil, nil },
		Cases:   []bench.Mix{{{Batch: 2, Context: 70}}},
		Shape: model.Shape{
			Layers: 1, Hidden: 64, Intermediate: 64, Heads: 2, KVHeads: 1, HeadDim: 32, Vocab: 50, Context: 256,
			NormEps: 1e-5, ScoreScale: 0.2, RopeFrequencies: make([]float32, 16),
		},
	}
	must(t, g.Prepare(c))
	return g
}

func noFault(*ir.Instr) {}

const smallCache = "attention: [{head_dim: 32, group: 3, keys: vq4, values: int8}]\n"

func TestASampleOfCandidatesPassesItsChecks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 4))
	contests := contestsOf(t, spaceOf(hopper), smallCache+"decoder: [{weights: bf16}, {weights: int8}, {weights: int4}, {weights: w8a8-fp8}]")
	for _, contest := range contests {
		sample := contest.Candidates
		if !*everyCandidate {
			sample = sample[1+random.IntN(len(sample)-1):][:1]
			if !slices.Contains([]string{"matmul_b16_r8", "matmul_b8_r16", "matmul_b4_r4", "matmul_b4_r64", "matmul_w8a8_fp8_r8"}, contest.Name) && sample[0].rows != nil {
				continue
			}
		}
		for _, c := range sample {
			t.Run(contest.Name+"/"+c.Name, func(t *testing.T) {
				t.Parallel()
				must(t, simulate(t, c, 0, noFault).Check(c))
			})
		}
	}
}

func TestTimesAreOfOneLayer(t *testing.T) {
	contests := contestsOf(t, spaceOf(hopper), smallCache+"decoder: [{weights: bf16}]")
	scaled := contestsOf(t, spaceOf(hopper), "decoder: [{weights: w8a8-int8}]")[0]
	// A graph has 16 layers of matmuls, and a measurement of attention 16 steps.
	for _, contest := range []Contest{contests[0], scaled, contests[len(contests)-1]} {
		c := contest.Candidates[1]
		g := simulate(t, c, 1<<20, noFault)
		if got, err := g.Time(t.Context(), c); err != nil || got < 62.49 || got > 62.51 {
			t.Errorf("%s: got %v µs, %v; want 62.5", c.Name, got, err)
		}
		must(t, g.Close())
		if info := g.Device.Info(); c.rows != nil && info.FreeBytes != info.TotalBytes {
			t.Errorf("%s: %d bytes were not freed", c.Name, info.TotalBytes-info.FreeBytes)
		}
	}
}

func TestTheLabFindsFaults(t *testing.T) {
	c := contestsOf(t, spaceOf(hopper), "decoder: [{weights: bf16}]")[0].Candidates[0]
	g := simulate(t, c, 1<<22, func(in *ir.Instr) {
		if in.Op == ir.Rsqrt {
			in.Op = ir.Rcp
		}
	})
	if err := g.Check(c); err == nil || errors.Is(err, ErrDeviceLost) || !strings.Contains(err.Error(), c.Name+" fails its check") {
		t.Errorf("a wrong kernel: got %v", err)
	}
	g.Device.(*clockedDevice).lost = errors.New("fault")
	if _, err := g.Time(t.Context(), c); !errors.Is(err, ErrDeviceLost) {
		t.Errorf("a lost device: got %v", err)
	}
	c.sharedBytes = 1 << 10
	if err := g.Prepare(c); err == nil || !strings.Contains(err.Error(), "shared memory") {
		t.Errorf("a large kernel: got %v", err)
	}
}
