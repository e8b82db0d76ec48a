package batch

import (
	"cmp"
	"fmt"
	"slices"
)

// Seen is a token of the prompt or the answer, and how often it is in the answer.
type Seen struct{ Token, Count int32 }

// History is the tokens that penalties apply to, in order of id.
type History []Seen

// newHistory returns the history of a prompt, with room for an answer. It is
// nil without penalties, and lacks the prompt unless repetition is one of them.
func newHistory(s *Sampling, prompt []int32, answer int) History {
	if !s.Penalises() {
		return nil
	}
	var tokens []int32
	if s.RepetitionFactor() != 1 {
		tokens = slices.Clone(prompt)
		slices.Sort(tokens)
		tokens = slices.Compact(tokens)
	}
	h := make(History, len(tokens), len(tokens)+answer)
	for i, token := range tokens {
		h[i].Token = token
	}
	return h
}

// Find returns where a token is, or would be.
func (h History) Find(token int32) (index int, found bool) {
	return slices.BinarySearchFunc(h, token, func(s Seen, token int32) int { return cmp.Compare(s.Token, token) })
}

// count adds a token of the answer, unless there is no history.
func (h *History) count(token int32) {
	if *h == nil {
		return
	}
	i, found := h.Find(token)
	if !found {
		*h = slices.Insert(*h, i, Seen{Token: token})
	}
	(*h)[i].Count++
}

// CheckDraw refuses a draw that would take a device outside its buffers. It allocates nothing.
func (c *Chunk) CheckDraw(vocab, context int) error {
	if !c.Sample {
		return nil
	}
	if h := c.History; len(h) > min(vocab, context) || len(h) > 0 && (!c.Penalises() || h[0].Token < 0 || int(h[len(h)-1].Token) >= vocab) {
		return fmt.Errorf("a history of %d tokens does not suit the penalties, a vocabulary of %d or a context of %d", len(h), vocab, context)
	}
	return c.CheckFor(vocab)
}
