package metrics

import (
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// The reasons for which a request ends without its answer.
const (
	Aborted batch.Reason = "abort"
	Failed  batch.Reason = "error"
)

var reasons = []batch.Reason{batch.Stopped, batch.Length, Aborted, Failed}

// Recorder follows one sequence, so a request with n answers has n. It is for one goroutine.
type Recorder struct {
	metrics                                 *Metrics
	arrived, queued, scheduled, first, last time.Time
	prompt, cached, limit, tokens           int
	promptOnly, finished                    bool
}

// Start follows a request that arrived over HTTP at one time, and was submitted at the other.
func (m *Metrics) Start(request *batch.Request, arrived, queued time.Time) *Recorder {
	return &Recorder{
		metrics: m, arrived: arrived, queued: queued,
		prompt: len(request.Prompt), limit: request.MaxTokens, promptOnly: request.PromptOnly,
	}
}

// Observe takes each output in turn, and allocates nothing. Times are the engine's, so a slow reader does not change them.
func (r *Recorder) Observe(output *engine.Output) {
	if r.first.IsZero() {
		r.scheduled, r.first, r.cached = output.Scheduled, output.At, output.CachedTokens
	}
	switch {
	case r.promptOnly:
	case r.tokens == 0:
		r.metrics.firstToken.Observe(seconds(r.arrived, output.At))
		r.tokens++
	default:
		r.metrics.interToken.Observe(seconds(r.last, output.At))
		r.tokens++
	}
	r.last = output.At
}

// Finish ends the sequence. Only the first call counts, so Finish(Aborted) may be deferred.
// A sequence that was cut short is counted, but stays out of the histograms of whole requests.
func (r *Recorder) Finish(reason batch.Reason) {
	if r.finished {
		return
	}
	r.finished = true
	if !slices.Contains(reasons, reason) { // OpenAI's tool_calls is a stop.
		reason = batch.Stopped
	}
	r.metrics.finished.WithLabelValues(string(reason)).Inc()
	if reason != Aborted && reason != Failed && !r.first.IsZero() {
		r.observeWhole()
	}
}

func (r *Recorder) observeWhole() {
	m := r.metrics
	m.queue.Observe(seconds(r.queued, r.scheduled))
	m.prefill.Observe(seconds(r.scheduled, r.first))
	m.decode.Observe(seconds(r.first, r.last))
	m.inference.Observe(seconds(r.scheduled, r.last))
	m.endToEnd.Observe(seconds(r.arrived, r.last))
	m.promptTokens.Observe(float64(r.prompt))
	m.computedTokens.Observe(float64(r.prompt - r.cached))
	m.answerTokens.Observe(float64(r.tokens))
	if r.tokens > 1 {
		m.perToken.Observe(seconds(r.first, r.last) / float64(r.tokens-1))
	}
	if r.limit > 0 {
		m.maxTokens.Observe(float64(r.limit))
	}
}

// Answered takes the recorders of one prompt's answers, once all have ended as they should.
func (m *Metrics) Answered(choices []*Recorder) {
	longest := 0
	for _, r := range choices {
		longest = max(longest, r.tokens)
	}
	m.choices.Observe(float64(len(choices)))
	m.longestAnswer.Observe(float64(longest))
}

// seconds is never negative, though a step may begin just before a request that joins it.
func seconds(from, to time.Time) float64 { return max(0, to.Sub(from).Seconds()) }
