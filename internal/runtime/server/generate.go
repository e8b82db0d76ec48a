package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/metrics"
)

// completion is a plain reply, or an event of a stream.
type completion struct {
	ID             string  `json:"id"`
	Object         string  `json:"object"`
	Created        int64   `json:"created"`
	Model          string  `json:"model"`
	Choices        []any   `json:"choices"`
	Usage          *usage  `json:"usage,omitempty"`
	PromptTokenIDs []int32 `json:"prompt_token_ids,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// usageOf counts choices that come n to a prompt. A prompt counts once, as its first choice found it.
func usageOf(choices []*choice, n int) *usage {
	u := &usage{}
	for i, c := range choices {
		u.Completion += c.generated
		if i%n == 0 {
			u.Prompt += len(c.prompt.tokens)
			u.Details.Cached += c.cached
		}
	}
	u.Total = u.Prompt + u.Completion
	return u
}

// answer is a generation under way.
type answer struct {
	*generation
	server  *Server
	x       *exchange
	outputs *engine.Stream
	all     []*choice
	timings []*metrics.Recorder
	reply   completion
}

func (s *Server) generate(x *exchange, g *generation) (err error) {
	requests := g.requests()
	if err := g.checkReplySize(requests, s.Model.Context()); err != nil {
		return err
	}
	queued := time.Now()
	outputs, err := s.submit(x, g.adapter, requests)
	if refused, ok := errors.AsType[*engine.RequestError](err); ok {
		return badPrompt(g.promptParam, refused)
	}
	if err != nil {
		return err
	}
	defer outputs.Close()
	a := &answer{generation: g, server: s, x: x, outputs: outputs, reply: completion{
		ID: g.idPrefix + rand.Text(), Object: g.object, Created: x.arrived.Unix(), Model: cmp.Or(g.adapter, s.Names[0]), PromptTokenIDs: g.promptIDs,
	}}
	for i := range requests {
		a.all = append(a.all, s.newChoice(g, &g.prompts[i/g.choices]))
		a.timings = append(a.timings, s.Metrics.Start(&requests[i], x.arrived, queued))
	}
	defer func() { a.account(err) }()
	x.writer.Header().Set("X-Request-Id", a.reply.ID)
	if g.stream {
		return a.sendEvents()
	}
	return a.sendWhole()
}

// follow passes on each delta until all choices have ended, and calls caughtUp before it waits for more.
func (a *answer) follow(use func(*delta) error, caughtUp func() error) error {
	for {
		outputs, err := a.outputs.Next()
		if errors.Is(err, io.EOF) {
			for choices := range slices.Chunk(a.timings, a.choices) {
				a.server.Metrics.Answered(choices)
			}
			return nil
		}
		if err != nil {
			return err
		}
		for i := range outputs {
			if out := &outputs[i]; !a.all[out.ID].ended {
				if err := use(a.advance(out)); err != nil {
					return err
				}
			}
		}
		if err := caughtUp(); err != nil {
			return err
		}
	}
}

func (a *answer) advance(out *engine.Output) *delta {
	c := a.all[out.ID]
	d := c.advance(out)
	if a.timings[out.ID].Observe(out); c.ended {
		a.timings[out.ID].Finish(batch.Reason(d.finish))
		a.outputs.Cancel(out.ID) // the engine knows nothing of stop strings
	}
	if d.first && a.echo {
		d.text = c.prompt.text + d.text
	}
	if d.first && a.request.ScorePrompt {
		d.echoed = a.server.scorePrompt(c.prompt, out.Prompt)
	}
	return &d
}

func (a *answer) sendWhole() error {
	sums := make([]sum, len(a.all))
	add := func(d *delta) error {
		sums[d.index].add(d)
		return nil
	}
	if err := a.follow(add, func() error { return nil }); err != nil {
		return err
	}
	for i := range sums {
		a.reply.Choices = append(a.reply.Choices, a.format(&sums[i].total))
	}
	a.reply.Usage = usageOf(a.all, a.choices)
	return a.x.reply(http.StatusOK, &a.reply)
}

// sendEvents gives each token an event, and all that are ready one write.
func (a *answer) sendEvents() error {
	a.reply.Object, a.reply.Choices = a.chunkObject, make([]any, 1)
	if err := a.x.startEvents(); err != nil {
		return err
	}
	if err := a.follow(a.addEvent, a.x.flush); err != nil {
		return err
	}
	if a.finalUsage {
		a.reply.Choices, a.reply.Usage = []any{}, usageOf(a.all, a.choices)
		if err := a.x.event(&a.reply); err != nil {
			return err
		}
	}
	return a.x.endEvents()
}

func (a *answer) addEvent(d *delta) error {
	a.reply.Choices[0] = a.format(d)
	if a.continuousUsage {
		a.reply.Usage = usageOf(a.all[d.index:d.index+1], 1)
	}
	err := a.x.event(&a.reply)
	a.reply.PromptTokenIDs = nil
	return err
}

// account records what was done, however the answer ended.
func (a *answer) account(err error) {
	reason := metrics.Aborted
	if err != nil && asFailure(err).status != statusClientLeft {
		reason = metrics.Failed
	}
	for _, timing := range a.timings {
		timing.Finish(reason)
	}
	u := usageOf(a.all, a.choices)
	a.x.facts = append(a.x.facts, slog.String("id", a.reply.ID),
		slog.Int("prompt_tokens", u.Prompt), slog.Int("cached_tokens", u.Details.Cached), slog.Int("completion_tokens", u.Completion))
}
