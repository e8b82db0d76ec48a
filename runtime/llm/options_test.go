package llm_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/runtime/llm"
)

func answerWith(t *testing.T, options llm.Options) ([]llm.Token, error) {
	t.Helper()
	options.Device, options.KVMemory = "cpu", 8<<20
	model, err := llm.Open(t.Context(), llama, options)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	prompt := make([]int32, 400)
	for i := range prompt {
		prompt[i] = int32(i * i % 89)
	}
	return answer(t.Context(), model, llm.Request{Prompt: prompt, MaxTokens: 4})
}

func TestOptionsChangeTheAnswer(t *testing.T) {
	plan := filepath.Join(t.TempDir(), "plan.yaml")
	if err := os.WriteFile(plan, []byte("version: 1\nkeys: int8\nvalues: int4\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	plain, err := answerWith(t, llm.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, options := range []llm.Options{{KV: plan}, {Select: 128}, {Weights: "int8"}, {Adapter: "../../internal/runtime/adapter/testdata/all"}} {
		if got, err := answerWith(t, options); err != nil || slices.Equal(got, plain) {
			t.Errorf("%+v: got %v (%v), want another answer than the defaults give", options, got, err)
		}
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]llm.Options{
		"calibrat":        {Evict: 256},
		"no-such-file":    {Calibration: "no-such-file.safetensors"},
		"no-such-kernels": {Kernels: []string{"no-such-kernels"}},
	} {
		if _, err := answerWith(t, options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", options, err, want)
		}
	}
}
