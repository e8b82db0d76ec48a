package ranks

import (
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// The latency loop is an integrator. A step's excess is its time over the budget, less one.
const (
	// gain is the nats of pressure that a step adds for each unit of excess. A change shows three steps
	// later, so more would overshoot where one nat doubles a step's time.
	gain = 0.1
	// maxExcess bounds what one step can do, since a stall of the host looks like a slow step.
	maxExcess = 0.5
	// slack is the share of the budget that must be free before the pressure falls.
	slack = 0.05
)

// Scheduler gives the ladder for each step. One goroutine at a time may use it.
type Scheduler struct {
	Heat Heat

	rungs   batch.Ladder
	hotRank int32
	budget  time.Duration
	// pressure is the nats added to every threshold, so that the most certain rows of each rung drop first.
	pressure float64
}

// NewScheduler takes settings that For has completed.
func NewScheduler(s Settings) *Scheduler {
	return &Scheduler{rungs: s.Rungs(), hotRank: int32(s.HotRank), budget: s.LatencyBudget}
}

// Ladder returns the ladder for the present heat and pressure.
func (s *Scheduler) Ladder() batch.Ladder {
	ladder, hot := s.rungs, s.Heat.Hot()
	for i := range ladder {
		if ladder[i].Above += float32(s.pressure); hot {
			ladder[i].Rank = min(ladder[i].Rank, s.hotRank)
		}
	}
	return ladder
}

// Pressure returns the nats by which the thresholds are raised.
func (s *Scheduler) Pressure() float64 { return s.pressure }

// Budgeted reports whether the times of steps matter.
func (s *Scheduler) Budgeted() bool { return s.budget > 0 }

// Observe takes the time of a step that only decoded, and the highest rank that a ladder gave any of its
// rows. The pressure rises only while it has a row to lower, so it never winds up past the highest entropy.
func (s *Scheduler) Observe(took time.Duration, highestAuto int32) {
	if !s.Budgeted() {
		return
	}
	switch excess := float64(took)/float64(s.budget) - 1; {
	case excess > 0 && highestAuto > s.rungs[0].Rank:
		s.pressure += gain * min(excess, maxExcess)
	case excess < -slack:
		s.relax(min(-slack-excess, maxExcess))
	}
}

// Rest counts time with nothing to do as so many quick steps, so that a past rush does not weigh on the next request.
func (s *Scheduler) Rest(idle time.Duration) {
	if s.Budgeted() {
		s.relax(maxExcess * float64(idle) / float64(s.budget))
	}
}

func (s *Scheduler) relax(room float64) { s.pressure = max(0, s.pressure-gain*room) }
