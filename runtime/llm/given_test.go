package llm_test

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/kerf/kerf/runtime/llm"
)

const qwenVL = "../../internal/runtime/parity/testdata/qwen3-vl"

// imageCase returns a prompt that ends with an image, and transformers' logits after it.
func imageCase(t *testing.T) (request llm.Request, logits []float64) {
	t.Helper()
	var expected struct {
		Cases []struct {
			Tokens []int32
			Logits [][]float64
			Given  []struct {
				Embedding []float32
				Features  [][]float32
				Place     [3]int32
			}
		}
	}
	data, err := os.ReadFile(qwenVL + "/expected.json")
	if err == nil {
		err = json.Unmarshal(data, &expected)
	}
	if err != nil {
		t.Fatal(err)
	}
	image := expected.Cases[1]
	request.Prompt = image.Tokens[:len(image.Given)]
	for _, g := range image.Given {
		request.Embeddings, request.Features = append(request.Embeddings, g.Embedding), append(request.Features, g.Features)
		request.Places = append(request.Places, g.Place)
	}
	return request, image.Logits[len(image.Given)-1]
}

func TestAnImageIsAnsweredFromItsHighestPlace(t *testing.T) {
	request, logits := imageCase(t)
	request.MaxTokens = 3
	got, err := answer(t.Context(), open(t, qwenVL), request)
	if err != nil || len(got) != 3 {
		t.Fatal(got, err)
	}
	best := floats.MaxIdx(logits)
	if want := logits[best] - floats.LogSumExp(logits); int(got[0].ID) != best || math.Abs(float64(got[0].LogProb)-want) > 0.01 {
		t.Errorf("got %+v, and transformers gives token %d a log-probability of %v", got[0], best, want)
	}
	// The same answer, as part of the prompt and with its places written out, goes on alike.
	next := 1 + slices.Max(request.Places[len(request.Places)-1][:])
	for i, token := range got[:2] {
		place := next + int32(i)
		request.Prompt, request.Places = append(request.Prompt, token.ID), append(request.Places, [3]int32{place, place, place})
		request.Embeddings, request.Features = append(request.Embeddings, nil), append(request.Features, nil)
	}
	if again, err := answer(t.Context(), open(t, qwenVL), request); err != nil || again[0] != got[2] {
		t.Errorf("got %v (%v), want %v first", again, err, got[2])
	}
}
