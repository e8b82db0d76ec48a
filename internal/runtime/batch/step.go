// Package batch decides what each step of the model computes. It is a pure
// state machine: requests in, steps out.
package batch

import "github.com/kerf/kerf/internal/runtime/pages"

// Step is one forward pass. Its rows are the tokens of its chunks, in order.
type Step struct {
	// A back end does all Spills, then all Restores, then the Prunes in order, then the chunks,
	// of which there may be none. Within either list of copies, no page or slot occurs twice.
	Spills, Restores []PageCopy
	Prunes           []Prune
	Chunks           []Chunk
	// Ladder settles each AutoRank. It is the one for the draws of the step before.
	Ladder Ladder
}

// PageCopy pairs a page on the device with a slot in host memory.
type PageCopy = pages.Copy

// Chunk is a run of consecutive tokens of one sequence.
type Chunk struct {
	// ID is that of the request.
	ID int
	// Tokens may end in a Placeholder, if the step before was not yet committed.
	Tokens []int32
	// Ranks has the rank of the trains at each token, and may end in AutoRank. Nil is the top rank.
	Ranks []int32
	// Adapter is the slot of the sequence's adapter, or zero.
	Adapter int
	// Given, unless nil, has an entry for each token. Without it, Shift is added to each position in RoPE.
	Given []Given
	Shift int32
	// Start is the position of the first token, among those that the cache has kept. Dropped
	// counts the others, and is part of Shift.
	Start, Dropped int
	// Picks, unless zero, is how many of the Old pages the chunk's one token reads in the
	// heads that select. It is fewer than all, and Rule chooses them.
	Picks int
	Rule  pages.Rule
	// Exact, and Cold for each tier in use, map the sequence's page numbers to
	// pages of that pool, or to pages.None. Every page that the chunk reads,
	// writes, or encodes from or into is there. All reach to the page of the last token.
	Exact []int32
	Cold  [pages.MaxTiers][]int32
	// Sliding has the like tables of the layers with a window, if the geometry gives them pools.
	Sliding [pages.Forms][]int32
	// Sample asks for a token to be drawn after the last one.
	Sample bool
	Sampling
	// History is what the penalties count. It lacks only the token of a Placeholder.
	History History
	// Seed is that of this one draw; see Noise.
	Seed uint32
}

// Position returns that of the first token in its sequence.
func (c *Chunk) Position() int { return c.Start + c.Dropped }

// Table returns the chunk's pages in one pool.
func (c *Chunk) Table(pool int) []int32 { return *pages.Pick(pool, &c.Exact, &c.Cold, &c.Sliding) }

// Placeholder stands for the token that the step before draws, counting its draws from 0.
func Placeholder(draw int) int32 { return int32(-1 - draw) }

// Rows returns the number of tokens in the step.
func (s *Step) Rows() int {
	rows := 0
	for i := range s.Chunks {
		rows += len(s.Chunks[i].Tokens)
	}
	return rows
}

// Limits bounds every step, so that a back end can allocate once.
type Limits struct {
	// Rows is the most tokens in a step, and Sequences the most chunks.
	Rows, Sequences int
	// Context is the most tokens in a sequence.
	Context int
}
