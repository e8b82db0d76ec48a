package cpu

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// llamaFolder is written by scripts/llama_fixture.py.
const llamaFolder = "testdata/llama"

type expectations struct {
	Version int
	Tokens  []int32
	After   []struct {
		Length   int
		LogProbs []float64
	}
}

func loadLlama(t *testing.T) (setup, expectations) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	config, err := model.ReadConfig(llamaFolder)
	must(err)
	checkpoint, err := safetensors.Open(llamaFolder)
	must(err)
	t.Cleanup(func() { must(checkpoint.Close()) })
	weights, err := model.Load(config.Shape, checkpoint)
	must(err)
	data, err := os.ReadFile(filepath.Join(llamaFolder, "expected.json"))
	must(err)
	var expected expectations
	must(json.Unmarshal(data, &expected))
	if expected.Version != 1 || len(expected.After) == 0 {
		t.Fatalf("the fixture has version %d and %d cases", expected.Version, len(expected.After))
	}
	return setup{shape: config.Shape, weights: weights, plan: uniform(config.Shape, pairOf("f16", "f16"))}, expected
}

func TestLlamaMatchesTransformers(t *testing.T) {
	// transformers does not round its cache to f16.
	const tolerance = 0.01
	s, expected := loadLlama(t)
	for name, ops := range implementations {
		length := len(expected.Tokens)
		r := s.start(t, ops, 2, batch.Limits{Rows: length, Sequences: 1, Context: length}, seeded(1))
		seq, largest := &sequence{tokens: expected.Tokens}, 0.0
		for _, want := range expected.After {
			chunk := r.next(seq, want.Length-seq.done)
			chunk.Temperature = 0
			got := r.step(chunk)[0]
			if token := slices.Index(want.LogProbs, slices.Max(want.LogProbs)); int(got.Token) != token {
				t.Errorf("%s, after %d tokens: drew %d, want %d", name, want.Length, got.Token, token)
			}
			// Sampling leaves each token's probability relative to the likeliest.
			for token, ratio := range r.logits.Row(0, s.shape.Vocab) {
				largest = max(largest, math.Abs(float64(got.LogProb)+math.Log(float64(ratio))-want.LogProbs[token]))
			}
		}
		t.Logf("%s: log-probabilities are within %.5f", name, largest)
		if !(largest <= tolerance) {
			t.Errorf("%s: want them within %v", name, tolerance)
		}
	}
}
