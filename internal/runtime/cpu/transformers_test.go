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

// scripts/model_fixtures.py and scripts/trains_fixture.py write these.
const (
	llamaFolder  = "testdata/llama"
	trainsFolder = "testdata/trains"
)

type expectations struct {
	Version int
	Tokens  []int32
	After   []struct {
		Length   int
		LogProbs []float64
	}
	Cases []struct {
		Ranks  []int32
		Logits []float32
	}
}

func loadFixture(t *testing.T, folder string) (setup, expectations) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	config, err := model.ReadConfig(folder)
	must(err)
	checkpoint, err := safetensors.Open(folder)
	must(err)
	t.Cleanup(func() { must(checkpoint.Close()) })
	weights, err := model.Load(config.Shape, checkpoint)
	must(err)
	data, err := os.ReadFile(filepath.Join(folder, "expected.json"))
	must(err)
	var expected expectations
	must(json.Unmarshal(data, &expected))
	if expected.Version != 1 || len(expected.After)+len(expected.Cases) == 0 {
		t.Fatalf("the fixture has version %d, or no cases", expected.Version)
	}
	return setup{shape: config.Shape, weights: weights, plan: uniform(config.Shape, pairOf("f16", "f16"))}, expected
}

func TestLlamaMatchesTransformers(t *testing.T) {
	// transformers does not round its cache to f16.
	const tolerance = 0.01
	s, expected := loadFixture(t, llamaFolder)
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

// The fixture also pins version 1 of the stored layout.
func TestTrainsMatchTheExample(t *testing.T) {
	// PyTorch does not round its cache to f16.
	const tolerance = 0.01
	s, expected := loadFixture(t, trainsFolder)
	for name, ops := range implementations {
		for _, want := range expected.Cases {
			outcomes, largest := decodeSequence(t, s, ops, sequence{tokens: expected.Tokens, ranks: want.Ranks}), 0.0
			for token, logit := range outcomes[len(outcomes)-1].logits {
				largest = max(largest, math.Abs(float64(logit-want.Logits[token])))
			}
			if t.Logf("%s, ranks %v: logits are within %.5f", name, want.Ranks, largest); !(largest <= tolerance) {
				t.Errorf("want them within %v", tolerance)
			}
		}
	}
}
