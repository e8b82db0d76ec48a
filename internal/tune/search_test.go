package tune

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// script is a lab that plays out a candidate's times in order, and then repeats the last.
type script struct {
	times map[string][]float64
	// faults is by stage and candidate, as in "check b".
	faults map[string]error
	onTime func(name string)
}

func (s *script) Prepare(c *Candidate) error { return s.faults["prepare "+c.Name] }
func (s *script) Check(c *Candidate) error   { return s.faults["check "+c.Name] }

func (s *script) Time(_ context.Context, c *Candidate) (float64, error) {
	if s.onTime != nil {
		s.onTime(c.Name)
	}
	times := s.times[c.Name]
	if len(times) > 1 {
		s.times[c.Name] = times[1:]
	}
	return times[0], s.faults["time "+c.Name]
}

// play holds contests among candidates named by letters, the holder first.
func (s *script) play(ctx context.Context, fields ...string) (adopted string, outcomes []Outcome, progress string, err error) {
	var contests []Contest
	for _, field := range fields {
		contest := Contest{Name: field}
		for name := range strings.SplitSeq(field, "") {
			contest.Candidates = append(contest.Candidates, &Candidate{Name: name, adopt: func() error {
				if s.faults["adopt "+name] == nil {
					adopted += name
				}
				return s.faults["adopt "+name]
			}})
		}
		contests = append(contests, contest)
	}
	var notes strings.Builder
	search := Search{Lab: s, Progress: &notes, Decided: func(o Outcome) error {
		outcomes = append(outcomes, o)
		return nil
	}}
	err = search.Run(ctx, contests)
	return adopted, outcomes, notes.String(), err
}

func TestAChallengerMustWinByMoreThanNoise(t *testing.T) {
	for name, c := range map[string]struct {
		a, b, c []float64
		want    Timing
	}{
		"fastest":              {[]float64{100}, []float64{95}, []float64{90}, Timing{"c", 90}},
		"none faster":          {[]float64{100}, []float64{100}, []float64{120}, Timing{"a", 100}},
		"within the margin":    {[]float64{100}, []float64{99.5}, []float64{120}, Timing{"a", 100}},
		"lucky at first":       {[]float64{100}, []float64{50, 101}, []float64{97}, Timing{"c", 97}},
		"holder slow at first": {[]float64{150, 100}, []float64{110}, []float64{120}, Timing{"a", 100}},
		"overlapping":          {[]float64{100, 100, 93, 101}, []float64{95}, []float64{120}, Timing{"a", 100}},
		"median":               {[]float64{100}, []float64{80, 91, 95, 70}, []float64{92}, Timing{"b", 91}},
	} {
		lab := &script{times: map[string][]float64{"a": c.a, "b": c.b, "c": c.c}}
		adopted, outcomes, _, err := lab.play(t.Context(), "abc")
		if want := (Outcome{"abc", c.want, Timing{"a", 100}}); err != nil || adopted != c.want.Name || outcomes[0] != want {
			t.Errorf("%s: adopted %q with %#v, %v; want %#v", name, adopted, outcomes, err, want)
		}
	}
}

func falling(faults map[string]error) *script {
	return &script{times: map[string][]float64{"a": {100}, "b": {90}, "c": {80}, "d": {70}, "e": {60}, "f": {50}}, faults: faults}
}

func TestFaultyCandidatesAreDroppedWithANote(t *testing.T) {
	for _, stage := range []string{"prepare", "time", "check", "adopt"} {
		for faulty, want := range map[string]string{"f": "e", "cdef": "b", "bcdef": "a", "a": "f", "abcdef": ""} {
			faults := map[string]error{}
			for name := range strings.SplitSeq(faulty, "") {
				faults[stage+" "+name] = errors.New("no " + name)
			}
			adopted, _, progress, err := falling(faults).play(t.Context(), "abcdef")
			if adopted != want || (err != nil) != (want == "") {
				t.Errorf("%s fails for %s: adopted %q, %v; want %q", stage, faulty, adopted, err, want)
			}
			if last := faulty[len(faulty)-1:]; last == "f" && !strings.Contains(progress, "dropped: no f") {
				t.Errorf("%s fails for %s: no note in\n%s", stage, faulty, progress)
			}
		}
	}
}

func TestALostDeviceEndsTheSearch(t *testing.T) {
	lab := falling(map[string]error{"time d": fmt.Errorf("%w: fault", ErrDeviceLost)})
	adopted, _, _, err := lab.play(t.Context(), "ab", "cde", "f")
	if adopted != "b" || !errors.Is(err, ErrDeviceLost) || !strings.HasPrefix(err.Error(), "cde: d: ") {
		t.Errorf("adopted %q, %v", adopted, err)
	}
}

func TestAnInterruptionKeepsOnlyWhatWasDecided(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	lab := falling(nil)
	lab.onTime = func(name string) {
		if name == "d" {
			cancel()
		}
	}
	adopted, outcomes, progress, err := lab.play(ctx, "ab", "cde", "f")
	if adopted != "b" || len(outcomes) != 1 || !errors.Is(err, context.Canceled) || strings.Contains(progress, "dropped") {
		t.Errorf("adopted %q, %v, after\n%s", adopted, err, progress)
	}
}
