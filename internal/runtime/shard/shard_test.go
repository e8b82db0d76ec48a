package shard_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/internal/runtime/shard"
	"github.com/kerf/kerf/runtime/kernel"
)

func onEachMachine(t *testing.T, test func(*testing.T, machine)) {
	// This keeps the driver's context from being made anew for each model.
	if gpu, err := oneGPU.open(); err == nil {
		t.Cleanup(func() { must(t, gpu.Close()) })
	}
	t.Run("cpu", func(t *testing.T) { test(t, processor) })
	t.Run("cuda", func(t *testing.T) { test(t, oneGPU) })
}

func TestEveryBlockShards(t *testing.T) {
	onEachMachine(t, func(t *testing.T, m machine) {
		for _, family := range modeltest.Families {
			t.Run(family.Name, func(t *testing.T) { m.expectOneRanksLogits(t, m.subject(t, family.Name)) })
		}
	})
}

func (s *subject) withPairs() *subject {
	modeltest.AddTrains(s.random, s.Shape, s.Weights, []int{4}, func(layer int, module model.Module, inputs, outputs int) *model.TrainShape {
		train := modeltest.Corrections(layer, module, inputs, outputs)
		train.Replaces = layer == 1 && module >= model.Output
		return train
	})
	s.Adapters, s.adapter = backend.AdapterSlots{Count: 1, Rank: 8}, modeltest.Adapter(s.random, s.Shape, 0, 3, 8)
	return s
}

func TestAdaptersAndPlainTrainsShard(t *testing.T) {
	onEachMachine(t, func(t *testing.T, m machine) { m.expectOneRanksLogits(t, m.subject(t, "all heads").withPairs()) })
}

func TestShardsInTheSimulator(t *testing.T) {
	m := simulator(t)
	m.expectOneRanksLogits(t, m.subject(t, "all heads").withPairs(), shard.Split{Ranks: 4})
}

// A group of one rank has its GPU to itself, so its steps are graphs that were captured around NCCL's calls.
func TestOneRankOverNCCL(t *testing.T) {
	oneGPU.expectOneRanksLogits(t, oneGPU.subject(t, "grouped experts"), shard.Split{Ranks: 1})
}

func TestShardsGetTheWholeModelsCodes(t *testing.T) {
	onEachMachine(t, func(t *testing.T, m machine) {
		s := m.subject(t, "biases")
		s.WeightFormat = m.format(t, "int4")
		for _, matrix := range s.Weights.Layers[1].Matrices() {
			*matrix = quant.Store(*matrix, 4)
		}
		m.expectOneRanksLogits(t, s)
	})
}

func TestFormatsAndKeyMapsFollowTheirHeads(t *testing.T) {
	m := processor
	s := m.subject(t, "biases")
	const dim = 64
	stretch := &kvplan.KeyMap{Mean: make([]float32, dim), Keys: make([]float32, dim*dim), Queries: make([]float32, dim*dim)}
	for i := range dim {
		gain := float32(1 + i%9)
		stretch.Keys[i*dim+i], stretch.Queries[i*dim+i] = gain, 1/gain
	}
	// Only the first layer, whose keys no split changes, has codes that rounding could flip.
	exact, coarse := kvplan.Head{Tiers: []kvplan.Pair{m.pair(t, "f16")}}, kvplan.Head{Tiers: []kvplan.Pair{m.pair(t, "int4")}, Map: stretch}
	s.Plan = &kvplan.Plan{
		Geometry: pages.Geometry{PageTokens: kernel.TileTokens, Tiers: 1, SinkPages: 1},
		Heads:    [][]kvplan.Head{{exact, coarse}, {exact, exact}, {exact, exact}},
	}
	m.expectOneRanksLogits(t, s)
}

func TestSplitsThatCannotWorkAreRefusedByName(t *testing.T) {
	int4 := processor.format(t, "int4")
	for _, c := range []struct {
		split  shard.Split
		change func(*model.Shape)
		format *kernel.Format
		want   string
	}{
		{shard.Split{Ranks: 5}, func(*model.Shape) {}, nil, "is 5, and it must divide the model's 12 query heads"},
		{shard.Split{Ranks: 3}, func(*model.Shape) {}, nil, "4 KV heads, or be a multiple"},
		{shard.Split{Ranks: 4}, func(s *model.Shape) { s.Intermediate = 130 }, nil, "the MLP's width of 130"},
		{shard.Split{Ranks: 4}, func(s *model.Shape) { s.Vocab = 24 }, nil, "vocabulary of 24 is too small"},
		{shard.Split{Ranks: 4}, func(*model.Shape) {}, int4, "parts of 48, which must be multiples of the 32"},
		{shard.Split{Ranks: 2, WholeExperts: true}, func(*model.Shape) {}, nil, "has none"},
		{shard.Split{Ranks: 2, WholeExperts: true}, func(s *model.Shape) { s.Routing.Count = 5 }, nil, "5 experts"},
		{shard.Split{Ranks: 2}, func(s *model.Shape) { s.Routing.Intermediate = 96 }, int4, "--enable-expert-parallel keeps experts whole"},
		{shard.Split{Ranks: 2}, func(s *model.Shape) {
			s.Trains = [][model.Modules]*model.TrainShape{{model.Up: {In: []int{8, 8}, Out: []int{12, 16}}}}
		}, nil, "up_proj is a chain"},
	} {
		shape := &model.Shape{Layers: 1, Hidden: 64, Intermediate: 192, Heads: 12, KVHeads: 4, HeadDim: 64, Vocab: 100}
		c.change(shape)
		if err := c.split.Check(shape, c.format); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// faulty changes what a rank's steps give.
type faulty struct {
	shard.Rank
	step func(shard.Rank, *batch.Step) ([]batch.Sampled, error)
}

func (f faulty) Step(step *batch.Step) ([]batch.Sampled, error) { return f.step(f.Rank, step) }

func TestOneRanksFailureEndsTheOthers(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	for want, fault := range map[string]func(shard.Rank, *batch.Step) ([]batch.Sampled, error){
		"rank 2: on fire":              func(shard.Rank, *batch.Step) ([]batch.Sampled, error) { return nil, errors.New("on fire") },
		"rank 2: internal error: oops": func(shard.Rank, *batch.Step) ([]batch.Sampled, error) { panic("oops") },
		"ranks 0 and 2 drew different tokens": func(r shard.Rank, step *batch.Step) ([]batch.Sampled, error) {
			drawn, err := r.Step(step)
			drawn[0].Token++
			return drawn, err
		},
	} {
		s := processor.subject(t, "biases")
		b := processor.start(t, s, shard.Split{Ranks: 4}, func(index int, r shard.Rank) shard.Rank {
			if index == 2 {
				return faulty{r, fault}
			}
			return r
		})
		for range 2 {
			if _, err := b.Step(&batch.Step{Chunks: []batch.Chunk{s.chunk(0, 0, 3)}}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestAShardedStepAllocatesNothing(t *testing.T) {
	s := processor.subject(t, "grouped experts")
	b := processor.start(t, s, shard.Split{Ranks: 2, WholeExperts: true}, nil)
	step := &batch.Step{Chunks: []batch.Chunk{s.chunk(0, 0, 1)}}
	if count := testing.AllocsPerRun(20, func() {
		_, err := b.Step(step)
		must(t, err)
	}); count > 0 {
		t.Errorf("a step makes %v allocations", count)
	}
}
