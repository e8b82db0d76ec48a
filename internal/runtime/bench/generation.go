package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// GenerationResult is one stretch of a long generation.
type GenerationResult struct {
	Case
	// Tokens is how many each sequence has generated at the end of the stretch.
	Tokens int `json:"tokens"`
	// MeanMilliseconds is the wall time of a step, prunings included.
	MeanMilliseconds float64 `json:"mean_milliseconds"`
	// FewestPages and MostPages bound those in use in all pools, between steps.
	FewestPages int `json:"fewest_pages"`
	MostPages   int `json:"most_pages"`
}

func (r GenerationResult) String() string {
	return fmt.Sprintf("%-9s to token %6d  %8.3f ms a step  %d to %d pages in use", r.Case, r.Tokens, r.MeanMilliseconds, r.FewestPages, r.MostPages)
}

// Generation has a batch of random prompts generate that many tokens each, and reports each stretch
// of steps. It also returns the name of the device.
func Generation(ctx context.Context, m *engine.Model, c Case, tokens, stretch int) (results []GenerationResult, device string, err error) {
	requests := randomRequests(m, c, tokens, 1)
	e, err := m.Start(ctx, requests)
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	var start time.Time
	done := -warmSteps - 1
	_, err = e.Generate(ctx, requests, func(event batch.Event) error {
		if event.Finish != "" {
			return fmt.Errorf("%s: %w", c, errEndedEarly)
		}
		if event.ID != c.Batch-1 {
			return nil
		}
		inUse := e.PagesInUse()
		if done++; done > 0 {
			r := &results[len(results)-1]
			r.Tokens, r.FewestPages, r.MostPages = done, min(r.FewestPages, inUse), max(r.MostPages, inUse)
			r.MeanMilliseconds = time.Since(start).Seconds() * 1e3 / float64((done-1)%stretch+1)
		}
		if done == tokens {
			return errEnough
		}
		if done >= 0 && done%stretch == 0 {
			start, results = time.Now(), append(results, GenerationResult{Case: c, FewestPages: inUse, MostPages: inUse})
		}
		return nil
	})
	if !errors.Is(err, errEnough) {
		return nil, "", err
	}
	return results, e.Device, nil
}
