package cpu

import (
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// scaledSetup has experts beside an MLP, in sizes that end within a strip and within a block of scales.
func scaledSetup(q model.Quantization) setup {
	shape := newShape(1, 139, 43, 2, 1, 16, 50)
	block := shape.Block(0)
	block.Routed = true
	shape.Blocks, shape.Quantization = []model.Block{block}, &q
	shape.Routing = model.Routing{Count: 3, Chosen: 2, Intermediate: 19, Groups: 1, GroupsChosen: 1, Scale: 1}
	return setup{shape: shape, weights: model.Random(shape, 1), plan: uniform(shape, pairOf("f16", "f16"))}
}

func TestScaledResultsDependOnTokensAlone(t *testing.T) {
	for _, q := range []model.Quantization{{Scheme: kernel.W8A8Int8}, {Scheme: kernel.W8A8FP8, Static: true}, {Scheme: kernel.BlockFP8}} {
		s, random := scaledSetup(q), seeded(1)
		prompts := [][]int32{randomTokens(random, 40, 50), randomTokens(random, 9, 50)}
		want := [][]outcome{decodeAlone(t, s, vec.Native(), prompts[0]), decodeAlone(t, s, vec.Native(), prompts[1])}
		checkRandomSchedule(t, s, vec.Native(), 3, prompts, want, random)
	}
}

// With a scale so large that all its inputs round to zero, a matrix must act as one of zeros, and spoil no other.
func TestEachMatrixRoundsWithItsOwnScale(t *testing.T) {
	logits := func(change func(*model.Matrix)) []float32 {
		s := scaledSetup(model.Quantization{Scheme: kernel.W8A8Int8, Static: true})
		change(&s.weights.Layers[0].Key)
		change(&s.weights.Layers[0].Experts.Up[1])
		return decodeAlone(t, s, vec.Native(), []int32{1, 2, 3})[2].logits
	}
	got, want := logits(func(m *model.Matrix) { m.Scales.Input = 1e6 }), logits(func(m *model.Matrix) { clear(m.Scales.Values) })
	if !slices.Equal(got, want) || slices.Equal(got, logits(func(*model.Matrix) {})) {
		t.Errorf("got %v, want %v", got, want)
	}
}
