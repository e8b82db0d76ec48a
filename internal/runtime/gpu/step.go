package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// flight is a step that was submitted and not yet collected.
type flight struct {
	results kernel.Reader
	samples int
}

// Step runs one forward pass, and waits for it.
func (b *Backend) Step(step *batch.Step) ([]batch.Sampled, error) {
	if b.submitted != b.collected {
		return nil, errors.New("an earlier step is still to be collected")
	}
	if err := b.Submit(step); err != nil {
		return nil, err
	}
	return b.Collect()
}

// Submit queues a step's copies and launches, and the reading of its tokens.
func (b *Backend) Submit(step *batch.Step) error {
	switch {
	case !b.reserved:
		return errors.New("a step needs the pools: call Reserve first")
	case b.submitted-b.collected == len(b.flights):
		return fmt.Errorf("%d steps are still to be collected", len(b.flights))
	}
	exact, err := b.measure(step)
	if b.last = (stepShape{}); err != nil {
		return err
	}
	if err := b.cache.CopyPages(step); err != nil {
		return err
	}
	if err := b.cache.Prune(step); err != nil {
		return err
	}
	demand := b.adapters.demandOf(step)
	if exact.rows > 0 {
		if err := b.launch(step, exact, demand); err != nil {
			return err
		}
	}
	f := &b.flights[b.submitted%len(b.flights)]
	if err := f.results.Start(b.buffers.results, exact.samples*sampler.ResultBytes); err != nil {
		return err
	}
	f.samples, b.last = exact.samples, stepShape{stepSize: exact, demand: demand}
	b.submitted++
	return nil
}

func (b *Backend) launch(step *batch.Step, exact stepSize, demand demand) error {
	shape := b.pad(exact, exact.rows > len(step.Chunks))
	shape.demand = demand
	if err := b.writeInputs(step, shape); err != nil {
		return err
	}
	if err := b.cache.Prepare(step, shape.rows); err != nil {
		return err
	}
	if err := b.run(step, shape); err != nil {
		return err
	}
	return b.cache.Finish()
}

func (b *Backend) run(step *batch.Step, shape stepShape) error {
	if hasGiven(step) {
		return b.forward(shape, step)
	}
	return b.replay(shape)
}

// Collect waits for the oldest submitted step, and returns its tokens.
func (b *Backend) Collect() ([]batch.Sampled, error) {
	if b.collected == b.submitted {
		return nil, errors.New("no step was submitted")
	}
	f := &b.flights[b.collected%len(b.flights)]
	b.collected++
	results, err := f.results.Wait()
	if err != nil {
		return nil, err
	}
	for i := range f.samples {
		b.sampled[i] = sampler.SampledAt(results, i)
	}
	return b.sampled[:f.samples], nil
}

func (b *Backend) openFlights() (err error) {
	for i := range b.flights {
		if b.flights[i].results, err = b.dev.NewReader(b.limits.Sequences * sampler.ResultBytes); err != nil {
			return err
		}
	}
	return nil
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
			if token <= batch.Placeholder(b.last.samples) || int(token) >= b.shape.Vocab {
				return size, fmt.Errorf("token %d is outside the model's vocabulary of %d", token, b.shape.Vocab)
			}
		}
		if err := cmp.Or(chunk.CheckDraw(b.shape.Vocab, b.limits.Context), chunk.CheckRanks(b.shape.TopRank(), &step.Ladder)); err != nil {
			return size, fmt.Errorf("chunk %d: %w", i, err)
		}
		if slot := chunk.Adapter; slot != 0 && (slot < 0 || slot > b.adapters.room.Count || b.adapters.demands[slot].reach == nowhere) {
			return size, fmt.Errorf("chunk %d: adapter slot %d holds nothing", i, slot)
		}
		if chunk.Sample {
			size.samples++
		}
	}
	return size, nil
}
