package server

import (
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// delta is a stretch of one choice. A stream sends each as it comes and a plain reply their sum, so the two agree.
type delta struct {
	index int
	first bool
	text  string
	// thought is what the model thought, if that is not in the text.
	thought string
	// echoed scores the prompt, and tokens is the answer's.
	echoed, tokens []scored
	// ranks has that of each token drawn, whether or not its text is out.
	ranks  []int
	calls  []toolCall
	finish string
	// stopReason is the request's stop string or stop token that ended the choice, or nil.
	stopReason any
}

// scored is a token, the likeliest ones in its place, and the character at which it starts.
type scored struct {
	batch.Likely
	top    []batch.Likely
	offset int
}

func newScored(drawn *batch.Sampled, offset int) scored {
	return scored{batch.Likely{Token: drawn.Token, LogProb: drawn.LogProb}, slices.Clone(drawn.Top.List()), offset}
}

// sum adds up a choice's deltas.
type sum struct {
	total         delta
	text, thought strings.Builder
}

func (s *sum) add(d *delta) {
	s.text.WriteString(d.text)
	s.thought.WriteString(d.thought)
	s.total = delta{
		index: d.index, first: true, text: s.text.String(), thought: s.thought.String(), finish: d.finish, stopReason: d.stopReason,
		echoed: append(s.total.echoed, d.echoed...),
		tokens: append(s.total.tokens, d.tokens...),
		ranks:  append(s.total.ranks, d.ranks...),
		calls:  append(s.total.calls, d.calls...),
	}
}

// ending is the fields that the choices of both routes share.
type ending struct {
	FinishReason *string `json:"finish_reason"`
	StopReason   any     `json:"stop_reason,omitempty"`
	TokenIDs     []int32 `json:"token_ids,omitempty"`
	Ranks        []int   `json:"ranks,omitempty"`
}

func (set *settings) ending(d *delta) ending {
	e := ending{FinishReason: orNull(d.finish), StopReason: d.stopReason, Ranks: d.ranks}
	if set.returnIDs {
		for _, token := range d.tokens {
			e.TokenIDs = append(e.TokenIDs, token.Token)
		}
	}
	return e
}
