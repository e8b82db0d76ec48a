package eval

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// MaxNeedles is the most in a window. Each takes two words of its own.
const MaxNeedles = 64

const (
	needleSeed = 1
	quarters   = 4
)

// needleWords are nouns that most vocabularies have whole.
var needleWords = strings.Fields(`
	almond anchor apple bamboo banana barrel basil basket bear beaver bicycle bishop blanket bread bridge butter
	cabin cactus camel canyon carrot castle cedar cheese cherry chicken chimney clock coffee coral cotton crab
	crown deer desert dolphin donkey dragon drum duck eagle elephant engine falcon farmer flute forest fountain
	frog garden garlic ginger glacier goat goose grape guitar hammer harbor hawk helmet honey horse hotel
	insect ivory jacket jelly jungle kettle kitten knight ladder lantern lemon lion lizard lobster magnet mango
	maple marble meadow monkey mushroom nurse olive onion orchid palace panda parrot peanut pearl pencil pepper
	piano pillow pizza planet potato pumpkin queen quilt rabbit robot rocket saddle sailor salmon shark spider
	squirrel temple tiger tomato tractor trumpet tunnel turtle umbrella violin volcano wagon walnut whale yogurt zebra`)

// needle is a line that states a fact. To ask for it is to begin the same line again.
type needle struct{ question, answer, ending []int32 }

func (n needle) fact() []int32 { return slices.Concat(n.question, n.answer, n.ending) }

func drawNeedles(encoder Encoder, random *rand.Rand, count int) ([]needle, error) {
	words, needles := random.Perm(len(needleWords)), make([]needle, count)
	for i := range needles {
		question := fmt.Sprintf("\nThe password is %s", needleWords[words[2*i]])
		var err error
		if needles[i], err = encodeNeedle(encoder, question, " "+needleWords[words[2*i+1]], ".\n"); err != nil {
			return nil, err
		}
	}
	return needles, nil
}

// encodeNeedle encodes each part after those before it, since a tokenizer may mark the start of a text.
func encodeNeedle(encoder Encoder, question, answer, ending string) (needle, error) {
	asked, err1 := encoder.Encode(question, false)
	answered, err2 := encoder.Encode(question+answer, false)
	whole, err3 := encoder.Encode(question+answer+ending, false)
	if err := errors.Join(err1, err2, err3); err != nil {
		return needle{}, err
	}
	if len(asked) == 0 || len(answered) <= len(asked) || len(whole) < len(answered) {
		return needle{}, fmt.Errorf("the tokenizer does not divide %q from %q", question, answer)
	}
	return needle{whole[:len(asked)], whole[len(asked):len(answered)], whole[len(answered):]}, nil
}

// Retrieval counts the needles for which each token of the answer was the likeliest.
type Retrieval struct {
	Needles    int `json:"needles"`
	Found      int `json:"found"`
	ExactFound int `json:"exact_found"`
	// FoundByDepth has those of each quarter of the prompt, the oldest first.
	FoundByDepth [quarters]int `json:"found_by_depth"`
}

// haystack follows one cache's answers.
type haystack struct {
	Retrieval
	// wrong is set once a token of the present answer was missed.
	wrong bool
}

// guess takes the likeliest token for each position of a trial's questions, in order.
func (h *haystack) guess(trial *Trial, position int, token int32) {
	i := slices.IndexFunc(trial.answers, func(a answer) bool { return a.first <= position && position < a.end })
	if i < 0 {
		return
	}
	h.wrong = h.wrong || token != trial.Tokens[position]
	if a := trial.answers[i]; position == a.end-1 {
		if h.Needles++; !h.wrong {
			h.Found++
			h.FoundByDepth[a.quarter]++
		}
		h.wrong = false
	}
}

func (h *haystack) retrieval(exact *haystack) *Retrieval {
	if h.Needles == 0 {
		return nil
	}
	r := h.Retrieval
	r.ExactFound = exact.Found
	return &r
}
