package engine

import (
	"errors"
	"runtime"
	"sync"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
)

// promptReader scores prompts from the logits of the back end's last step.
type promptReader struct {
	backend  backend.Backend
	vocab    int
	expected []promptRows

	// These are made at the first use.
	logits  []float32
	scores  []batch.Sampled
	scorers []*cpu.Scorer
}

// promptRows is a job's positions from start to end-1, which lie in a step from row on.
type promptRows struct {
	job             *job
	row, start, end int
}

func (r *promptReader) expect(j *job, row int, c *batch.Chunk) {
	if c.Position() < len(j.Prompt) {
		r.expected = append(r.expected, promptRows{j, row, c.Start, c.Start + len(c.Tokens)})
	}
}

func (r *promptReader) waiting() bool { return len(r.expected) > 0 }

func (r *promptReader) take() (expected []promptRows) {
	expected, r.expected = r.expected, nil
	return expected
}

// read adds to a job's scores. It skips those from before a preemption, and the last
// position, which has no token to score.
func (r *promptReader) read(rows promptRows) (finite bool, err error) {
	j := rows.job
	if !j.ScorePrompt {
		return true, nil
	}
	r.allocate()
	for end := min(rows.end, len(j.Prompt)-1); len(j.scores.tops) < end; {
		position := len(j.scores.tops)
		count := min(end-position, logitRows)
		// A back end may say that some row is not finite. The scores show it too.
		if err := r.backend.Logits(rows.row+position-rows.start, r.logits[:count*r.vocab]); err != nil && !errors.Is(err, ErrNotFinite) {
			return false, err
		}
		r.score(j.Prompt[position+1:][:count], j.TopLogProbs)
		for i := range count {
			if backend.CheckDraw(&r.scores[i], r.vocab) != nil {
				return false, nil //nolint:nilerr // the request's fault, not the device's
			}
			j.scores.push(&r.scores[i])
		}
	}
	return true, nil
}

func (r *promptReader) allocate() {
	if r.logits != nil {
		return
	}
	r.logits, r.scores = make([]float32, logitRows*r.vocab), make([]batch.Sampled, logitRows)
	for range min(runtime.GOMAXPROCS(0), logitRows/4) {
		r.scorers = append(r.scorers, cpu.NewScorer(r.vocab))
	}
}

// score uses all cores, since every other request waits meanwhile.
func (r *promptReader) score(tokens []int32, tops int) {
	var scoring sync.WaitGroup
	for first, scorer := range r.scorers {
		scoring.Go(func() {
			for row := first; row < len(tokens); row += len(r.scorers) {
				r.scores[row] = scorer.Score(r.logits[row*r.vocab:][:r.vocab], tokens[row], tops)
			}
		})
	}
	scoring.Wait()
}
