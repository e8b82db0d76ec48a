package engine

import (
	"context"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// Stats counts the work of a Generate.
type Stats struct {
	PromptTokens, Tokens, Preemptions int
	// Prefill covers the steps with prompt tokens in them, and Decode the others.
	Prefill, Decode Work
}

// Work is rows computed and the time that they took.
type Work struct {
	Rows int
	Time time.Duration
}

// Rate returns rows per second.
func (w Work) Rate() float64 { return float64(w.Rows) / w.Time.Seconds() }

// Generate runs requests to their ends and passes each token to emit as it is
// drawn; an event's ID is its request's index. Cancelling ctx or failing in emit
// drops the requests that are left, and the engine stays usable.
func (e *Engine) Generate(ctx context.Context, requests []batch.Request, emit func(batch.Event) error) (Stats, error) {
	if err := e.model.check(requests); err != nil {
		return Stats{}, err
	}
	if len(e.replicas) > 1 {
		return e.generateOnAll(ctx, requests, emit)
	}
	return e.generate(ctx, requests, emit)
}

// PagesInUse counts those that running sequences hold in the first replica. The emit of Generate may call it.
func (e *Engine) PagesInUse() int { return total(e.batcher.Stats().InUse) }

func (e *Engine) generate(ctx context.Context, requests []batch.Request, emit func(batch.Event) error) (Stats, error) {
	var stats Stats
	defer e.pipeline.clear()
	for id, request := range requests {
		if err := e.batcher.Add(id, request); err != nil {
			return stats, &RequestError{Index: id, Err: err}
		}
		stats.PromptTokens += len(request.Prompt)
	}
	before := e.batcher.Preemptions()
	for {
		if err := ctx.Err(); err != nil {
			return stats, err
		}
		if more, err := e.pipeline.fill(); err != nil {
			return stats, err
		} else if !more {
			break
		}
		events, err := e.pipeline.collect(&stats)
		if err != nil {
			return stats, err
		}
		for _, event := range events {
			if err := backend.CheckDraw(&event.Sampled, e.model.Config.Shape.Vocab); err != nil {
				return stats, err
			}
			if err := emit(event); err != nil {
				return stats, err
			}
		}
	}
	stats.Preemptions = e.batcher.Preemptions() - before
	return stats, nil
}
