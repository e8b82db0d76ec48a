// Package ranks decides the ladder by which each token's rank is picked: from the
// settings, the GPU's heat and the time that steps take. It touches no device.
package ranks

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// Settings says how a model's trains are run. Zero values are defaults, and errors name the fields by their flags.
type Settings struct {
	// Rank is for requests that give none: a fixed one, or batch.AutoRank. The default is the top rank.
	Rank int
	// Ladder is the ranks of auto rows, rising. Thresholds has the entropy, in nats, above which
	// each but the first applies.
	Ladder     []int
	Thresholds []float32
	// PromptRank is for the prompts of auto requests, and HotRank the most for their answers while the GPU is hot.
	PromptRank, HotRank int
	// LatencyBudget, unless zero, is the time of a decode step above which the thresholds rise.
	LatencyBudget time.Duration
}

var defaultThresholds = []float32{1.2, 2.5}

// For checks the settings against a checkpoint's ranks, which rise, and fills in the defaults.
func (s Settings) For(stored []int) (Settings, error) {
	if len(stored) == 0 {
		if flag := s.firstSet(); flag != "" {
			return s, fmt.Errorf("%s is given, and %w", flag, batch.ErrNoTrains)
		}
		return s, nil
	}
	highest := func(place int) int { return stored[max(0, len(stored)-place)] }
	s.Rank, s.PromptRank, s.HotRank = cmp.Or(s.Rank, highest(1)), cmp.Or(s.PromptRank, highest(2)), cmp.Or(s.HotRank, highest(4))
	if len(s.Ladder) == 0 {
		s.Ladder = []int{highest(3), highest(2), highest(1)}
	}
	if len(s.Thresholds) == 0 && len(s.Ladder) == len(defaultThresholds)+1 {
		s.Thresholds = defaultThresholds
	}
	return s, cmp.Or(s.checkRanks(highest(1)), s.checkLadder(), s.checkBudget())
}

func (s *Settings) firstSet() string {
	if s.Rank != 0 {
		return "--rank"
	}
	return s.FirstAutoFlag()
}

// FirstAutoFlag names a setting that is given and that only auto requests use, if there is one.
func (s *Settings) FirstAutoFlag() string {
	switch {
	case len(s.Ladder) > 0:
		return "--rank-ladder"
	case len(s.Thresholds) > 0:
		return "--rank-thresholds"
	case s.PromptRank != 0:
		return "--prompt-rank"
	case s.HotRank != 0:
		return "--hot-rank"
	case s.LatencyBudget != 0:
		return "--latency-budget"
	}
	return ""
}

func (s *Settings) checkRanks(top int) error {
	within := func(what string, ranks ...int) error {
		for _, rank := range ranks {
			if rank < 1 || rank > top {
				return fmt.Errorf("%s %d, and the model's ranks are 1 to %d", what, rank, top)
			}
		}
		return nil
	}
	if s.Rank != batch.AutoRank {
		if err := within("--rank is", s.Rank); err != nil {
			return err
		}
	}
	return cmp.Or(within("--rank-ladder has", s.Ladder...), within("--prompt-rank is", s.PromptRank), within("--hot-rank is", s.HotRank))
}

func (s *Settings) checkLadder() error {
	switch {
	case len(s.Ladder) > batch.MaxRungs:
		return fmt.Errorf("--rank-ladder has %d ranks; the most is %d", len(s.Ladder), batch.MaxRungs)
	case !slices.IsSorted(s.Ladder):
		return fmt.Errorf("--rank-ladder is %v; give the lowest rank first, as in 4,8,16", s.Ladder)
	case len(s.Thresholds) != len(s.Ladder)-1:
		return fmt.Errorf("--rank-ladder is %v, so --rank-thresholds needs %d, one between each two ranks; it has %d",
			s.Ladder, len(s.Ladder)-1, len(s.Thresholds))
	}
	for i, nats := range s.Thresholds {
		if valid := nats >= 0 && nats <= math.MaxFloat32; !valid {
			return fmt.Errorf("--rank-thresholds has %v; an entropy is a finite number of nats, zero or more", nats)
		}
		if i > 0 && nats <= s.Thresholds[i-1] {
			return fmt.Errorf("--rank-thresholds is %v; each must be above the one before, as in 1.2,2.5", s.Thresholds)
		}
	}
	return nil
}

func (s *Settings) checkBudget() error {
	if s.LatencyBudget < 0 {
		return fmt.Errorf("--latency-budget is %v; it must be positive, or 0 for none", s.LatencyBudget)
	}
	return nil
}

// Rungs returns the ladder of settings that For has completed, with no heat and no pressure.
func (s *Settings) Rungs() (ladder batch.Ladder) {
	for i, rank := range s.Ladder {
		if ladder[i].Rank = int32(rank); i > 0 {
			ladder[i].Above = s.Thresholds[i-1]
		}
	}
	return ladder
}
