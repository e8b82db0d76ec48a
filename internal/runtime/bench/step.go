package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
)

// warmSteps are not timed: the first captures the graph.
const warmSteps = 3

// StepResult is the speed of a whole model.
type StepResult struct {
	Case
	Keys   string `json:"keys"`
	Values string `json:"values"`
	// Milliseconds is the median wall time from one token of a sequence to its
	// next, with the whole batch decoding.
	Milliseconds    float64 `json:"milliseconds"`
	TokensPerSecond float64 `json:"tokens_per_second"`
	// MeanMilliseconds is the mean of the same steps, for peers that report no median.
	MeanMilliseconds float64 `json:"mean_milliseconds"`
	// PrefillTokensPerSecond covers the steps that filled the cache.
	PrefillTokensPerSecond float64 `json:"prefill_tokens_per_second"`
	// DistinctExperts is how many different experts the last step routed to on a GPU, summed over the layers.
	DistinctExperts int `json:"distinct_experts,omitempty"`
}

func (r StepResult) String() string {
	return fmt.Sprintf("%-9s %s/%s  %8.3f ms a step  %7.0f tokens/s  prefill %7.0f tokens/s",
		r.Case, r.Keys, r.Values, r.Milliseconds, r.TokensPerSecond, r.PrefillTokensPerSecond)
}

var (
	errEnough     = errors.New("enough steps were timed")
	errEndedEarly = errors.New("a sequence ended before the whole batch was timed; the context, memory or a limit is too small")
)

// Step starts the model once. For each case it feeds it prompts of random tokens, and times
// that many decode steps. It also returns the name of the device. With warmUp it first does
// the same untimed, on other prompts, so that the prefill pays for no page faults.
func Step(ctx context.Context, m *engine.Model, cases []Case, steps int, warmUp bool) (results []StepResult, device string, err error) {
	requests := make([][]batch.Request, len(cases))
	for i, c := range cases {
		requests[i] = randomRequests(m, c, steps, 1)
	}
	e, err := m.Start(ctx, slices.Concat(requests...))
	if err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	for i, c := range cases {
		if warmUp {
			if _, err := timeSteps(ctx, e, randomRequests(m, c, steps, 2), c, steps); err != nil {
				return nil, "", err
			}
		}
		result, err := timeSteps(ctx, e, requests[i], c, steps)
		if err != nil {
			return nil, "", err
		}
		if result.DistinctExperts, err = e.DistinctExperts(); err != nil {
			return nil, "", err
		}
		result.Keys, result.Values = formatNames(m.Plan)
		results = append(results, result)
	}
	return results, e.Device, nil
}

// formatNames lists the formats that a plan uses on each side, joined by "+".
func formatNames(plan *kvplan.Plan) (keys, values string) {
	var keyNames, valueNames []string
	for _, head := range slices.Concat(plan.Heads...) {
		for _, pair := range head.Tiers {
			keyNames, valueNames = append(keyNames, pair.Keys.Name), append(valueNames, pair.Values.Name)
		}
	}
	join := func(names []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), "+")
	}
	return join(keyNames), join(valueNames)
}

func timeSteps(ctx context.Context, e *engine.Engine, requests []batch.Request, c Case, steps int) (StepResult, error) {
	tokens := make([]int, c.Batch)
	var stamps []time.Time
	stats, err := e.Generate(ctx, requests, func(event batch.Event) error {
		tokens[event.ID]++
		if event.Finish != "" {
			return fmt.Errorf("%s: %w", c, errEndedEarly)
		}
		if event.ID == c.Batch-1 && tokens[event.ID] > warmSteps {
			if stamps = append(stamps, time.Now()); len(stamps) > steps {
				return errEnough
			}
		}
		return nil
	})
	if !errors.Is(err, errEnough) {
		return StepResult{}, err
	}
	times := make([]time.Duration, steps)
	for i := range times {
		times[i] = stamps[i+1].Sub(stamps[i])
	}
	seconds := median(times).Seconds()
	return StepResult{
		Case: c, Milliseconds: seconds * 1e3, TokensPerSecond: float64(c.Batch) / seconds,
		MeanMilliseconds:       stamps[steps].Sub(stamps[0]).Seconds() * 1e3 / float64(steps),
		PrefillTokensPerSecond: float64(stats.PromptTokens) / (stats.Prefill.Time + time.Nanosecond).Seconds(),
	}, nil
}

// randomRequests leaves room for the earlier sequences to decode while the later
// ones are still in prefill.
func randomRequests(m *engine.Model, c Case, steps int, seed uint64) []batch.Request {
	const leastPrefillRows = 256
	maxTokens := (c.Batch-1)*(c.Context/leastPrefillRows+1) + warmSteps + steps + 2
	random := rand.New(rand.NewPCG(seed, 1))
	requests := make([]batch.Request, c.Batch)
	for i := range requests {
		requests[i].MaxTokens = maxTokens
		requests[i].Prompt = make([]int32, c.Context)
		for j := range requests[i].Prompt {
			requests[i].Prompt[j] = random.Int32N(int32(m.Config.Shape.Vocab))
		}
	}
	return requests
}
