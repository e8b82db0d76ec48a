package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// correctionRanks are those that kerf factor makes by default.
var correctionRanks = []int{8, 16, 32, 64, 128}

// RankResult is the speed of steps with a correction on every matrix.
type RankResult struct {
	Case
	Weights string `json:"weights"`
	// BaseMilliseconds is a step without trains, and Milliseconds has one with all rows held at each of the Ranks.
	BaseMilliseconds float64   `json:"base_milliseconds"`
	Ranks            []int     `json:"ranks"`
	Milliseconds     []float64 `json:"milliseconds"`
	// These are what a step takes beyond the mean of Milliseconds when every row takes the next rank
	// at every step: as the host says, and as the device picks from the entropy.
	ChangeMicroseconds float64 `json:"change_microseconds"`
	AutoMicroseconds   float64 `json:"auto_microseconds"`
	// These count what the steps with changing ranks made, after steps at the top rank alone.
	NewGraphs         int    `json:"new_graphs"`
	DeviceAllocations int    `json:"device_allocations"`
	HostAllocations   uint64 `json:"host_allocations"`
	// These are for prefill, at the top rank.
	PrefillMilliseconds     float64 `json:"prefill_milliseconds"`
	BasePrefillMilliseconds float64 `json:"base_prefill_milliseconds"`
}

func (r RankResult) String() string {
	return fmt.Sprintf("%-9s %s alone %.3f ms a step, at ranks %v %.3f  prefill %+.0f%%\n%9s changing ranks %+.1f µs, auto %+.1f µs; %d new graphs, %d allocations",
		r.Case, r.Weights, r.BaseMilliseconds, r.Ranks, r.Milliseconds, 100*(r.PrefillMilliseconds/r.BasePrefillMilliseconds-1),
		"", r.ChangeMicroseconds, r.AutoMicroseconds, r.NewGraphs, uint64(r.DeviceAllocations)+r.HostAllocations)
}

// tallyDevice counts graphs and allocations.
type tallyDevice struct {
	kernel.Device
	graphs, allocations int
}

func (d *tallyDevice) Alloc(bytes int64) (kernel.Ptr, error) {
	d.allocations++
	return d.Device.Alloc(bytes)
}

func (d *tallyDevice) Capture(record func() error) (kernel.Graph, error) {
	d.graphs++
	return d.Device.Capture(record)
}

// corrected returns the shape with a plain train on every matrix.
func corrected(plain *model.Shape) *model.Shape {
	shape := *plain
	shape.Ranks, shape.Trains = correctionRanks, make([][model.Modules]*model.TrainShape, shape.Layers)
	for layer := range shape.Trains {
		for module := range model.Modules {
			if outputs, inputs := shape.Sizes(layer, module); outputs > 0 {
				shape.Trains[layer][module] = &model.TrainShape{In: []int{inputs, 1}, Out: []int{1, outputs}}
			}
		}
	}
	return &shape
}

// Ranks times a model's shape with seeded corrections and without.
func Ranks(ctx context.Context, dev kernel.Device, m *engine.Model, cases []Case, rounds int) (results []RankResult, err error) {
	plain, tally := *m.Config.Shape, &tallyDevice{Device: dev}
	plain.Ranks, plain.Trains = nil, nil
	base, err := newRig(dev, m, &plain, backend.AdapterSlots{}, cases)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, base.Close()) }()
	r, err := newRig(tally, m, corrected(&plain), backend.AdapterSlots{}, cases)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	for _, c := range cases {
		result := RankResult{Case: c, Weights: m.WeightsName(), Ranks: correctionRanks}
		if err := result.measure(ctx, base, r, tally, rounds); err != nil {
			return nil, err
		}
		results = append(results, result)
	}
	return results, nil
}

func (r *RankResult) measure(ctx context.Context, base, trains *rig, tally *tallyDevice, rounds int) error {
	c, top := r.Case, func(*batch.Step, int, *batch.Chunk) {}
	prefill, err := timeLaps(ctx, 1, base.prefillLap(c, top), trains.prefillLap(c, top))
	if err != nil {
		return err
	}
	r.BasePrefillMilliseconds, r.PrefillMilliseconds = prefill[0], prefill[1]
	var fixed, picked []*batch.Step
	var held []lap
	for _, rank := range correctionRanks {
		step := trains.decode(c, func(_ *batch.Step, _ int, chunk *batch.Chunk) { chunk.Ranks = []int32{int32(rank)} })
		fixed, held = append(fixed, step), append(held, trains.decodeLap(c, step))
		picked = append(picked, trains.decode(c, func(step *batch.Step, _ int, chunk *batch.Chunk) {
			// Every entropy is above zero.
			step.Ladder, chunk.Ranks = batch.Ladder{{Rank: 1}, {Rank: int32(rank)}}, []int32{batch.AutoRank}
		}))
	}
	changing, auto := trains.decodeLap(c, fixed...), trains.decodeLap(c, picked...)
	if err := r.count(tally, held[len(held)-1], changing, auto); err != nil {
		return err
	}
	times, err := timeLaps(ctx, rounds, append([]lap{base.decodeLap(c, base.decode(c, top)), changing, auto}, held...)...)
	if err != nil {
		return err
	}
	mean := 0.0
	for _, total := range times[3:] {
		r.Milliseconds, mean = append(r.Milliseconds, total/runSteps), mean+total/float64(len(held))
	}
	r.BaseMilliseconds = times[0] / runSteps
	r.ChangeMicroseconds, r.AutoMicroseconds = 1e3*(times[1]-mean)/runSteps, 1e3*(times[2]-mean)/runSteps
	return nil
}

func (r *RankResult) count(dev *tallyDevice, first lap, later ...lap) error {
	// A collection empties the runtime's own caches, which the first lap fills again.
	runtime.GC()
	_, err := first.time()
	dev.graphs, dev.allocations = 0, 0
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := 0; i < len(later) && err == nil; i++ {
		_, err = later[i].time()
	}
	runtime.ReadMemStats(&after)
	r.NewGraphs, r.DeviceAllocations, r.HostAllocations = dev.graphs, dev.allocations, after.Mallocs-before.Mallocs
	return err
}
