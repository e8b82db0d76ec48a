package eval

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// Trial is a window, divided into a prompt, the text that is decoded after it, and questions.
type Trial struct {
	Tokens []int32
	// Prompt is how many tokens are read whole. Decode is the number of predictions that
	// follow them in the text, the first being made from the token after the prompt.
	Prompt, Decode int
	// answers is in the order of the questions.
	answers []answer
}

// answer is the tokens first to end-1, which repeat those planted in one of the prompt's quarters.
type answer struct{ first, end, quarter int }

// Trials divides each window, keeping its length. Needles and their questions take the place of its last tokens.
func Trials(encoder Encoder, windows [][]int32, decode, needles int) ([]Trial, error) {
	trials := make([]Trial, len(windows))
	for i, window := range windows {
		random := rand.New(rand.NewPCG(needleSeed, uint64(i)))
		facts, err := drawNeedles(encoder, random, needles)
		if err != nil {
			return nil, fmt.Errorf("writing the needles: %w", err)
		}
		if trials[i], err = newTrial(window, decode, facts, random.Perm(needles)); err != nil {
			return nil, err
		}
	}
	return trials, nil
}

func newTrial(window []int32, decode int, needles []needle, order []int) (Trial, error) {
	planted := 0
	for _, n := range needles {
		planted += len(n.fact())
	}
	// Each needle comes after some text, so that the tokens which begin a text stay first.
	text := len(window) - 2*planted - 1 - decode
	if least := max(1, 4*len(needles)); text < least {
		return Trial{}, fmt.Errorf("a window of %d tokens leaves too little of a prompt beside %d to decode and %d for needles and their questions; "+
			"raise --context, or lower --decode or --needles", len(window), decode, 2*planted)
	}
	t, taken := Trial{Prompt: text + planted, Decode: decode}, 0
	for i, n := range needles {
		depth := text * (2*i + 1) / (2 * len(needles))
		t.Tokens, taken = slices.Concat(t.Tokens, window[taken:depth], n.fact()), depth
	}
	t.Tokens = append(t.Tokens, window[taken:text+1+decode]...)
	for _, i := range order {
		first := len(t.Tokens) + len(needles[i].question)
		t.answers = append(t.answers, answer{first, first + len(needles[i].answer), quarters * (2*i + 1) / (2 * len(needles))})
		t.Tokens = append(t.Tokens, needles[i].fact()...)
	}
	return t, nil
}
