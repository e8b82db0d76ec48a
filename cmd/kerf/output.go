package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/tokenizer"
)

// errOutputClosed means that the reader has had enough, which is no failure.
var errOutputClosed = errors.New("standard output is closed")

func (c *console) print(text string) error {
	_, err := io.WriteString(c.out, text)
	if errors.Is(err, syscall.EPIPE) {
		return errOutputClosed
	}
	return err
}

func (c *console) printJSON(value any) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return c.print(line.String())
}

// result is a line of `kerf run --json`.
type result struct {
	PromptTokens []int32          `json:"prompt_tokens"`
	Tokens       []int32          `json:"tokens"`
	LogProbs     []float32        `json:"logprobs"`
	TopLogProbs  [][]batch.Likely `json:"top_logprobs,omitempty"`
	// Ranks has that of the row which drew each token, for a model with trains.
	Ranks        []int        `json:"ranks,omitempty"`
	Text         string       `json:"text"`
	FinishReason batch.Reason `json:"finish_reason"`
}

// answer is a result in the making.
type answer struct {
	result
	stream *tokenizer.Stream // nil without a tokenizer
	// unprinted is the text, or for a reader with no tokenizer the ids.
	unprinted strings.Builder
}

// printer writes answers in the order of their prompts. The earliest unfinished
// one streams, and later ones wait their turn.
type printer struct {
	console *console
	json    bool
	// continues says that an answer is the rest of its prompt's text.
	continues bool
	text      *engine.Text
	requests  []batch.Request

	answers map[int]*answer
	next    int
	midLine bool
	// cut counts the answers that a limit ended.
	cut int
}

func (p *printer) add(event batch.Event) error {
	a := p.answer(event.ID)
	a.Tokens, a.LogProbs = append(a.Tokens, event.Token), append(a.LogProbs, event.LogProb)
	if p.requests[event.ID].TopLogProbs > 0 {
		a.TopLogProbs = append(a.TopLogProbs, slices.Clone(event.Top.List()))
	}
	if event.Rank > 0 {
		a.Ranks = append(a.Ranks, event.Rank)
	}
	a.FinishReason = event.Finish
	a.unprinted.WriteString(p.piece(a, event))
	if event.Finish == batch.Length {
		p.cut++
	}
	return p.flush()
}

func (p *printer) answer(id int) *answer {
	if a := p.answers[id]; a != nil {
		return a
	}
	a := &answer{result: result{PromptTokens: p.requests[id].Prompt}}
	if p.text != nil {
		var before []int32
		if p.continues {
			before = a.PromptTokens
		}
		a.stream = p.text.NewStream(before)
	}
	if p.answers == nil {
		p.answers = map[int]*answer{}
	}
	p.answers[id] = a
	return a
}

// piece returns what a token adds to the output. A stop token has no text.
func (p *printer) piece(a *answer, event batch.Event) string {
	switch {
	case a.stream == nil && p.json:
		return ""
	case a.stream == nil && event.Finish == "":
		return strconv.Itoa(int(event.Token)) + " "
	case a.stream == nil:
		return strconv.Itoa(int(event.Token))
	case event.Finish == batch.Stopped:
		return a.stream.Flush()
	case event.Finish == batch.Length:
		return a.stream.Next(event.Token) + a.stream.Flush()
	}
	return a.stream.Next(event.Token)
}

func (p *printer) flush() error {
	for a := p.answers[p.next]; a != nil; a = p.answers[p.next] {
		if err := p.write(a); err != nil || a.FinishReason == "" {
			return err
		}
		delete(p.answers, p.next)
		p.next++
	}
	return nil
}

func (p *printer) write(a *answer) error {
	finished := a.FinishReason != ""
	text := a.unprinted.String()
	switch {
	case p.json && finished:
		a.Text = text
		return p.console.printJSON(a.result)
	case p.json, text == "" && !finished:
		return nil
	case finished:
		text += "\n"
	}
	a.unprinted.Reset()
	p.midLine = !finished
	return p.console.print(text)
}

// endLine keeps an error from starting in the middle of an answer.
func (p *printer) endLine() {
	if p.midLine {
		_ = p.console.print("\n") // the run has failed already
	}
}

// summary is the line that follows a run.
func summary(stats engine.Stats, device string, first batch.Request, cut int) string {
	parts := []string{fmt.Sprintf("%d prompt tokens and %d generated on %s", stats.PromptTokens, stats.Tokens, device)}
	add := func(applies bool, format string, value any) {
		if applies {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	add(stats.Prefill.Time > 0, "prefill %.1f tokens/s", stats.Prefill.Rate())
	add(stats.Decode.Time > 0, "decode %.1f tokens/s", stats.Decode.Rate())
	add(stats.Preemptions > 0, "%d preempted", stats.Preemptions)
	add(cut > 0, "%d cut short by --max-tokens or the context", cut)
	add(first.Temperature > 0, "--seed %d", first.Seed)
	return strings.Join(parts, "; ")
}
