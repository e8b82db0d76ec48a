package cpu

import (
	"errors"
	"fmt"

	syscpu "golang.org/x/sys/cpu"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

func checkConfig(config backend.Config) error {
	s, limits := config.Shape, config.Limits
	switch {
	case syscpu.IsBigEndian:
		return errors.New("the CPU device needs a little-endian processor")
	case min(s.Layers, s.Hidden, s.Intermediate, s.Heads, s.KVHeads, s.HeadDim, s.Vocab) <= 0:
		return errors.New("the model has a size that is not positive")
	case s.Heads%s.KVHeads != 0:
		return fmt.Errorf("%d query heads cannot share %d KV heads evenly", s.Heads, s.KVHeads)
	case s.HeadDim != 2*len(s.RopeFrequencies):
		return fmt.Errorf("head dim %d is not twice the %d RoPE frequencies", s.HeadDim, len(s.RopeFrequencies))
	case len(config.Weights.Layers) != s.Layers:
		return fmt.Errorf("the model has %d layers, but weights for %d", s.Layers, len(config.Weights.Layers))
	case min(limits.Rows, limits.Sequences, limits.Context) <= 0:
		return fmt.Errorf("the limits %+v are not all positive", limits)
	}
	for _, t := range tensors(s, config.Weights) {
		if t.Rows != t.rows || t.Cols != t.cols || t.DType < model.F32 || t.DType > model.BF16 ||
			len(t.Data) != t.rows*t.cols*t.DType.Size() {
			return fmt.Errorf("the %s weights are not a %d×%d matrix of floats", t.name, t.rows, t.cols)
		}
	}
	if err := checkFormat(config.Keys, s.HeadDim); err != nil {
		return err
	}
	return checkFormat(config.Values, s.HeadDim)
}

func checkFormat(f *kernel.Format, headDim int) error {
	if f.Rotated() && headDim > len(f.Signs) {
		return fmt.Errorf("format %s rotates head dims up to %d, and the model's is %d; use f16", f.Name, len(f.Signs), headDim)
	}
	if f.Code == kernel.F16 || f.Code == kernel.BF16 {
		return nil
	}
	bits := f.IndexBits()
	if !f.Compressed() || (f.Dims != 1 && f.Dims != 2 && f.Dims != 4) || bits < 1 || bits > 8 || len(f.Entries) != f.Dims<<bits {
		return fmt.Errorf("format %s is inconsistent", f.Name)
	}
	if headDim%f.Dims != 0 {
		return fmt.Errorf("format %s needs a head dim that is a multiple of %d, and the model's is %d", f.Name, f.Dims, headDim)
	}
	return nil
}

// tensor is a matrix and the size that the shape gives it.
type tensor struct {
	model.Matrix
	name       string
	rows, cols int
}

func tensors(s *model.Shape, w *model.Weights) []tensor {
	queries, keys := s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
	all := []tensor{{w.Embedding, "embedding", s.Vocab, s.Hidden}, {w.Norm, "final norm", 1, s.Hidden}, {w.Head, "head", s.Vocab, s.Hidden}}
	for i := range w.Layers {
		l := &w.Layers[i]
		all = append(all,
			tensor{l.AttentionNorm, "attention norm", 1, s.Hidden},
			tensor{l.Query, "query", queries, s.Hidden},
			tensor{l.Key, "key", keys, s.Hidden},
			tensor{l.Value, "value", keys, s.Hidden},
			tensor{l.Output, "output", s.Hidden, queries},
			tensor{l.MLPNorm, "MLP norm", 1, s.Hidden},
			tensor{l.Gate, "gate", s.Intermediate, s.Hidden},
			tensor{l.Up, "up", s.Intermediate, s.Hidden},
			tensor{l.Down, "down", s.Hidden, s.Intermediate})
	}
	return all
}

// checkStep runs before anything is written, so a refused step changes nothing.
func (b *Backend) checkStep(step *batch.Step) error {
	if b.cache.exact.pages == 0 {
		return errors.New("the CPU device has no KV cache reserved")
	}
	if rows := step.Rows(); rows > b.limits.Rows || len(step.Chunks) > b.limits.Sequences {
		return fmt.Errorf("a step of %d tokens in %d chunks is past the limits %+v", rows, len(step.Chunks), b.limits)
	}
	for i := range step.Chunks {
		if err := b.checkChunk(&step.Chunks[i]); err != nil {
			return fmt.Errorf("chunk %d: %w", i, err)
		}
	}
	return nil
}

func (b *Backend) checkChunk(chunk *batch.Chunk) error {
	count := len(chunk.Tokens)
	if count == 0 || chunk.Start < 0 || chunk.Start > b.limits.Context-count {
		return fmt.Errorf("%d tokens from position %d are not within the context of %d", count, chunk.Start, b.limits.Context)
	}
	for _, token := range chunk.Tokens {
		if token < 0 || int(token) >= b.shape.Vocab {
			return fmt.Errorf("token %d is outside the vocabulary of %d", token, b.shape.Vocab)
		}
	}
	geometry, end := b.cache.geometry, chunk.Start+count
	// Later tokens read exact only what the first does, and pages after it.
	coldFirst, coldEnd := geometry.ColdRange(chunk.Start)
	lastFirst, lastEnd := geometry.ColdRange(end - 1)
	filledFirst, filledEnd := geometry.Filled(chunk.Start, count)
	return errors.Join(
		b.cache.exact.check("exact", chunk.Exact, 0, coldFirst),
		b.cache.exact.check("exact", chunk.Exact, coldEnd, ceilDiv(end, pageTokens)),
		b.cache.cold.check("cold", chunk.Cold, lastFirst, lastEnd),
		b.cache.cold.check("cold", chunk.Cold, filledFirst, filledEnd))
}

// check requires that a table maps pages first to end-1 into the arena.
func (a *arena) check(name string, table []int32, first, end int) error {
	for page := first; page < end; page++ {
		if page >= len(table) || table[page] < 0 || int(table[page]) >= a.pages {
			return fmt.Errorf("page %d has no place in the %s pool", page, name)
		}
	}
	return nil
}
