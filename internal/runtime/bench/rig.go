package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// runSteps are timed together. It is a multiple of the length of every cycle of steps.
	runSteps    = 10
	prefillRows = 2048
)

// rig drives the GPU back end without the batcher, so that a benchmark sets each row's rank and adapter.
// Its sequences stay at one length.
type rig struct {
	*gpu.Backend
	chunks []batch.Chunk
}

// newRig opens seeded weights with the exact cache, and has room for all the cases.
func newRig(dev kernel.Device, m *engine.Model, shape *model.Shape, slots backend.AdapterSlots, cases []Case) (*rig, error) {
	var limits batch.Limits
	for _, c := range cases {
		limits = batch.Limits{Rows: max(prefillRows, c.Batch, limits.Rows), Sequences: max(c.Batch, limits.Sequences), Context: max(c.Context+1, limits.Context)}
	}
	b, err := gpu.Open(dev, m.Library, backend.Config{
		Shape: shape, Weights: model.Random(shape, 1), WeightFormat: m.WeightFormat, Plan: m.Plan.WithWindows(nil), Limits: limits, Adapters: slots,
	})
	if err != nil {
		return nil, err
	}
	r, each := &rig{Backend: b, chunks: make([]batch.Chunk, limits.Sequences)}, m.Plan.Geometry.PagesOf(limits.Context)
	if err := b.Reserve(pages.Counts{Exact: each * limits.Sequences}); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range r.chunks {
		c := &r.chunks[i]
		for page := range each {
			c.Exact = append(c.Exact, int32(page*limits.Sequences+i))
		}
		for range limits.Context {
			c.Tokens = append(c.Tokens, random.Int32N(int32(shape.Vocab)))
		}
	}
	return r, nil
}

// choice sets the rank or the adapter of a sequence's chunk in a step.
type choice func(step *batch.Step, sequence int, chunk *batch.Chunk)

// prefill returns the steps that fill the cache.
func (r *rig) prefill(c Case, choose choice) (steps []*batch.Step) {
	room := 0
	for i, whole := range r.chunks[:c.Batch] {
		for start := 0; start < c.Context; {
			if room == 0 {
				steps, room = append(steps, &batch.Step{}), prefillRows
			}
			step, count := steps[len(steps)-1], min(room, c.Context-start)
			chunk := batch.Chunk{Tokens: whole.Tokens[start:][:count], Start: start, Exact: whole.Exact}
			choose(step, i, &chunk)
			step.Chunks, start, room = append(step.Chunks, chunk), start+count, room-count
		}
	}
	return steps
}

// decode returns a step in which each sequence takes the token that it drew in the step before.
func (r *rig) decode(c Case, choose choice) *batch.Step {
	step := &batch.Step{}
	for i, whole := range r.chunks[:c.Batch] {
		chunk := batch.Chunk{Tokens: []int32{batch.Placeholder(i)}, Start: c.Context, Exact: whole.Exact, Sample: true}
		choose(step, i, &chunk)
		step.Chunks = append(step.Chunks, chunk)
	}
	return step
}

// lap is a run of steps that a rig times, one step ahead as the engine goes. The first is not timed.
type lap struct {
	*rig
	steps []*batch.Step
}

// decodeLap repeats a cycle of steps, after one that draws the first tokens.
func (r *rig) decodeLap(c Case, cycle ...*batch.Step) lap {
	first := r.decode(c, func(_ *batch.Step, _ int, chunk *batch.Chunk) { chunk.Tokens[0] = 0 })
	return lap{r, append([]*batch.Step{first}, slices.Repeat(cycle, runSteps/len(cycle))...)}
}

func (r *rig) prefillLap(c Case, choose choice) lap {
	steps := r.prefill(c, choose)
	return lap{r, append(steps[:1:1], steps...)}
}

func (l lap) time() (time.Duration, error) {
	var start time.Time
	err := l.Submit(l.steps[0])
	for i := 1; i <= len(l.steps) && err == nil; i++ {
		if i < len(l.steps) {
			err = l.Submit(l.steps[i])
		}
		if err == nil {
			_, err = l.Collect()
		}
		if i == 1 {
			start = time.Now()
		}
	}
	return time.Since(start), err
}

// timeLaps runs the laps in turn, so that a drift of the clocks touches all alike. It returns the
// median milliseconds of each, after a round that captures the graphs.
func timeLaps(ctx context.Context, rounds int, laps ...lap) ([]float64, error) {
	times := make([][]time.Duration, len(laps))
	for range 1 + rounds {
		for i, l := range laps {
			took, err := l.time()
			if err = errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			times[i] = append(times[i], took)
		}
	}
	medians := make([]float64, len(laps))
	for i := range laps {
		medians[i] = median(times[i][1:]).Seconds() * 1e3
	}
	return medians, nil
}
