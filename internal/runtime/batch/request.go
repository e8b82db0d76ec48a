package batch

import (
	"container/list"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/prefix"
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
// the request. The last token of a sequence is never fed back.
func (r *Request) Cached(context int) int {
	if r.MaxTokens == 0 || r.PromptOnly {
		return len(r.Prompt)
	}
	return r.Longest(context) - 1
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

// sequence is a request under way.
type sequence struct {
	Request
	id int
	// arrival numbers the requests in the order in which they were added.
	arrival int64
	// tenant is nil once the sequence has retired.
	tenant *tenant
	// tokens is the prompt and all that was drawn, the last perhaps as a placeholder.
	// table covers those that planned steps compute.
	tokens []int32
	// ranks has that of each token, and is nil for a model without trains. A placeholder's may be AutoRank.
	ranks []int32
	// slot is that of its adapter, while it runs.
	slot    int
	table   pages.Table
	trail   prefix.Trail
	history History
	// charged is the pages that count towards its tenant's quota.
	charged int
	// started is set at the first admission, and with it the cached tokens of the prompt.
	started bool
	cached  int
	// limit is the length at which the sequence ends.
	limit int
	// queued is its place among the waiting, or nil.
	queued *list.Element
	ended  bool
}

func (s *sequence) pending() int { return len(s.tokens) - s.table.Tokens() }

func (s *sequence) text() prefix.Text { return s.textOf(s.tokens, s.ranks) }

func (r *Request) textOf(tokens, ranks []int32) prefix.Text {
	text := prefix.Text{Tokens: tokens, Ranks: ranks}
	if r.Inputs != nil {
		text.Inputs = r.Inputs
	}
	return text
}

// expect adds the placeholder of a draw.
func (s *sequence) expect(draw int) {
	if s.tokens = append(s.tokens, Placeholder(draw)); s.ranks != nil {
		s.ranks = append(s.ranks, int32(s.Rank))
	}
}

// takesHits reports whether the sequence may skip the tokens that are cached.
func (s *sequence) takesHits() bool {
	return !s.PromptOnly && (!s.ScorePrompt || len(s.tokens) > len(s.Prompt))
}

// drawSeed is the seed of the draw for the next position.
func (s *sequence) drawSeed() uint32 {
	return mix(mix(mix(uint32(s.Seed>>32))+uint32(s.Seed)) + uint32(len(s.tokens)))
}

// accept puts a drawn token in its placeholder's stead, and says whether it ends the sequence.
func (s *sequence) accept(position int, drawn *Sampled, ladder *Ladder) Reason {
	if s.Rank == AutoRank {
		s.ranks[position] = ladder.Pick(drawn.Entropy)
	}
	token := drawn.Token
	s.tokens[position] = token
	s.history.count(token)
	switch {
	case slices.Contains(s.Stop, token):
		return Stopped
	case position+1 == s.limit:
		return Length
	}
	return ""
}
