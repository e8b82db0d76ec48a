package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// Request asks for a prompt to be continued. Embeddings, Features and Places are each
// nil, or have an entry for every token of the prompt.
type Request struct {
	Prompt []int32
	// Embeddings[i], unless nil, stands in for the embedding of token i.
	Embeddings [][]float32
	// Features[i][l] is added to the hidden state of token i after layer l: Qwen3-VL's deepstack.
	Features [][][]float32
	// Places[i] stands in for the position of token i in RoPE, as time, height and width.
	// The answer goes on from the highest of them all, plus one.
	Places [][3]int32

	// MaxTokens is the most tokens to generate. Zero is as many as the context allows.
	MaxTokens int
	// Temperature is zero for the likeliest token. TopK and TopP keep all tokens when they are zero.
	Temperature, TopP float32
	TopK              int
	// Seed decides the draws.
	Seed uint64
}

// Token is one token of an answer.
type Token struct {
	ID int32
	// Text is the whole characters that it completes. It is empty for a special token, and without a tokenizer.
	Text string
	// LogProb is the natural logarithm of the probability that the model gave it.
	LogProb float32
	// Stop says that it is one with which the model ends an answer, and so the last.
	Stop bool
}

// Generate yields an answer's tokens as they are drawn, and then an error if one cuts it short.
// The request starts with the loop over the result, and leaving that loop cancels it.
func (m *Model) Generate(ctx context.Context, request Request) iter.Seq2[Token, error] {
	return func(yield func(Token, error) bool) {
		err := m.generate(ctx, &request, yield)
		if errors.Is(err, engine.ErrDraining) {
			err = ErrClosed
		}
		if err != nil && !errors.Is(err, io.EOF) {
			yield(Token{}, err)
		}
	}
}

func (m *Model) generate(ctx context.Context, r *Request, yield func(Token, error) bool) error {
	inputs, err := r.inputs()
	if err != nil {
		return err
	}
	stream, err := m.service.Submit(ctx, []batch.Request{{
		Prompt: slices.Clone(r.Prompt), Inputs: inputs, MaxTokens: r.MaxTokens, Stop: m.stop, Seed: r.Seed,
		Sampling: batch.Sampling{Temperature: r.Temperature, TopP: r.TopP, TopK: r.TopK},
	}})
	if err != nil {
		return err
	}
	defer stream.Close()
	spell := m.speller(r.Prompt)
	for {
		outputs, err := stream.Next()
		if err != nil {
			return err
		}
		for i := range outputs {
			if o := &outputs[i]; !yield(Token{ID: o.Token, Text: spell(o), LogProb: o.LogProb, Stop: o.Finish == batch.Stopped}, nil) {
				return nil
			}
		}
	}
}

// inputs is nil for a prompt of plain tokens.
func (r *Request) inputs() (*batch.Inputs, error) {
	if r.Embeddings == nil && r.Features == nil && r.Places == nil {
		return nil, nil
	}
	tokens := len(r.Prompt)
	if err := cmp.Or(oneEach("Embeddings", r.Embeddings, tokens), oneEach("Features", r.Features, tokens), oneEach("Places", r.Places, tokens)); err != nil {
		return nil, err
	}
	given := make([]batch.Given, tokens)
	for i := range given {
		g := &given[i]
		g.Place = [3]int32{int32(i), int32(i), int32(i)}
		if r.Places != nil {
			g.Place = r.Places[i]
		}
		if r.Embeddings != nil {
			g.Embedding = r.Embeddings[i]
		}
		if r.Features != nil {
			g.Features = r.Features[i]
		}
	}
	return batch.NewInputs(given)
}

func oneEach[T any](field string, entries []T, tokens int) error {
	if entries != nil && len(entries) != tokens {
		return fmt.Errorf("%s has %d entries, and the prompt has %d tokens", field, len(entries), tokens)
	}
	return nil
}
