package main

import (
	"errors"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// samplingFlags are nil where the model's default applies.
type samplingFlags struct {
	Temperature       *float32 `placeholder:"T" help:"0 is greedy (default: the generation config's, else 0)."`
	TopK              *int     `placeholder:"K" help:"Draw from the K likeliest tokens (default: the generation config's, else 0, which keeps all)."`
	TopP              *float32 `placeholder:"P" help:"Draw from the fewest tokens that have this much probability (default: the generation config's, else 1)."`
	MinP              *float32 `placeholder:"P" help:"Drop tokens less likely than P times the likeliest (default: the generation config's, else 0)."`
	RepetitionPenalty *float32 `placeholder:"R" help:"Above 1, discourages tokens of the prompt and the answer (default: the generation config's, else 1)."`
	PresencePenalty   float32  `placeholder:"X" help:"Taken from the logit of each token in the answer; -2 to 2."`
	FrequencyPenalty  float32  `placeholder:"X" help:"The same, for each time that the token is there; -2 to 2."`
	TopLogprobs       int      `placeholder:"N" help:"With --json, list the N likeliest tokens at each place; up to 20."`
}

func (f *samplingFlags) checkSampling() error {
	// In a request these zeros mean no setting, which is not what someone who types them expects.
	switch {
	case f.TopP != nil && *f.TopP == 0:
		return errors.New("top-p is 0; it must be above 0 and at most 1")
	case f.RepetitionPenalty != nil && *f.RepetitionPenalty == 0:
		return errors.New("the repetition penalty is 0; it must be above 0, and 1 is none")
	}
	s := f.sampling(batch.Sampling{})
	return s.Check()
}

func (f *samplingFlags) sampling(defaults batch.Sampling) batch.Sampling {
	return batch.Sampling{
		Temperature: valueOr(f.Temperature, defaults.Temperature),
		TopK:        valueOr(f.TopK, defaults.TopK),
		TopP:        valueOr(f.TopP, defaults.TopP),
		MinP:        valueOr(f.MinP, defaults.MinP),
		Repetition:  valueOr(f.RepetitionPenalty, defaults.Repetition),
		Presence:    f.PresencePenalty,
		Frequency:   f.FrequencyPenalty,
		TopLogProbs: f.TopLogprobs,
	}
}

// asksForFilter reports whether a flag sets a filter, which a greedy draw has no use for.
func (f *samplingFlags) asksForFilter() bool { return f.TopK != nil || f.TopP != nil || f.MinP != nil }
