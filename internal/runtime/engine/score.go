package engine

import (
	"context"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// logitRows bounds the memory for logits, of which a row can take a megabyte.
const logitRows = 64

// Score feeds tokens as one sequence, through the pages that decoding would use.
// It passes emit the logits after each, in order; they are valid during the call.
// The tokens may fill the context.
func (e *Engine) Score(ctx context.Context, tokens []int32, emit func(position int, logits []float32) error) (Usage, error) {
	return e.ScoreGiven(ctx, tokens, nil, emit)
}

// ScoreGiven is Score for tokens with given inputs, which may be nil.
func (e *Engine) ScoreGiven(ctx context.Context, tokens []int32, inputs *batch.Inputs, emit func(position int, logits []float32) error) (Usage, error) {
	const id = 0
	request := batch.Request{Prompt: tokens, Inputs: inputs, PromptOnly: true}
	if err := e.model.checkRequest(&request); err != nil {
		return Usage{}, err
	}
	if err := e.batcher.Add(id, request); err != nil {
		return Usage{}, err
	}
	defer e.pipeline.clear()

	logits := make([]float32, min(logitRows, len(tokens))*e.model.Config.Shape.Vocab)
	// One step at a time, since the back end has the logits of its last alone.
	for step := e.pipeline.submit(); step != nil; step = e.pipeline.submit() {
		if err := ctx.Err(); err != nil {
			return Usage{}, err
		}
		if _, err := e.pipeline.collect(&Stats{}); err != nil {
			return Usage{}, err
		}
		if err := e.emitLogits(&step.Chunks[0], logits, emit); err != nil {
			return Usage{}, err
		}
	}
	return e.model.Usage(len(tokens)), nil
}

func (e *Engine) emitLogits(chunk *batch.Chunk, buffer []float32, emit func(int, []float32) error) error {
	vocab := e.model.Config.Shape.Vocab
	for row := 0; row < len(chunk.Tokens); {
		block := buffer[:min(len(buffer), (len(chunk.Tokens)-row)*vocab)]
		if err := e.backend.Logits(row, block); err != nil {
			return err
		}
		for logits := range slices.Chunk(block, vocab) {
			if err := emit(chunk.Start+row, logits); err != nil {
				return err
			}
			row++
		}
	}
	return nil
}
