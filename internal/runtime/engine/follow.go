package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// FollowRequests returns what to start an engine with for it to Follow the texts.
func FollowRequests(texts [][]int32) []batch.Request {
	requests := make([]batch.Request, min(len(texts), logitRows))
	for i := range requests {
		requests[i] = batch.Request{Prompt: texts[i][:1], MaxTokens: len(texts[i]) - 1}
	}
	return requests
}

// FollowsAtOnce returns the most texts for one call of Follow.
func (e *Engine) FollowsAtOnce() int {
	return max(1, min(e.CacheTokens()/e.Limits.Context, e.Limits.Sequences, logitRows))
}

// Follow decodes texts of one length in one batch, each from its first token, and puts the text's
// own token in the place of each draw. So an auto row has the rank that the entropy of the row
// before it picks, by the settings' ladder alone. Each step passes emit a row of each text, in
// order; its logits are valid during the call.
func (e *Engine) Follow(ctx context.Context, texts [][]int32, emit func(rank int, logits []float32) error) error {
	defer e.batcher.Clear()
	for id, request := range FollowRequests(texts) {
		if err := e.model.checkRequest(&batch.Request{Prompt: texts[id], PromptOnly: true}); err != nil {
			return err
		}
		if err := e.batcher.Add(id, request); err != nil {
			return err
		}
	}
	logits := make([]float32, len(texts)*e.model.Config.Shape.Vocab)
	for range len(texts[0]) - 1 {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := e.followStep(texts, logits, emit); err != nil {
			return err
		}
	}
	return nil
}

// followStep goes past the pipeline, whose ladder would move with the GPU's heat.
func (e *Engine) followStep(texts [][]int32, logits []float32, emit func(int, []float32) error) error {
	step, vocab := e.batcher.Next(), e.model.Config.Shape.Vocab
	if step == nil || len(step.Chunks) != len(texts) {
		return fmt.Errorf("%w to decode %d texts at once", batch.ErrTooLarge, len(texts))
	}
	sampled, err := e.backend.Step(step)
	if err != nil {
		return err
	}
	if err := e.backend.Logits(0, logits); err != nil {
		return err
	}
	sampled = slices.Clone(sampled)
	for row := range step.Chunks {
		chunk, rank := &step.Chunks[row], 0
		if len(chunk.Ranks) > 0 {
			rank = int(chunk.Ranks[0])
		}
		if err := backend.CheckDraw(&sampled[row], vocab); err != nil {
			return err
		}
		if err := emit(rank, logits[row*vocab:][:vocab]); err != nil {
			return err
		}
		sampled[row].Token = texts[chunk.ID][chunk.Start+1]
	}
	_, err = e.batcher.Commit(sampled)
	return err
}
