package gpu

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/sampler"
)

// Step runs one forward pass. If every chunk has one token and nothing observes it,
// it replays a graph.
func (b *Backend) Step(step *batch.Step) ([]batch.Sampled, error) {
	if !b.reserved {
		return nil, errors.New("a step needs the pools: call Reserve first")
	}
	b.lastRows = 0
	exact, err := b.measure(step)
	if err != nil || exact.rows == 0 {
		return nil, err
	}
	size, launch := exact, b.forward
	if exact.rows == len(step.Chunks) && b.observe == nil {
		rows := min(bucket(exact.rows), b.limits.Sequences)
		size, launch = stepSize{rows, rows}, b.replay
	}
	if err := b.writeInputs(step, size); err != nil {
		return nil, err
	}
	if err := b.cache.Prepare(step, size.rows); err != nil {
		return nil, err
	}
	if err := launch(size); err != nil {
		return nil, err
	}
	if err := b.cache.Finish(); err != nil {
		return nil, err
	}
	b.lastRows = exact.rows
	return b.readSamples(exact.samples)
}

// measure returns a step's size. It refuses what would make a kernel leave its buffers.
func (b *Backend) measure(step *batch.Step) (stepSize, error) {
	size := stepSize{rows: step.Rows()}
	if size.rows > b.limits.Rows || len(step.Chunks) > b.limits.Sequences {
		return size, fmt.Errorf("a step of %d tokens in %d chunks is past the limits of %d and %d",
			size.rows, len(step.Chunks), b.limits.Rows, b.limits.Sequences)
	}
	for i := range step.Chunks {
		chunk := &step.Chunks[i]
		if len(chunk.Tokens) == 0 {
			return size, fmt.Errorf("chunk %d has no tokens", i)
		}
		for _, token := range chunk.Tokens {
			if token < 0 || int(token) >= b.shape.Vocab {
				return size, fmt.Errorf("token %d is outside the model's vocabulary of %d", token, b.shape.Vocab)
			}
		}
		if err := chunk.CheckDraw(b.shape.Vocab, b.limits.Context); err != nil {
			return size, fmt.Errorf("chunk %d: %w", i, err)
		}
		if chunk.Sample {
			size.samples++
		}
	}
	return size, nil
}

// bucket rounds rows up to one of a few sizes, so that few graphs serve all
// batches. No size is past the matmul tile that the rows need anyway.
func bucket(rows int) int {
	const widestGap = 32
	size := 1
	for size < rows {
		size += min(size, widestGap)
	}
	return size
}

// writeInputs pads with zeros: token 0, and a greedy draw from row 0.
func (b *Backend) writeInputs(step *batch.Step, size stepSize) error {
	inputs := b.inputs[:size.inputBytes()]
	clear(inputs)
	edits := b.edits[:0]
	draws, picks, tokens := inputs[:0], inputs[size.picksOffset():][:0], inputs[size.tokensOffset():][:0]
	for i := range step.Chunks {
		chunk := &step.Chunks[i]
		for _, token := range chunk.Tokens {
			tokens = binary.LittleEndian.AppendUint32(tokens, uint32(token))
		}
		if chunk.Sample {
			draws, edits = b.sampler.AppendDraw(draws, edits, chunk, b.shape.Vocab)
			picks = binary.LittleEndian.AppendUint32(picks, uint32(len(tokens)/4-1))
		}
	}
	if len(edits) > 0 {
		if err := b.dev.Write(b.buffers.edits, edits); err != nil {
			return err
		}
	}
	return b.dev.Write(b.buffers.inputs, inputs)
}

func (b *Backend) replay(size stepSize) error {
	graph := b.graphs[size.rows]
	if graph == nil {
		var err error
		if graph, err = b.dev.Capture(func() error { return b.forward(size) }); err != nil {
			return fmt.Errorf("capturing a step of %d rows: %w", size.rows, err)
		}
		b.graphs[size.rows] = graph
	}
	return graph.Launch()
}

func (b *Backend) readSamples(count int) ([]batch.Sampled, error) {
	if count == 0 {
		return nil, nil
	}
	if err := b.dev.Read(b.results[:count*sampler.ResultBytes], b.buffers.results); err != nil {
		return nil, err
	}
	for i := range count {
		b.sampled[i] = sampler.SampledAt(b.results, i)
	}
	return b.sampled[:count], nil
}
