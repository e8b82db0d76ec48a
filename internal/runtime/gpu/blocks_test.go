package gpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/runtime/kernel"
)

// TestBlocksMatchTheCPU gives one sequence an adapter, and the other embeddings of its own if the family takes them.
func TestBlocksMatchTheCPU(t *testing.T) {
	for _, family := range modeltest.Families {
		t.Run(family.Name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(1, 2))
			shape, weights := family.Make(random, modeltest.Sizes{Hidden: 40, Intermediate: 24, HeadDim: 64, Vocab: 50})
			plan := uniform(t, shape, "f16")
			config := backend.Config{
				Shape: shape, Weights: weights, Plan: plan, Adapters: backend.AdapterSlots{Count: 2, Rank: 20},
				Limits: batch.Limits{Rows: 12, Sequences: 2, Context: sequencePages * kernel.TileTokens},
			}
			got, want := openGPU(t, newDevice(t, 0), config), openCPU(t, config)
			activate(t, shape, got, want)
			first := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 2), chunk(config, 1, 0, 6)}}
			second := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 2, 1), chunk(config, 1, 6, 1)}}
			if shape.Deepstack > 0 {
				first.Chunks[1].Given, second.Chunks[1].Shift = modeltest.Given(random, shape, 6)
			}
			for _, step := range []*batch.Step{first, second} {
				step.Chunks[0].Adapter = 1
				for _, c := range step.Chunks {
					for i := range c.Tokens {
						c.Tokens[i] = random.Int32N(int32(shape.Vocab))
					}
				}
				mustStep(t, got, step)
				mustStep(t, want, step)
				count := step.Rows() * shape.Vocab
				if d := distance(logits(t, got, 0, count), logits(t, want, 0, count), shape.Vocab); !(d < 0.03) {
					t.Errorf("the logits of %d rows differ by %.4f", step.Rows(), d)
				}
			}
		})
	}
}
