package gpu

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// buffers is the device memory that a step works in.
type buffers struct {
	// inputs is laid out by stepSize.
	inputs kernel.Ptr
	// edits is the biases and histories of the draws that have any.
	edits kernel.Ptr
	// These are f32.
	residual, squares, qkv, logits kernel.Ptr
	// These are bf16, and feed matmuls.
	normed, attended, gated kernel.Ptr
	scratch, results        kernel.Ptr
}

// stepSize is the padded size of a step. Its inputs travel in one copy: a draw
// for each sample, the row of each sample, and the token of each row.
type stepSize struct{ rows, samples int }

func (s stepSize) picksOffset() int64 { return int64(s.samples) * sampler.DrawBytes }

func (s stepSize) tokensOffset() int64 { return s.picksOffset() + 4*int64(s.samples) }

func (s stepSize) inputBytes() int64 { return s.tokensOffset() + 4*int64(s.rows) }

func (b *Backend) largestStep() stepSize { return stepSize{b.limits.Rows, b.limits.Sequences} }

func (b *Backend) qkvWidth() int { return (b.shape.Heads + 2*b.shape.KVHeads) * b.shape.HeadDim }

type bufferSize struct {
	at    *kernel.Ptr
	bytes int64
}

func (b *Backend) bufferSizes() []bufferSize {
	s, rows, samples := b.shape, int64(b.limits.Rows), int64(b.limits.Sequences)
	return []bufferSize{
		{&b.buffers.inputs, b.largestStep().inputBytes()},
		{&b.buffers.edits, b.sampler.EditBytes(b.limits, s.Vocab)},
		{&b.buffers.residual, 4 * rows * int64(s.Hidden)},
		{&b.buffers.squares, dense.SquaresBytes(b.limits.Rows, s.Hidden)},
		{&b.buffers.qkv, 4 * rows * int64(b.qkvWidth())},
		{&b.buffers.logits, 4 * int64(b.logitRows()) * int64(sampler.LogitStride(s.Vocab))},
		{&b.buffers.normed, 2 * rows * int64(s.Hidden)},
		{&b.buffers.attended, 2 * rows * int64(s.Heads*s.HeadDim)},
		{&b.buffers.gated, 2 * rows * int64(dense.Padded(s.Intermediate))},
		{&b.buffers.scratch, max(b.kernels.layers.MatmulScratchBytes(), b.kernels.head.MatmulScratchBytes(), b.sampler.ScratchBytes(b.limits.Sequences, s.Vocab))},
		{&b.buffers.results, samples * sampler.ResultBytes},
	}
}

func (b *Backend) allocateBuffers() (err error) {
	for _, buffer := range b.bufferSizes() {
		if *buffer.at, err = b.alloc(buffer.bytes); err != nil {
			return err
		}
	}
	if err := b.dev.Fill(b.buffers.squares, dense.SquaresBytes(b.limits.Rows, b.shape.Hidden), 0); err != nil {
		return err
	}
	b.inputs = make([]byte, b.largestStep().inputBytes())
	b.edits = make([]byte, b.sampler.EditBytes(b.limits, b.shape.Vocab))
	b.sampled = make([]batch.Sampled, b.limits.Sequences)
	if b.observe != nil {
		b.observed = make([]float32, b.limits.Rows*b.qkvWidth())
	}
	return nil
}
