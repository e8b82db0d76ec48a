package gpu

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// buffers is the device memory that a step works in.
type buffers struct {
	// inputs is laid out by inputsOf.
	inputs kernel.Ptr
	// edits is the biases and histories of the draws that have any.
	edits kernel.Ptr
	// These are f32.
	residual, update, squares, qkv, logits, layerInputs, projected kernel.Ptr
	// shares is f32 [rank][row][token of its share], for the logits of a shard.
	shares kernel.Ptr
	// addend is f32, for what trains and adapters add before a gate, and ranks is i32.
	addend, ranks kernel.Ptr
	// These are bf16, and feed matmuls.
	normed, attended, gated kernel.Ptr
	experts                 expertBuffers
	// rounded is the input of a matmul with 8-bit activations.
	rounded          kernel.Ptr
	scratch, results kernel.Ptr
}

// stepSize is the rows of a step, and how many of them draw a token.
type stepSize struct{ rows, samples int }

// widths is the longest rows that any layer has in some buffers.
type widths struct{ qkv, attended, gated int }

func (b *Backend) widths() (w widths) {
	for i := range b.shape.Layers {
		block := b.shape.Block(i)
		w = widths{max(w.qkv, qkvWidth(&block.Attention)), max(w.attended, block.Heads*block.HeadDim), max(w.gated, dense.Padded(block.Intermediate))}
	}
	w.gated = max(w.gated, b.shape.LayerInput, dense.Multiple)
	return w
}

type bufferSize struct {
	at    *kernel.Ptr
	bytes int64
}

func (b *Backend) bufferSizes() []bufferSize {
	s, rows, samples := b.shape, int64(b.limits.Rows), int64(b.limits.Sequences)
	widths := b.widths()
	sizes := []bufferSize{
		{&b.buffers.inputs, b.mostInputBytes()},
		{&b.buffers.edits, b.sampler.EditBytes(b.limits, s.Vocab)},
		{&b.buffers.residual, 4 * rows * int64(s.Hidden)},
		{&b.buffers.update, 4 * rows * int64(s.Hidden)},
		{&b.buffers.squares, dense.SquaresBytes(b.limits.Rows, s.Hidden)},
		{&b.buffers.qkv, 4 * rows * int64(widths.qkv)},
		{&b.buffers.logits, 4 * int64(b.logitRows()) * int64(sampler.LogitStride(s.Vocab))},
		{&b.buffers.normed, 2 * rows * int64(s.Hidden)},
		{&b.buffers.attended, 2 * rows * int64(widths.attended)},
		{&b.buffers.gated, 2 * rows * int64(widths.gated)},
		{&b.buffers.results, samples * sampler.ResultBytes},
	}
	if bytes := 4 * rows * int64(s.Layers*s.LayerInput); bytes > 0 {
		sizes = append(sizes, bufferSize{&b.buffers.layerInputs, bytes}, bufferSize{&b.buffers.projected, bytes})
	}
	if b.collective != nil {
		sizes = append(sizes, bufferSize{&b.buffers.shares, 4 * int64(b.logitRows()) * int64(b.collective.Ranks()*s.Share.Size)})
	}
	sizes = append(sizes, b.expertBufferSizes()...)
	if s.Quantization != nil {
		sizes = append(sizes, bufferSize{&b.buffers.rounded, dense.RoundedBytes(b.limits.Rows, max(s.Hidden, widths.attended, widths.gated))})
	}
	scratch := max(b.kernels.layers.MatmulScratchBytes(), b.kernels.head.MatmulScratchBytes(), b.sampler.ScratchBytes(b.limits.Sequences, s.Vocab))
	if b.kernels.pairs != nil {
		scratch = max(scratch, b.kernels.pairs.ScratchBytes(b.limits.Rows, b.highestRank()))
		sizes = append(sizes, bufferSize{&b.buffers.addend, 8 * rows * int64(widths.gated)}, bufferSize{&b.buffers.ranks, 4 * rows})
	}
	return append(sizes, bufferSize{&b.buffers.scratch, scratch})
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
	b.inputs = make([]byte, b.mostInputBytes())
	b.edits = make([]byte, b.sampler.EditBytes(b.limits, b.shape.Vocab))
	b.sampled = make([]batch.Sampled, b.limits.Sequences)
	if b.observe != nil {
		b.observed = make([]float32, b.limits.Rows*b.widths().qkv)
	}
	return b.clearExpertBuffers()
}
