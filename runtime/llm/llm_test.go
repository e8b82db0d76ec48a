package llm_test

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kerf/kerf/runtime/llm"
)

const llama = "../../internal/runtime/cpu/testdata/llama"

func open(t *testing.T, dir string) *llm.Model {
	t.Helper()
	model, err := llm.Open(t.Context(), dir, llm.Options{Device: "cpu", KVMemory: 8 << 20})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := model.Close(); err != nil {
			t.Error(err)
		}
	})
	return model
}

func answer(ctx context.Context, model *llm.Model, request llm.Request) (tokens []llm.Token, _ error) {
	for token, err := range model.Generate(ctx, request) {
		if err != nil {
			return tokens, err
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}

func TestConcurrentRequestsGetWhatTheyWouldAlone(t *testing.T) {
	model := open(t, llama)
	request := func(seed int) llm.Request {
		return llm.Request{Prompt: []int32{3, 4, 5}, MaxTokens: 9, Temperature: 1, TopK: 20, TopP: 0.9, Seed: uint64(seed)}
	}
	var together [4][]llm.Token
	var running sync.WaitGroup
	for i := range together {
		running.Go(func() { together[i], _ = answer(t.Context(), model, request(i)) })
	}
	running.Wait()
	for i, got := range together {
		if want, err := answer(t.Context(), model, request(i)); err != nil || !slices.Equal(got, want) || i > 0 && slices.Equal(got, together[0]) {
			t.Errorf("seed %d: got %v, want %v (%v), and not what seed 0 gives", i, got, want, err)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	model, prompt := open(t, llama), []int32{3, 4}
	for want, request := range map[string]llm.Request{
		"empty":                       {},
		"out of range":                {Prompt: []int32{1 << 20}},
		"temperature":                 {Prompt: prompt, Temperature: -1},
		"Embeddings has 1 entries":    {Prompt: prompt, Embeddings: make([][]float32, 1)},
		"Features has 3 entries":      {Prompt: prompt, Features: make([][][]float32, 3)},
		"Places has 0 entries":        {Prompt: prompt, Places: [][3]int32{}},
		"token 1 has 2 channels":      {Prompt: prompt, Embeddings: [][]float32{nil, {1, 2}}},
		"not finite":                  {Prompt: prompt, Embeddings: [][]float32{nil, {float32(math.NaN())}}},
		"model takes them after 0":    {Prompt: prompt, Features: [][][]float32{nil, {{1}}}},
		"model's RoPE has one axis":   {Prompt: prompt, Places: [][3]int32{{}, {1, 1, 2}}},
		"each axis must be from 0 to": {Prompt: prompt, Places: [][3]int32{{}, {-1, -1, -1}}},
	} {
		if _, err := answer(t.Context(), model, request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if _, err := model.Encode("text", true); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without a tokenizer, Encode gave %v", err)
	}
}

func TestRequestsEndWithTheirLoopContextOrModel(t *testing.T) {
	model, request := open(t, llama), llm.Request{Prompt: []int32{3, 4}}
	for _, err := range model.Generate(t.Context(), request) {
		if err != nil {
			t.Fatal(err)
		}
		break
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := answer(ctx, model, request); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancelling: %v", err)
	}
	if err := model.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := answer(t.Context(), model, request); !errors.Is(err, llm.ErrClosed) {
		t.Errorf("after closing: %v", err)
	}
}
