package batch

import (
	"cmp"
	"fmt"
	"math"
)

const (
	// MaxTopLogProbs is the most alternatives that a draw reports.
	MaxTopLogProbs = 20
	// MaxBiases is the most tokens that can have a bias.
	MaxBiases = 1024
)

// Sampling says how tokens are drawn. Its zero value is greedy. The bias applies
// first, then the penalties, the temperature, MinP, TopK and TopP. A filter keeps
// all tokens that tie with one that it keeps.
type Sampling struct {
	// Bias is added to the logits of some tokens.
	Bias map[int32]float32
	// Repetition divides the positive logits of tokens in the prompt or the
	// answer, and multiplies their negative ones. Zero is the same as one.
	Repetition float32
	// Presence is taken from the logit of each token in the answer, and
	// Frequency once for each time that it is there.
	Presence, Frequency float32
	// Temperature is zero for the likeliest token, the lowest id among equals.
	Temperature float32
	// MinP drops the tokens that are less likely than this times the likeliest.
	MinP float32
	// TopK keeps so many of the likeliest tokens. Zero keeps all.
	TopK int
	// TopP keeps the fewest likeliest tokens that have this share of the
	// probability that is left. Zero is the same as one.
	TopP float32
	// TopLogProbs is the number of likeliest tokens to report.
	TopLogProbs int
}

// The limits of the settings.
const (
	MaxBias       = 100
	MaxPenalty    = 2
	MaxRepetition = 100
)

// Check refuses settings that are out of range.
func (s *Sampling) Check() error {
	within := func(x, low, high float32) bool { return x >= low && x <= high }
	switch {
	case !within(s.Temperature, 0, math.MaxFloat32):
		return fmt.Errorf("the temperature is %v; it must be a finite number, zero or more", s.Temperature)
	case s.TopK < 0:
		return fmt.Errorf("top-k is %d; it must be at least 1, or 0 to keep every token", s.TopK)
	case !within(s.TopP, 0, 1):
		return fmt.Errorf("top-p is %v; it must be above 0 and at most 1", s.TopP)
	case !within(s.MinP, 0, 1):
		return fmt.Errorf("min-p is %v; it must be from 0 to 1", s.MinP)
	case s.Repetition != 0 && !within(s.Repetition, 1.0/MaxRepetition, MaxRepetition):
		return fmt.Errorf("the repetition penalty is %v; it must be from %v to %d, and 1 is none", s.Repetition, 1.0/MaxRepetition, MaxRepetition)
	case !within(s.Presence, -MaxPenalty, MaxPenalty):
		return fmt.Errorf("the presence penalty is %v; it must be from -%[2]d to %[2]d", s.Presence, MaxPenalty)
	case !within(s.Frequency, -MaxPenalty, MaxPenalty):
		return fmt.Errorf("the frequency penalty is %v; it must be from -%[2]d to %[2]d", s.Frequency, MaxPenalty)
	case s.TopLogProbs < 0 || s.TopLogProbs > MaxTopLogProbs:
		return fmt.Errorf("%d top log-probabilities are asked for; the number must be from 0 to %d", s.TopLogProbs, MaxTopLogProbs)
	case len(s.Bias) > MaxBiases:
		return fmt.Errorf("%d tokens have a bias; the most is %d", len(s.Bias), MaxBiases)
	}
	for token, bias := range s.Bias {
		if !within(bias, -MaxBias, MaxBias) {
			return fmt.Errorf("the bias of token %d is %v; it must be from -%[3]d to %[3]d", token, bias, MaxBias)
		}
	}
	return nil
}

// CheckFor is Check for a model with so many tokens.
func (s *Sampling) CheckFor(vocab int) error {
	for token := range s.Bias {
		if token < 0 || int(token) >= vocab {
			return fmt.Errorf("token %d has a bias, and the model's ids are 0 to %d", token, vocab-1)
		}
	}
	return s.Check()
}

// Penalises reports whether a draw depends on the tokens before it.
func (s *Sampling) Penalises() bool {
	return s.RepetitionFactor() != 1 || s.Presence != 0 || s.Frequency != 0
}

// Edits reports whether there is a bias or a penalty.
func (s *Sampling) Edits() bool { return len(s.Bias) > 0 || s.Penalises() }

// RepetitionFactor is the repetition penalty, or one.
func (s *Sampling) RepetitionFactor() float32 { return cmp.Or(s.Repetition, 1) }

// Filters reports whether a filter could change a draw.
func (s *Sampling) Filters(vocab int) bool {
	return s.Temperature > 0 && (s.MinP > 0 || s.KeptCount(vocab) > 0 || s.KeptShare() < 1)
}

// KeptGap is the least that min-p lets a logit minus the highest one be.
func (s *Sampling) KeptGap() float32 {
	if s.MinP == 0 {
		return float32(math.Inf(-1))
	}
	return s.Temperature * float32(math.Log(float64(s.MinP)))
}

// KeptCount is top-k, or zero if that keeps every token.
func (s *Sampling) KeptCount(vocab int) int {
	if s.TopK >= vocab {
		return 0
	}
	return s.TopK
}

// KeptShare is top-p, or one.
func (s *Sampling) KeptShare() float32 { return cmp.Or(s.TopP, 1) }

// Sampled is a drawn token. Its log-probabilities are the model's own, before
// the bias, penalties, temperature and filters.
type Sampled struct {
	Token   int32
	LogProb float32
	// Entropy is that of the model's own distribution, in nats. A model without trains may leave it zero.
	Entropy float32
	Top     TopTokens
}

// Finite is false for a draw from logits that were NaN or infinite.
func (s *Sampled) Finite() bool { return math.Abs(float64(s.LogProb)) <= math.MaxFloat32 }

// TopTokens is the likeliest tokens in order, the lower id first among equals.
type TopTokens struct {
	Count  int
	Tokens [MaxTopLogProbs]Likely
}

// List returns the tokens that are there.
func (t *TopTokens) List() []Likely { return t.Tokens[:t.Count] }

// Likely is a token and its log-probability.
type Likely struct {
	Token   int32   `json:"token"`
	LogProb float32 `json:"logprob"`
}
