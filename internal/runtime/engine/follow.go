package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Script is a text to decode, with its own tokens in the place of the draws.
type Script struct {
	Tokens []int32
	// Prompt is how many of them are the prompt, at least one.
	Prompt int
	// Sparsity is as in batch.Request.
	Sparsity *pages.Sparsity
}

func (s *Script) request() batch.Request {
	return batch.Request{Prompt: s.Tokens[:s.Prompt], MaxTokens: len(s.Tokens) - s.Prompt, Sparsity: s.Sparsity}
}

// FollowRequests returns what to start an engine with for it to Follow the scripts.
func FollowRequests(scripts []Script) []batch.Request {
	requests := make([]batch.Request, min(len(scripts), logitRows))
	for i := range requests {
		requests[i] = scripts[i].request()
	}
	return requests
}

// FollowsAtOnce returns the most scripts that share no prompt for one call of Follow.
func (e *Engine) FollowsAtOnce() int {
	return max(1, min(e.CacheTokens()/e.Limits.Context, e.Limits.Sequences, logitRows))
}

// SharingPrompts returns the same model with the prefix cache on.
func (m *Model) SharingPrompts() *Model {
	other := *m
	other.options.PrefixCache = true
	return &other
}

// Follow decodes scripts of one length in one batch. So an auto row has the rank that the entropy of
// the row before it picks, by the settings' ladder alone, and pages are picked and pruned as in any answer.
// If there are several, their prompts have one token each, or are the same and the model is SharingPrompts.
//
// From the prompts' last token on, each step passes emit the chunk of each script, in order, and the
// logits after it. Both are valid until the next step.
func (e *Engine) Follow(ctx context.Context, scripts []Script, emit func(chunk *batch.Chunk, logits []float32) error) error {
	defer e.batcher.Clear()
	for i := range scripts {
		if err := e.model.checkRequest(&batch.Request{Prompt: scripts[i].Tokens, PromptOnly: true}); err != nil {
			return err
		}
	}
	if err := e.cachePrompt(ctx, scripts); err != nil {
		return err
	}
	for id := range scripts {
		if err := e.batcher.Add(id, scripts[id].request()); err != nil {
			return err
		}
	}
	logits := make([]float32, len(scripts)*e.model.Config.Shape.Vocab)
	for position := scripts[0].Prompt; position < len(scripts[0].Tokens); position++ {
		step, sampled, err := e.stepToDraws(ctx)
		if err != nil {
			return err
		}
		// A sequence that was preempted would come back with its answer read as a prompt.
		if len(sampled) != len(scripts) || e.batcher.Preemptions() > 0 {
			return fmt.Errorf("%w to decode %d texts at once", batch.ErrTooLarge, len(scripts))
		}
		if err := e.emitDraws(step, sampled, logits, emit); err != nil {
			return err
		}
		for i := range sampled {
			sampled[i].Token = scripts[step.Chunks[i].ID].Tokens[position]
		}
		if _, err := e.batcher.Commit(sampled); err != nil {
			return err
		}
	}
	return nil
}

// cachePrompt computes all but the last page of a shared prompt, so that the scripts start in the same step.
func (e *Engine) cachePrompt(ctx context.Context, scripts []Script) error {
	page, count := e.model.Plan.Geometry.PageTokens, len(scripts)
	if count == 1 || !e.model.options.PrefixCache {
		return nil
	}
	rest := (scripts[0].Prompt-1)%page + 1
	if count > e.Limits.Sequences || count*rest > e.Limits.Rows {
		return fmt.Errorf("decoding one prompt in %d ways needs a --max-num-seqs of %d, which can be at most %d here, and a --max-num-batched-tokens of %d",
			count, count, logitRows, count*rest)
	}
	shared := scripts[0].Tokens[:scripts[0].Prompt-rest]
	if len(shared) == 0 {
		return nil
	}
	if err := e.batcher.Add(count, batch.Request{Prompt: shared, PromptOnly: true}); err != nil {
		return err
	}
	_, _, err := e.stepToDraws(ctx)
	return err
}

// stepToDraws runs steps until one draws tokens, which it leaves to be committed, or none is left.
// It goes past the pipeline, whose ladder would move with the GPU's heat.
func (e *Engine) stepToDraws(ctx context.Context) (*batch.Step, []batch.Sampled, error) {
	for ctx.Err() == nil {
		step := e.batcher.Next()
		if step == nil {
			return nil, nil, nil
		}
		sampled, err := e.backend.Step(step)
		if err != nil || len(sampled) > 0 {
			return step, slices.Clone(sampled), err
		}
		if _, err := e.batcher.Commit(nil); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, ctx.Err()
}

func (e *Engine) emitDraws(step *batch.Step, sampled []batch.Sampled, logits []float32, emit func(*batch.Chunk, []float32) error) error {
	if err := e.lastLogits(step, logits); err != nil {
		return err
	}
	vocab := e.model.Config.Shape.Vocab
	for i := range step.Chunks {
		if err := backend.CheckDraw(&sampled[i], vocab); err != nil {
			return err
		}
		if err := emit(&step.Chunks[i], logits[i*vocab:][:vocab]); err != nil {
			return err
		}
	}
	return nil
}

// lastLogits reads the logits of each chunk's last row.
func (e *Engine) lastLogits(step *batch.Step, logits []float32) error {
	if step.Rows() == len(step.Chunks) {
		return e.backend.Logits(0, logits)
	}
	vocab, rows := e.model.Config.Shape.Vocab, 0
	for i := range step.Chunks {
		rows += len(step.Chunks[i].Tokens)
		if err := e.backend.Logits(rows-1, logits[i*vocab:][:vocab]); err != nil {
			return err
		}
	}
	return nil
}
