package batch

import (
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Request asks for a prompt to be continued.
type Request struct {
	Prompt []int32
	// Inputs, unless nil, has what is given for each token of the prompt.
	Inputs *Inputs
	// MaxTokens is the most tokens to generate. Zero is as many as the context
	// and the cache allow.
	MaxTokens int
	// Stop holds the tokens that end the sequence.
	Stop []int32
	Sampling
	Seed uint64
	// PromptOnly computes the prompt, which may fill the context, and yields no event.
	PromptOnly bool
	// ScorePrompt has every position of the prompt computed, so it takes no prefix hit.
	// Nor does PromptOnly.
	ScorePrompt bool
	// Requests share pages only if their Tenant and Salt are equal. Tenants take turns.
	Tenant, Salt string
	// Pin is how many leading tokens of the prompt to keep cached, as far as there is room for pins.
	Pin int
	// Rank is that of the model's trains: zero for the default, AutoRank, or a fixed one.
	Rank int
	// Adapter is nil for the default, which is usually the model alone.
	Adapter Adapter
	// Sparsity, unless nil, stands in for the batcher's, so that budgets and rules can be compared on one
	// prompt. It must use the same method or none, and spare the same sink; selection, the same recent pages too.
	Sparsity *pages.Sparsity
}

// The reasons for which a request is refused.
var (
	ErrEmpty    = errors.New("the prompt is empty")
	ErrTooLong  = errors.New("the prompt is too long")
	ErrTooLarge = errors.New("the KV cache is too small")
	ErrQuota    = errors.New("the tenant's quota is too small")
)

// minTemperature keeps logit/temperature finite. Colder draws are greedy.
const minTemperature = 1e-6

// Check reports why a request cannot run in a context, whatever the memory.
func (r *Request) Check(context int) error {
	switch {
	case len(r.Prompt) == 0:
		return ErrEmpty
	case r.PromptOnly && len(r.Prompt) > context:
		return fmt.Errorf("%w: it has %d tokens, and the context is %d", ErrTooLong, len(r.Prompt), context)
	case !r.PromptOnly && len(r.Prompt) >= context:
		return fmt.Errorf("%w: it has %d tokens, and a context of %d allows %d and one to generate",
			ErrTooLong, len(r.Prompt), context, context-1)
	case r.Inputs != nil && len(r.Inputs.given) != len(r.Prompt):
		return fmt.Errorf("there are given inputs for %d tokens, and the prompt has %d", len(r.Inputs.given), len(r.Prompt))
	case r.MaxTokens < 0:
		return fmt.Errorf("the token limit is %d; it must not be negative", r.MaxTokens)
	case r.Pin < 0:
		return fmt.Errorf("the number of tokens to pin is %d; it must not be negative", r.Pin)
	}
	return r.Sampling.Check()
}

// Longest returns the length at which the sequence ends, if nothing stops it.
func (r *Request) Longest(context int) int {
	if r.PromptOnly {
		return len(r.Prompt)
	}
	if r.MaxTokens == 0 {
		return context
	}
	return len(r.Prompt) + min(r.MaxTokens, context-len(r.Prompt))
}

// Cached returns the number of tokens that the cache must be able to hold for
// the request, under a plan's sparsity.
func (r *Request) Cached(context int, plan *pages.Sparsity) int {
	if r.MaxTokens == 0 {
		return len(r.Prompt)
	}
	return r.Peak(context, plan)
}

// Reason says why a sequence ended. It is empty while the sequence goes on.
type Reason string

// The reasons.
const (
	Stopped Reason = "stop"
	Length  Reason = "length"
)

// Event is a generated token. A stop token is reported like any other.
type Event struct {
	// ID is the one that the request was added with.
	ID int
	Sampled
	Finish Reason
	// CachedTokens is how much of the prompt came from the prefix cache when the request first started.
	CachedTokens int
	// Rank is that of the row which drew the token, or zero for a model without trains.
	Rank int
}
