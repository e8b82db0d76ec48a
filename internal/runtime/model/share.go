package model

import "slices"

// TokenShare is the run of the vocabulary that a shard's embeddings and output projection have rows for.
// It is zero for a whole model.
type TokenShare struct {
	// Size is a multiple of 4, and the same for all ranks. The last one's run may end early, with the vocabulary.
	Rank, Size int
}

// HeldTokens returns the tokens that the weights have rows for.
func (s *Shape) HeldTokens() (first, count int) {
	if s.Share.Size == 0 {
		return 0, s.Vocab
	}
	first = s.Share.Rank * s.Share.Size
	return first, min(s.Share.Size, s.Vocab-first)
}

// Holds reports whether an expert's matrices are here. A shard of whole experts has zero matrices for the other shards'.
func (e *Experts) Holds(expert int) bool { return e.Gate[expert].Rows > 0 }

// Held returns the run of experts that Holds.
func (e *Experts) Held() (first, count int) {
	first = slices.IndexFunc(e.Gate, func(m Matrix) bool { return m.Rows > 0 })
	for first >= 0 && first+count < len(e.Gate) && e.Holds(first+count) {
		count++
	}
	return max(first, 0), count
}
