// Package tune times the shapes that a kernel could take, and chooses among them.
package tune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	// margin is the least share of the holder's time that a challenger must save.
	margin = 0.01
	// So many of the fastest challengers meet the holder again, for so many rounds.
	finalists, rounds = 3, 3
	// batchContests are compiled together. Nothing compiles while kernels are timed, since that would delay launches.
	batchContests = 8
)

// ErrDeviceLost marks a failure after which the device can run nothing.
var ErrDeviceLost = errors.New("the GPU is unusable")

// Lab tries candidates. An error drops the candidate, unless it is ErrDeviceLost.
type Lab interface {
	// Prepare compiles a candidate. Its calls may overlap.
	Prepare(*Candidate) error
	// Time returns one measurement, in microseconds.
	Time(context.Context, *Candidate) (float64, error)
	// Check compares the candidate's results with the references.
	Check(*Candidate) error
}

// Outcome is the end of a contest.
type Outcome struct {
	Contest string
	// Holder is the first candidate that worked, and may be the winner too.
	Winner, Holder Timing
}

// Timing is a candidate's median time.
type Timing struct {
	Name         string
	Microseconds float64
}

func (o Outcome) String() string {
	line := fmt.Sprintf("%-34s %-24s %8.1f µs", o.Contest, o.Winner.Name, o.Winner.Microseconds)
	if o.Winner == o.Holder {
		return line + "  kept"
	}
	return fmt.Sprintf("%s  %.2f× as fast as %s", line, o.Holder.Microseconds/o.Winner.Microseconds, o.Holder.Name)
}

// Search holds contests.
type Search struct {
	Lab Lab
	// Progress gets a line for each stage, measurement and dropped candidate.
	Progress io.Writer
	// Decided is called once a contest's winner is among the choices.
	Decided func(Outcome) error
}

// entrant is a candidate that is still in a contest.
type entrant struct {
	*Candidate
	// first is its time in the first round, and times are those of the final.
	first float64
	times []float64
}

// Run decides each contest, and puts the winner among the choices that the contest was made from.
func (s *Search) Run(ctx context.Context, contests []Contest) error {
	for batch := range slices.Chunk(contests, batchContests) {
		unfit, err := s.prepare(ctx, batch)
		if err != nil {
			return err
		}
		for i, contest := range batch {
			outcome, err := s.decide(ctx, contest, unfit[i])
			if err != nil {
				return fmt.Errorf("%s: %w", contest.Name, err)
			}
			if err := s.Decided(outcome); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Search) note(format string, args ...any) {
	_, _ = fmt.Fprintf(s.Progress, format+"\n", args...)
}

// prepare returns, for each candidate of each contest, why it cannot run, if it cannot.
func (s *Search) prepare(ctx context.Context, batch []Contest) ([][]error, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	unfit := make([][]error, len(batch))
	for i, contest := range batch {
		s.note("compiling %d candidates for %s", len(contest.Candidates), contest.Name)
		unfit[i] = make([]error, len(contest.Candidates))
		for j, c := range contest.Candidates {
			group.Go(func() error {
				if ctx.Err() == nil {
					unfit[i][j] = s.Lab.Prepare(c)
				}
				return ctx.Err()
			})
		}
	}
	return unfit, group.Wait()
}

// drop notes why a candidate leaves. It returns an error if the search cannot go on.
func (s *Search) drop(ctx context.Context, c *Candidate, cause error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if errors.Is(cause, ErrDeviceLost) {
		return fmt.Errorf("%s: %w", c.Name, cause)
	}
	s.note("  %-24s dropped: %v", c.Name, cause)
	return nil
}

func (s *Search) decide(ctx context.Context, contest Contest, unfit []error) (Outcome, error) {
	s.note("timing %s", contest.Name)
	field, err := s.firstRound(ctx, contest.Candidates, unfit)
	for err == nil && len(field) > 0 {
		best, fault := s.final(ctx, field)
		if fault == nil {
			fault = s.Lab.Check(best.Candidate)
		}
		if fault == nil {
			fault = best.adopt()
		}
		if fault == nil {
			return Outcome{Contest: contest.Name, Winner: best.timing(), Holder: field[0].timing()}, nil
		}
		field = slices.DeleteFunc(field, func(e *entrant) bool { return e == best })
		err = s.drop(ctx, best.Candidate, fault)
	}
	return Outcome{}, cmp.Or(err, errors.New("every candidate was dropped"))
}

func (s *Search) time(ctx context.Context, c *Candidate) (float64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return s.Lab.Time(ctx, c)
}

// firstRound times each candidate once, and returns those that ran.
func (s *Search) firstRound(ctx context.Context, candidates []*Candidate, unfit []error) (field []*entrant, err error) {
	for i, c := range candidates {
		e, fault := &entrant{Candidate: c}, unfit[i]
		if fault == nil {
			e.first, fault = s.time(ctx, c)
		}
		if fault == nil {
			s.note("  %-24s %8.1f µs", c.Name, e.first)
			field = append(field, e)
		} else if err := s.drop(ctx, c, fault); err != nil {
			return nil, err
		}
	}
	return field, nil
}

// final returns the winner, or else the entrant that failed. The best of many single measurements is
// partly luck, so the finalists are timed afresh, and in turns, so that a drifting clock favours none.
func (s *Search) final(ctx context.Context, field []*entrant) (*entrant, error) {
	holder := field[0]
	rivals := slices.DeleteFunc(slices.Clone(field[1:]), func(e *entrant) bool { return e.first >= holder.first })
	slices.SortStableFunc(rivals, func(a, b *entrant) int { return cmp.Compare(a.first, b.first) })
	if rivals = rivals[:min(len(rivals), finalists)]; len(rivals) == 0 {
		holder.times = []float64{holder.first}
		return holder, nil
	}
	for round := range rounds {
		for _, e := range append([]*entrant{holder}, rivals...) {
			microseconds, err := s.time(ctx, e.Candidate)
			if err != nil {
				return e, err
			}
			e.times = append(e.times[:round], microseconds)
		}
	}
	best := holder
	for _, e := range rivals {
		if e.clearlyBeats(holder) && e.median() < best.median() {
			best = e
		}
	}
	return best, nil
}

// clearlyBeats asks for the margin, and that the two never overlapped.
func (e *entrant) clearlyBeats(holder *entrant) bool {
	return e.median() <= (1-margin)*holder.median() && slices.Max(e.times) < slices.Min(holder.times)
}

func (e *entrant) median() float64 { return slices.Sorted(slices.Values(e.times))[len(e.times)/2] }

func (e *entrant) timing() Timing { return Timing{e.Name, e.median()} }
