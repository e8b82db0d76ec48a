package gpu_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// stream is one sequence on the simulated GPU, with pages from an allocator.
type stream struct {
	*gpu.Backend
	allocator *pages.Allocator
	table     pages.Table
}

func newStream(t *testing.T, dev kernel.Device, config backend.Config) *stream {
	t.Helper()
	b, err := gpu.New(dev, compiled(t).lib, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	g, memory := config.Plan.Geometry, b.Memory()
	counts := g.Divide(pages.Budget{
		Bytes: memory.FreeBytes, ExactPageBytes: memory.ExactPageBytes, ColdPageBytes: memory.ColdPageBytes, SlidingPageBytes: memory.SlidingPageBytes,
		Sequences: 1, Context: config.Limits.Context, Rows: config.Limits.Rows,
	})
	if err := errors.Join(b.Reserve(counts), b.ReserveHost(counts)); err != nil {
		t.Fatal(err)
	}
	return &stream{Backend: b, allocator: pages.NewAllocator(g, counts)}
}

// shuffle returns a step that swaps two pages of each sliding pool, by way of the host.
func (s *stream) shuffle() *batch.Step {
	step := &batch.Step{}
	for form, table := range s.table.Sliding {
		i := slices.IndexFunc(table, func(page int32) bool { return page != pages.None })
		if i < 0 || i+1 == len(table) || table[i+1] == pages.None {
			continue
		}
		pool := pages.Sliding(form - 1)
		for slot, page := range table[i : i+2] {
			step.Spills = append(step.Spills, batch.PageCopy{Pool: pool, Page: page, Slot: int32(slot)})
			step.Restores = append(step.Restores, batch.PageCopy{Pool: pool, Page: page, Slot: int32(1 - slot)})
		}
		table[i], table[i+1] = table[i+1], table[i]
	}
	return step
}

func (s *stream) feed(t *testing.T, tokens []int32, vocab int) []float32 {
	t.Helper()
	start, step := s.table.Tokens(), s.shuffle()
	if err := s.allocator.Grow(&s.table, len(tokens)); err != nil {
		t.Fatal(err)
	}
	chunk := batch.Chunk{Tokens: tokens, Start: start, Exact: s.table.Exact, Cold: s.table.Cold}
	for form, table := range s.table.Sliding {
		for _, page := range table {
			if page == pages.None {
				page = 1 << 28 // outside all memory, so that the simulator refuses a read
			}
			chunk.Sliding[form] = append(chunk.Sliding[form], page)
		}
	}
	step.Chunks = []batch.Chunk{chunk}
	mustStep(t, s, step)
	s.allocator.Trim(&s.table)
	return logits(t, s, 0, len(tokens)*vocab)
}

// The work is the same with pools that hold every page in every layer, and so are the bits.
func TestWindowedLayersFreeTheirPagesAndGiveTheSameBits(t *testing.T) {
	for name, c := range map[string]struct {
		config  backend.Config
		windows []int
	}{
		"exact":                              {tinyConfig(t, "f16"), []int{20, 0}},
		"two of three tiers":                 {plannedConfig(t), []int{30, 0}},
		"all layers, short of the cold tier": {tinyConfig(t, "int8"), []int{9, 9}},
	} {
		t.Run(name, func(t *testing.T) {
			config, shape := c.config, c.config.Shape
			shape.Windows, shape.Hidden, shape.Intermediate, shape.Heads, shape.Vocab = c.windows, 64, 64, 2, 32
			if config.Weights = model.Random(shape, 1); config.Plan.Geometry.Tiers == 1 {
				config.Plan.Geometry.RecentPages = 1
			}
			want := newStream(t, newDevice(t, 0), config)
			config.Plan = config.Plan.WithWindows(shape.Attention())
			got, random := newStream(t, newDevice(t, 0), config), rand.New(rand.NewPCG(1, 2))
			var held [][pages.Forms]int
			for _, count := range []int{40, 7, 1, 1, 15, 1, 15} {
				tokens := make([]int32, count)
				for i := range tokens {
					tokens[i] = random.Int32N(int32(shape.Vocab))
				}
				if !slices.Equal(got.feed(t, tokens, shape.Vocab), want.feed(t, tokens, shape.Vocab)) {
					t.Fatalf("the logits differ after %d tokens", got.table.Tokens())
				}
				if got.table.Tokens()%16 == 0 {
					held = append(held, got.allocator.InUse().Sliding)
				}
			}
			if err := got.Warm(); err != nil {
				t.Error(err)
			}
			if len(held) != 3 || len(slices.Compact(slices.Clone(held))) != 1 || held[0] == [pages.Forms]int{} {
				t.Errorf("at the ends of pages, windowed layers hold %v", held)
			}
		})
	}
}

func TestADecodeStepWithSlidingPoolsAllocatesNothing(t *testing.T) {
	config := withWeights(plannedConfig(t))
	config.Plan = config.Plan.WithWindows(config.Shape.Attention())
	dev := &spy{Device: newDevice(t, 0)}
	s := newStream(t, dev, config)
	dev.idle = true // the simulator allocates as it runs
	c := chunk(config, 0, 79, 1)
	c.Sliding, c.Sample = [pages.Forms][]int32{c.Exact, c.Cold[0], c.Cold[1], c.Cold[2]}, false
	step := &batch.Step{Chunks: []batch.Chunk{c}}
	if allocations := testing.AllocsPerRun(10, func() { mustStep(t, s, step) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
