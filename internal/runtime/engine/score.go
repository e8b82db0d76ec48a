package engine

import (
	"context"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// logitRows bounds the memory for logits, of which a row can take a megabyte.
const logitRows = 64

// Usage is what one sequence asked of the cache.
type Usage struct {
	// Attended counts the tokens that all positions saw, in all layers and KV heads, by
	// the form in which they were read.
	Attended pages.Counts
	// Compressed is the share of those tokens' keys and values that was compressed. A
	// tier may hold some heads as floats, and those do not count.
	Compressed float64
	// Bits is per value in the cold pages held at the end, scales and padding included.
	// With none held it is the last tier's, and for the exact cache its own.
	Bits float64
	// ResidentBits is all pages held at the end, over the values of the sequence.
	ResidentBits float64
}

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

// Usage returns what Score does for that many tokens, at least one.
func (m *Model) Usage(tokens int) Usage {
	f := m.footprint()
	held := f.geometry.Held(tokens)
	usage := Usage{
		Bits:         f.bitsPerValue(f.bytesPerToken(f.coldest())),
		ResidentBits: f.bitsPerValue(float64(f.bytes(held)) / float64(tokens)),
	}
	var coldBytes, coldValues int64
	for _, s := range f.shares {
		if count := inPool(held, s.pool); s.tier != pages.ExactPool {
			coldBytes, coldValues = coldBytes+count*s.bytes, coldValues+count*s.values*int64(f.geometry.PageTokens)
		}
	}
	if coldValues > 0 {
		usage.Bits = 8 * float64(coldBytes) / float64(coldValues)
	}
	usage.Attended, usage.Compressed = f.attended(tokens)
	return usage
}

func (f *footprint) attended(tokens int) (byPool pages.Counts, compressed float64) {
	var sides, compressedSides int64
	for _, s := range f.shares {
		var seen int64
		for position := range tokens {
			seen += s.heads * inPool(f.geometry.Attended(position, s.window), s.tier)
		}
		if s.tier == pages.ExactPool {
			byPool.Exact += int(seen)
		} else {
			byPool.Cold[s.tier] += int(seen)
		}
		sides += 2 * seen
		compressedSides += int64(s.compressedSides) * seen
	}
	return byPool, float64(compressedSides) / float64(sides)
}
