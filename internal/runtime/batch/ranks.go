package batch

import (
	"errors"
	"fmt"
	"slices"
)

// Ranks is how a model's trains are run. The zero value is for a model with none.
type Ranks struct {
	// Top is the highest rank, and Prompt that of the prompts of auto requests.
	Top, Prompt int
	// Default is for requests that give no rank. It may be AutoRank.
	Default int
	// Ladder is in force until SetLadder.
	Ladder Ladder
}

// ErrNoTrains refuses a rank for a model that has no use for one.
var ErrNoTrains = errors.New("the model has no tensor trains; `kerf factor` makes one that has")

// CheckRank refuses a request's rank that a model of that top rank cannot run.
func CheckRank(rank, top int) error {
	switch {
	case rank != 0 && top == 0:
		return fmt.Errorf("a rank is asked for, and %w", ErrNoTrains)
	case rank != AutoRank && (rank < 0 || rank > top):
		return fmt.Errorf("the rank is %d; it must be auto, or from 1 to %d", rank, top)
	}
	return nil
}

// SetLadder sets the ladder for the draws of the steps that are planned from now on. A draw's rank
// thus never depends on when its step is committed, or on which later step takes its token.
func (b *Batcher) SetLadder(ladder Ladder) { b.ladder = ladder }

// promptRanks is nil for a model without trains.
func (b *Batcher) promptRanks(r *Request) []int32 {
	rank := r.Rank
	switch rank {
	case 0:
		return nil
	case AutoRank:
		rank = b.options.Ranks.Prompt
	}
	return slices.Clip(slices.Repeat([]int32{int32(rank)}, len(r.Prompt)))
}

// OldestLoad describes the step that Commit takes next: whether all that it does is to decode,
// and the highest rank that a ladder gave any of its rows, or zero.
func (b *Batcher) OldestLoad() (decodes bool, highestAuto int32) {
	p := &b.plans[b.oldest]
	if p.draws != p.rows || len(p.step.Spills)+len(p.step.Restores)+len(p.step.Prunes) > 0 {
		return false, 0
	}
	for i, s := range p.sequences {
		if c := &p.step.Chunks[i]; s.Rank == AutoRank && c.Position() >= len(s.Prompt) {
			highestAuto = max(highestAuto, c.Ranks[0])
		}
	}
	return true, highestAuto
}
