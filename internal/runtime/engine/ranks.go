package engine

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/nvml"
	"github.com/kerf/kerf/internal/runtime/ranks"
)

// mayPickRanks reports whether a request could be auto. With none given, any may come.
func (m *Model) mayPickRanks(requests []batch.Request) bool {
	return m.Config.Shape.TopRank() > 0 && (len(requests) == 0 || m.Ranks.Rank == batch.AutoRank ||
		slices.ContainsFunc(requests, func(r batch.Request) bool { return r.Rank == batch.AutoRank }))
}

// checkAutoFlags refuses those that would look as if they were obeyed.
func (m *Model) checkAutoFlags(requests []batch.Request) error {
	if flag := m.options.Ranks.FirstAutoFlag(); flag != "" && !m.mayPickRanks(requests) {
		return fmt.Errorf("%s is only for auto ranks, and the rank is fixed at %d; add --rank auto", flag, m.Ranks.Rank)
	}
	return nil
}

// scheduleRanks has the pipeline follow the heat and the latency budget.
func (e *Engine) scheduleRanks() {
	m := e.model
	scheduler := ranks.NewScheduler(m.Ranks)
	e.pipeline.ranks = scheduler
	open := m.options.OpenThermometer
	if gpu, ok := e.gpu.(interface{ BusID() string }); ok && open == nil {
		open = func() (ranks.Thermometer, error) { return nvml.Open(gpu.BusID()) }
	}
	if open != nil {
		e.resources = append(e.resources, closer(scheduler.Heat.Watch(open, func(err error) {
			slog.Warn("auto ranks go on without the GPU's temperature", "error", err)
		})))
	}
}

// rankCounts has the generated tokens of each rank. It is nil for a model without trains.
type rankCounts []atomic.Int64

func (m *Model) newRankCounts() rankCounts {
	if top := m.Config.Shape.TopRank(); top > 0 {
		return make(rankCounts, top+1)
	}
	return nil
}

// byRank lists the stored ranks, and the others that have been used.
func (c rankCounts) byRank(stored []int) map[int]int64 {
	if c == nil {
		return nil
	}
	counts := map[int]int64{}
	for rank := range c {
		if count := c[rank].Load(); count > 0 || slices.Contains(stored, rank) {
			counts[rank] = count
		}
	}
	return counts
}
