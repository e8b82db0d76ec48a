package ranks

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
)

const budget = 10 * time.Millisecond

func newScheduler(t *testing.T, s Settings) *Scheduler {
	t.Helper()
	s, err := s.For(usual)
	if err != nil {
		t.Fatal(err)
	}
	return NewScheduler(s)
}

// plant is a GPU whose step takes, in budgets, a base and a share for each unit of its rows' mean rank.
type plant struct {
	*Scheduler
	random               *rand.Rand
	base, perRank, noise float64
	// entropies are those of the rows, evenly from 0 to 4 nats. Their mean rank is 9.8 with no pressure.
	entropies []float32
	// queued has the ladders that are yet to show in a step's time.
	queued []batch.Ladder
}

func newPlant(t *testing.T, base, perRank float64) *plant {
	p := &plant{Scheduler: newScheduler(t, Settings{LatencyBudget: budget}), random: rand.New(rand.NewPCG(1, 2)), base: base, perRank: perRank}
	for row := range 256 {
		p.entropies = append(p.entropies, float32(row)/64)
	}
	p.queued = slices.Repeat([]batch.Ladder{p.Ladder()}, batch.MaxPlanned)
	return p
}

// run returns each step's time, in budgets, and the pressure after it.
func (p *plant) run(steps int) (times, pressures []float64) {
	for range steps {
		ladder := p.queued[0]
		p.queued = append(p.queued[1:], p.Ladder())
		var sum, highest int32
		for _, nats := range p.entropies {
			sum, highest = sum+ladder.Pick(nats), max(highest, ladder.Pick(nats))
		}
		took := (p.base + p.perRank*float64(sum)/float64(len(p.entropies))) * (1 + p.noise*p.random.NormFloat64())
		p.Observe(time.Duration(took*float64(budget)), highest)
		times, pressures = append(times, took), append(pressures, p.Pressure())
	}
	return times, pressures
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v / float64(len(values))
	}
	return sum
}

func TestTheLoopSettlesOnTheBudgetWithoutOscillating(t *testing.T) {
	for _, c := range [][2]float64{{0.85, 0.02}, {0.5, 0.08}, {0, 0.13}, {0, 0.22}} {
		p := newPlant(t, c[0], c[1])
		times, pressures := p.run(1000)
		if times[0] < 1.04 || times[300] > 1.01 || slices.Min(times) < 1-slack || !slices.IsSorted(pressures) {
			t.Errorf("plant %v: the time goes from %.3f to %.3f, and as low as %.3f", c, times[0], times[300], slices.Min(times))
		}
		p.base, p.perRank = p.base/2, p.perRank/4
		if _, pressures := p.run(150); pressures[149] != 0 || p.Ladder() != p.rungs {
			t.Errorf("plant %v: with room, the pressure stays at %v", c, pressures[149])
		}
	}
}

func TestNoiseAndStallsHardlyMoveTheLoop(t *testing.T) {
	p := newPlant(t, 0.5, 0.08)
	p.noise = 0.05
	p.run(500)
	times, pressures := p.run(2000)
	if swing := slices.Max(pressures) - slices.Min(pressures); swing > 0.2 || mean(times) > 1 || mean(times) < 1-slack {
		t.Errorf("the pressure swings by %.2f nats, and the mean time is %.3f", swing, mean(times))
	}
	before := p.Pressure()
	if p.Observe(time.Minute, 16); p.Pressure() > before+0.051 {
		t.Errorf("one stall adds %v nats", p.Pressure()-before)
	}
}

func TestABudgetThatCannotBeMetWindsNothingUp(t *testing.T) {
	p := newPlant(t, 3, 0.01)
	p.run(5000)
	if ladder := p.Ladder(); ladder.Pick(slices.Max(p.entropies)) != 4 || ladder[1].Above > 4.2 {
		t.Errorf("the ladder is %v", ladder)
	}
	p.base = 0.3
	if p.run(70); p.Pressure() != 0 {
		t.Errorf("70 quick steps leave %v nats", p.Pressure())
	}
	// No row is auto.
	if p.Observe(5*budget, 0); p.Pressure() != 0 {
		t.Errorf("fixed ranks make a pressure of %v", p.Pressure())
	}
}

func TestTheMostCertainRowsDropFirstAndRungByRung(t *testing.T) {
	s := newScheduler(t, Settings{LatencyBudget: budget})
	entropies := []float32{1.3, 2, 2.8, 5}
	var history [][4]int32
	for range 100 {
		var ranks [4]int32
		ladder := s.Ladder()
		for i, nats := range entropies {
			ranks[i] = ladder.Pick(nats)
		}
		history = append(history, ranks)
		s.Observe(2*budget, ranks[3])
	}
	want := [][4]int32{{8, 8, 16, 16}, {4, 8, 16, 16}, {4, 8, 8, 16}, {4, 4, 8, 16}, {4, 4, 4, 16}, {4, 4, 4, 8}, {4, 4, 4, 4}}
	if got := slices.Compact(history); !slices.Equal(got, want) {
		t.Errorf("the ranks go %v", got)
	}
	before := s.Pressure()
	if s.Rest(10 * budget); math.Abs(before-s.Pressure()-0.5) > 1e-9 {
		t.Errorf("a rest of ten steps takes the pressure from %v to %v", before, s.Pressure())
	}
}

func TestWithNoBudgetTimeChangesNothing(t *testing.T) {
	s := newScheduler(t, Settings{})
	s.Observe(time.Hour, 16)
	if s.Rest(time.Hour); s.Ladder() != s.rungs {
		t.Errorf("the ladder is %v", s.Ladder())
	}
}
