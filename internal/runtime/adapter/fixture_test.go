package adapter

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// LlamaFolder is the model of the adapters that scripts/adapter_fixtures.py writes to testdata.
const LlamaFolder = "../cpu/testdata/llama"

// Expected is what PEFT makes of them.
type Expected struct {
	Version int
	Prompt  []int32
	// Answer is every token of the answer. LogProbs has the distribution of each, by adapter; the base model has no name.
	Answer     int32
	LogProbs   map[string][][]float64
	Selections []struct {
		Config json.RawMessage
		Tied   bool
		// Pairs has each module's rank and scale.
		Pairs map[string][2]float32
	}
}

func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ReadExpected(t *testing.T) (expected Expected) {
	t.Helper()
	data, err := os.ReadFile("testdata/expected.json")
	Must(t, err)
	Must(t, json.Unmarshal(data, &expected))
	if expected.Version != 1 || len(expected.LogProbs) < 2 || len(expected.Selections) == 0 {
		t.Fatalf("the fixture has version %d, or is empty", expected.Version)
	}
	return expected
}

func llama(t *testing.T) Base {
	t.Helper()
	config, err := model.ReadConfig(LlamaFolder)
	Must(t, err)
	checkpoint, err := safetensors.Open(LlamaFolder)
	Must(t, err)
	t.Cleanup(func() { Must(t, checkpoint.Close()) })
	weights, err := model.Load(config.Shape, checkpoint)
	Must(t, err)
	return Base{config.Shape, weights}
}

// scratch is a copy of a fixture, for a test to change.
type scratch struct {
	Folder
	t *testing.T
}

func copyOf(t *testing.T, name string) scratch {
	t.Helper()
	dir := t.TempDir()
	Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	return scratch{Folder{Path: dir}, t}
}

func (s scratch) bytes(name string) []byte {
	data, err := os.ReadFile(filepath.Join(s.Path, name))
	Must(s.t, err)
	return data
}

func (s scratch) write(name, text string) {
	Must(s.t, os.WriteFile(filepath.Join(s.Path, name), []byte(text), 0o600))
}

// set adds fields to the config. Of two with one name, the last counts.
func (s scratch) set(fields string) scratch {
	config := s.bytes(ConfigFile)
	s.write(ConfigFile, string(config[:len(config)-1])+","+fields+"}")
	return s
}

func (s scratch) edit(change func(tensors)) scratch {
	file, err := safetensors.Parse(s.bytes(TensorsFile))
	Must(s.t, err)
	change(file)
	Must(s.t, safetensors.Write(filepath.Join(s.Path, TensorsFile), file))
	return s
}
