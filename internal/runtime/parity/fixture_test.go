package parity

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// fixture is a folder of testdata with a checkpoint and an expected.json, as scripts/model_fixtures.py writes.
type fixture struct {
	name, folder string
	Version      int
	Cases        []sequence
}

type sequence struct {
	Name   string
	Tokens []int32
	// Given is nil for text. Adapter, if set, is a folder in the fixture's.
	Given   []batch.Given
	Adapter string
	// Logits is from float32 arithmetic, and BF16Error is the most that transformers differs from them in bf16.
	Logits    [][]float32
	BF16Error float64 `json:"bf16_error"`
	// Tips says that activations have 8 bits. The least change may tip one over to the next level, and so move all later logits.
	Tips bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fixtures(t *testing.T) (all []fixture) {
	t.Helper()
	files, err := filepath.Glob("testdata/*/expected.json")
	if err != nil || len(files) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, file := range files {
		f := fixture{name: filepath.Base(filepath.Dir(file)), folder: filepath.Dir(file)}
		data, err := os.ReadFile(file)
		must(t, err)
		must(t, json.Unmarshal(data, &f))
		if f.Version != 1 || len(f.Cases) == 0 {
			t.Fatalf("%s has version %d, or no cases", file, f.Version)
		}
		all = append(all, f)
	}
	return all
}

// inputs returns what is given for the first tokens, or nil.
func (s *sequence) inputs(t *testing.T, tokens int) *batch.Inputs {
	t.Helper()
	if s.Given == nil {
		return nil
	}
	inputs, err := batch.NewInputs(s.Given[:tokens])
	must(t, err)
	return inputs
}

// run is how a sequence is fed: its first tokens, in steps of so many rows. A step of one row decodes.
type run struct{ tokens, rows int }

// distance returns the most that a logit differs from the fixture's.
func (f *fixture) distance(t *testing.T, options engine.Options, s *sequence, r run) (largest float64) {
	t.Helper()
	tokens := s.Tokens[:min(r.tokens, len(s.Tokens))]
	options.Model, options.Limits = f.folder, batch.Limits{Rows: r.rows, Sequences: 1, Context: len(tokens)}
	if s.Adapter != "" {
		options.Adapter = filepath.Join(f.folder, s.Adapter)
	}
	m, err := engine.Open(t.Context(), options)
	must(t, err)
	e, err := m.Start(t.Context(), nil)
	must(t, err)
	defer func() { must(t, e.Close()) }()
	scored := 0
	_, err = e.ScoreGiven(t.Context(), tokens, s.inputs(t, len(tokens)), func(position int, logits []float32) error {
		for token, want := range s.Logits[position] {
			largest = max(largest, math.Abs(float64(logits[token]-want)))
		}
		scored++
		return nil
	})
	if must(t, err); scored != len(tokens) {
		t.Fatalf("%d of %d tokens were scored", scored, len(tokens))
	}
	return largest
}
