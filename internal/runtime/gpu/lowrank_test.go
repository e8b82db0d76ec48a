package gpu_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
)

// mixedTrains has every kind of site: wholly replaced, by chains alone and with padding, partly replaced, corrected and bare.
func mixedTrains(layer int, module model.Module, inputs, outputs int) *model.TrainShape {
	chained := map[model.Module][2][]int{
		model.Query: {{10, 20}, {16, 24}}, model.Key: {{10, 20}, {8, 16}}, model.Value: {{10, 20}, {8, 16}},
		model.Gate: {{5, 5, 8}, {7, 7, 21}}, model.Up: {{5, 5, 8}, {7, 7, 21}},
	}
	switch modes, ok := chained[module]; {
	case ok && (layer == 0 || module == model.Key || module == model.Up):
		return &model.TrainShape{In: modes[0], Out: modes[1], Replaces: layer == 0 || module == model.Key}
	case layer == 1 && (module == model.Output || module == model.Gate):
		return nil
	}
	return &model.TrainShape{In: []int{inputs, 1}, Out: []int{1, outputs}, Replaces: layer == 0 && module == model.Output}
}

func lowRankConfig(t *testing.T, choose modeltest.Choice) backend.Config {
	config := withWeights(tinyConfig(t, "f16"))
	if choose != nil {
		modeltest.AddTrains(rand.New(rand.NewPCG(5, 6)), config.Shape, config.Weights, []int{2, 4, 8}, choose)
	}
	config.Adapters, config.Limits.Rows = backend.AdapterSlots{Count: 3, Rank: 20}, 96
	return config
}

// activate fills slot 1 with pairs everywhere, and slot 2 with pairs for queries alone.
func activate(t *testing.T, shape *model.Shape, backends ...backend.Adaptable) {
	t.Helper()
	random := rand.New(rand.NewPCG(7, 8))
	queries := &model.Adapter{Layers: make([][model.Modules]model.Pair, shape.Layers)}
	queries.Layers[0][model.Query] = modeltest.Pair(random, shape.Hidden, shape.Heads*shape.HeadDim, 8)
	for i, adapter := range []*model.Adapter{modeltest.Adapter(random, shape, 3, 16, 20), queries} {
		for _, b := range backends {
			prepared, err := b.PrepareAdapter(adapter)
			if err == nil {
				err = prepared.Activate(1 + i)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestRanksAndAdaptersMatchTheCPU(t *testing.T) {
	for name, choose := range map[string]modeltest.Choice{"adapters": nil, "trains": mixedTrains, "int4": modeltest.Corrections} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := lowRankConfig(t, choose)
			script := [][3]int{{2, 3, 4}, {0, 0, 1}, {1, 1, 1}}
			switch name {
			case "adapters":
				script[0] = [3]int{2, 35, 30}
			case "int4":
				config.WeightFormat = compiled(t).lib.Format(name)
			}
			got, want := openGPU(t, newDevice(t, 0), config), openCPU(t, config)
			activate(t, config.Shape, got, want)
			random, vocab := rand.New(rand.NewPCG(9, 1)), config.Shape.Vocab
			var lengths [3]int
			for _, counts := range script {
				step := &batch.Step{}
				for sequence, count := range counts {
					c := chunk(config, sequence, lengths[sequence], count)
					for i := range c.Tokens {
						if c.Tokens[i] = random.Int32N(int32(vocab)); choose != nil && sequence > 0 {
							c.Ranks = append(c.Ranks, 1+random.Int32N(8))
						}
					}
					if c.Adapter, lengths[sequence] = sequence, lengths[sequence]+count; count > 0 {
						step.Chunks = append(step.Chunks, c)
					}
				}
				x, y := mustStep(t, got, step), mustStep(t, want, step)
				for i := range y {
					if gap := max(math.Abs(float64(x[i].LogProb-y[i].LogProb)), math.Abs(float64(x[i].Entropy-y[i].Entropy))); !(gap < 0.06) {
						t.Errorf("step %v drew %+v, want %+v", counts, x[i], y[i])
					}
				}
				count := step.Rows() * vocab
				if d := distance(logits(t, got, 0, count), logits(t, want, 0, count), vocab); !(d < 0.03) {
					t.Errorf("the logits of step %v differ by %.4f", counts, d)
				}
			}
		})
	}
}

func TestTheDevicePicksRanksAsTheHostWould(t *testing.T) {
	config := lowRankConfig(t, modeltest.Corrections)
	dev := &spy{Device: newDevice(t, 0)}
	b := openGPU(t, dev, config)
	activate(t, config.Shape, b)
	first, second := &batch.Step{}, &batch.Step{}
	for sequence := range 2 {
		first.Chunks, second.Chunks = append(first.Chunks, chunk(config, sequence, 0, 1)), append(second.Chunks, chunk(config, 1-sequence, 1, 1))
		first.Chunks[sequence].Tokens[0] = int32(7 + sequence)
	}
	first.Chunks[0].Adapter, second.Chunks[1].Adapter = 1, 1
	drawn := slices.Clone(mustStep(t, b, first))
	second.Ladder = batch.Ladder{{Rank: 2}, {Above: min(drawn[0].Entropy, drawn[1].Entropy), Rank: 8}}
	for i := range second.Chunks {
		second.Chunks[i].Tokens[0], second.Chunks[i].Ranks = drawn[1-i].Token, []int32{second.Ladder.Pick(drawn[1-i].Entropy)}
	}
	if second.Chunks[0].Ranks[0] == second.Chunks[1].Ranks[0] {
		t.Fatalf("the entropies of %v pick one rank", drawn)
	}
	want := slices.Clone(mustStep(t, b, second))
	for i := range second.Chunks {
		second.Chunks[i].Tokens[0], second.Chunks[i].Ranks[0] = batch.Placeholder(1-i), batch.AutoRank
	}
	mustStep(t, b, first)
	if got := mustStep(t, b, second); !slices.Equal(got, want) {
		t.Errorf("drew %v, want %v", got, want)
	}

	dev.idle = true
	allocations := testing.AllocsPerRun(10, func() {
		second.Ladder[0].Rank = 3 - second.Ladder[0].Rank
		mustStep(t, b, second)
	})
	if allocations != 0 || dev.captures != 1 {
		t.Errorf("changing ranks allocates %v times, and there are %d graphs", allocations, dev.captures)
	}
}

func TestRefusedRanksAndSlots(t *testing.T) {
	config := lowRankConfig(t, modeltest.Corrections)
	b := openGPU(t, newDevice(t, 0), config)
	for want, edit := range map[string]func(*batch.Chunk){
		"rank 9 is not":        func(c *batch.Chunk) { c.Ranks = []int32{9} },
		"rank -1 is not":       func(c *batch.Chunk) { c.Ranks = []int32{batch.AutoRank} },
		"2 ranks do not suit":  func(c *batch.Chunk) { c.Ranks = []int32{1, 1} },
		"slot 3 holds nothing": func(c *batch.Chunk) { c.Adapter = 3 },
		"slot 4 holds nothing": func(c *batch.Chunk) { c.Adapter = 4 },
	} {
		c := chunk(config, 0, 0, 1)
		edit(&c)
		if _, err := b.Step(&batch.Step{Chunks: []batch.Chunk{c}}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	_, high := b.PrepareAdapter(model.RandomAdapter(config.Shape, 21, 1))
	prepared, err := b.PrepareAdapter(model.RandomAdapter(config.Shape, 1, 1))
	if text := fmt.Sprint(errors.Join(high, err, prepared.Activate(4))); !strings.Contains(text, "rank 21") || !strings.Contains(text, "no adapter slot 4") {
		t.Errorf("got %s", text)
	}
}

func TestAnAdapterThatOverflowsSpoilsNoOtherRow(t *testing.T) {
	config := lowRankConfig(t, nil)
	b := openGPU(t, newDevice(t, 0), config)
	activate(t, config.Shape, b)
	wild := modeltest.Adapter(rand.New(rand.NewPCG(1, 2)), config.Shape, 16)
	for module := range model.Modules {
		wild.Layers[0][module].Scale = math.MaxFloat32
	}
	prepared, err := b.PrepareAdapter(wild)
	if err != nil || prepared.Activate(3) != nil {
		t.Fatal("the adapter was refused", err)
	}
	step := &batch.Step{}
	for sequence, slot := range []int{0, 3, 2} {
		step.Chunks = append(step.Chunks, chunk(config, sequence, 0, 1))
		step.Chunks[sequence].Adapter = slot
	}
	if drawn := mustStep(t, b, step); !drawn[0].Finite() || drawn[1].Finite() || !drawn[2].Finite() {
		t.Errorf("drew %v", drawn)
	}
}
