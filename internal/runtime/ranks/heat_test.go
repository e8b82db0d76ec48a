package ranks

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
)

const unreadable = 999

var errPlanted = errors.New("a planted failure")

// script is a thermometer that gives its readings in turn.
type script struct {
	readings []int
	closed   bool
}

func (s *script) Headroom() (int, error) {
	reading := s.readings[0]
	if s.readings = s.readings[1:]; reading == unreadable {
		return 0, errPlanted
	}
	return reading, nil
}

func (s *script) Close() error {
	s.closed = true
	return nil
}

func TestHeatHasHysteresisAndReportsOneFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		thermometer := &script{readings: []int{30, 6, 5, 6, 7, 8, 7, 6, -2, unreadable, unreadable, 3}}
		const want = "..HHH...H..H"
		s, reports := newScheduler(t, Settings{}), 0
		stop := s.Heat.Watch(func() (Thermometer, error) { return thermometer, nil }, func(error) { reports++ })
		for i := range want {
			if i > 0 {
				time.Sleep(pollInterval)
			}
			synctest.Wait()
			ladder, ranks := s.Ladder(), map[byte][3]int32{'.': {4, 8, 16}, 'H': {2, 2, 2}}[want[i]]
			if got := [3]int32{ladder.Pick(0), ladder.Pick(2), ladder.Pick(9)}; got != ranks {
				t.Errorf("reading %d gives the ranks %v, want %v", i, got, ranks)
			}
		}
		if stop(); reports != 1 || !thermometer.closed {
			t.Errorf("%d reports; closed: %v", reports, thermometer.closed)
		}
	})
}

func TestAMissingThermometerIsReportedAndLeavesTheGPUCool(t *testing.T) {
	var heat Heat
	var reported []error
	heat.Watch(func() (Thermometer, error) { return nil, errPlanted }, func(err error) { reported = append(reported, err) })()
	if len(reported) != 1 || !errors.Is(reported[0], errPlanted) || heat.Hot() {
		t.Error(reported, heat.Hot())
	}
}

func TestHeatRaisesNoRank(t *testing.T) {
	s := newScheduler(t, Settings{Ladder: []int{1, 8}, Thresholds: []float32{1}})
	s.Heat.hot.Store(true)
	if got := s.Ladder(); got != (batch.Ladder{{Rank: 1}, {Above: 1, Rank: 2}}) {
		t.Errorf("the ladder is %v", got)
	}
}
