package batch

import (
	"container/list"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/prefix"
)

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
	// dropped counts the tokens that the table has lost to prunings, and candidates has room for their From.
	dropped    int
	candidates []int32
	// pruned stays set after a preemption.
	pruned bool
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

func (s *sequence) pending() int { return len(s.tokens) - s.position() }

// text is what the prefix cache may know. Pages of a sparse answer depend on more than their tokens.
func (s *sequence) text() prefix.Text { return s.textOf(s.tokens[:s.public(len(s.tokens))], s.ranks) }

// public returns how many of so many tokens are in text.
func (s *sequence) public(tokens int) int {
	if s.Sparsity.On() {
		return len(s.Prompt)
	}
	return tokens
}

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
