package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// AdapterResult compares steps whose sequences take turns among some adapters with the base model's.
type AdapterResult struct {
	Case
	Adapters                int     `json:"adapters"`
	Rank                    int     `json:"rank"`
	Milliseconds            float64 `json:"milliseconds"`
	BaseMilliseconds        float64 `json:"base_milliseconds"`
	PrefillMilliseconds     float64 `json:"prefill_milliseconds"`
	BasePrefillMilliseconds float64 `json:"base_prefill_milliseconds"`
	// ActivateMilliseconds is how long filling a slot holds up the steps.
	ActivateMilliseconds float64 `json:"activate_milliseconds"`
}

func (r AdapterResult) String() string {
	return fmt.Sprintf("%-9s %d of rank %d  %7.3f ms a step, %+.1f%% on the base's %.3f  prefill %+.1f%%  %.1f ms to fill a slot",
		r.Case, r.Adapters, r.Rank, r.Milliseconds, 100*(r.Milliseconds/r.BaseMilliseconds-1), r.BaseMilliseconds,
		100*(r.PrefillMilliseconds/r.BasePrefillMilliseconds-1), r.ActivateMilliseconds)
}

// Adapters fills the slots with different seeded adapters on every module of every layer.
func Adapters(ctx context.Context, dev kernel.Device, m *engine.Model, slots backend.AdapterSlots, cases []Case, rounds int) (results []AdapterResult, err error) {
	r, err := newRig(dev, m, m.Config.Shape, slots, cases)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	activation, err := r.fillSlots(m.Config.Shape, slots)
	if err != nil {
		return nil, err
	}
	base := func(*batch.Step, int, *batch.Chunk) {}
	inTurn := func(_ *batch.Step, sequence int, chunk *batch.Chunk) { chunk.Adapter = 1 + sequence%slots.Count }
	for _, c := range cases {
		prefill, err := timeLaps(ctx, 1, r.prefillLap(c, base), r.prefillLap(c, inTurn))
		if err != nil {
			return nil, err
		}
		decode, err := timeLaps(ctx, rounds, r.decodeLap(c, r.decode(c, base)), r.decodeLap(c, r.decode(c, inTurn)))
		if err != nil {
			return nil, err
		}
		results = append(results, AdapterResult{
			Case: c, Adapters: min(slots.Count, c.Batch), Rank: slots.Rank, BaseMilliseconds: decode[0] / runSteps, Milliseconds: decode[1] / runSteps,
			BasePrefillMilliseconds: prefill[0], PrefillMilliseconds: prefill[1], ActivateMilliseconds: activation.Seconds() * 1e3,
		})
	}
	return results, nil
}

// fillSlots returns the median time of an activation, until the device has done it.
func (r *rig) fillSlots(shape *model.Shape, slots backend.AdapterSlots) (time.Duration, error) {
	var times []time.Duration
	for slot := 1; slot <= slots.Count; slot++ {
		prepared, err := r.PrepareAdapter(model.RandomAdapter(shape, slots.Rank, uint64(slot)))
		if err != nil {
			return 0, err
		}
		start := time.Now()
		if err := prepared.Activate(slot); err != nil {
			return 0, err
		}
		if _, err := r.Step(&batch.Step{}); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	return median(times), nil
}
