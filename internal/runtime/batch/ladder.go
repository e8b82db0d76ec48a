package batch

import (
	"fmt"
	"math"
)

// AutoRank is the rank of a Placeholder whose own is picked by the step's Ladder,
// from the entropy of the draw that it stands for.
const AutoRank = -1

// MaxRungs is the most ranks in a ladder.
const MaxRungs = 8

// Ladder maps an entropy to a rank. The host and the device pick alike.
type Ladder [MaxRungs]Rung

// Rung is the rank for entropies above a threshold, in nats. One of rank 0 is unused.
type Rung struct {
	Above float32
	Rank  int32
}

// Pick returns the highest rank among the first rung and those that the entropy is above.
func (l *Ladder) Pick(entropy float32) int32 {
	rank := l[0].Rank
	for _, rung := range l[1:] {
		if entropy > rung.Above {
			rank = max(rank, rung.Rank)
		}
	}
	return rank
}

// CheckRanks refuses ranks that a model with this top rank lacks. It allocates nothing.
func (c *Chunk) CheckRanks(top int, ladder *Ladder) error {
	if len(c.Ranks) != 0 && len(c.Ranks) != len(c.Tokens) {
		return fmt.Errorf("%d ranks do not suit %d tokens", len(c.Ranks), len(c.Tokens))
	}
	for i, rank := range c.Ranks {
		lowest, highest := rank, rank
		if rank == AutoRank && c.Tokens[i] < 0 {
			lowest, highest = ladder[0].Rank, ladder.Pick(math.MaxFloat32)
		}
		if lowest < 1 || int(highest) > top {
			return fmt.Errorf("rank %d is not from 1 to the model's top rank, %d", rank, top)
		}
	}
	return nil
}
