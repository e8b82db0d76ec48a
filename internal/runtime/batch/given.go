package batch

import "fmt"

// Given is what a caller supplies for a token of a prompt, such as a patch of an image.
type Given struct {
	// Embedding, unless nil, starts the residual stream in place of the token's.
	Embedding []float32
	// Features[l] is added to the residual stream after layer l.
	Features [][]float32
	// Place stands for the token's position in RoPE, along each of model.Attention's RopeAxes.
	Place [3]int32
}

// CheckGiven returns why a chunk's given inputs do not suit a model of this width, which
// takes features after so many layers, or nil.
func (c *Chunk) CheckGiven(hidden, deepstack int) error {
	return checkGivenSizes(c.Given, len(c.Tokens), hidden, deepstack)
}

func checkGivenSizes(given []Given, tokens, hidden, deepstack int) error {
	if given != nil && len(given) != tokens {
		return fmt.Errorf("there are given inputs for %d tokens, not for all %d", len(given), tokens)
	}
	for i := range given {
		g := &given[i]
		if g.Embedding != nil && len(g.Embedding) != hidden {
			return fmt.Errorf("the embedding of token %d has %d channels, and the model's have %d", i, len(g.Embedding), hidden)
		}
		if len(g.Features) > deepstack {
			return fmt.Errorf("token %d has features for %d layers, and the model takes them after %d", i, len(g.Features), deepstack)
		}
		for layer, features := range g.Features {
			if len(features) != hidden {
				return fmt.Errorf("the features of token %d for layer %d have %d channels, and the model's have %d", i, layer, len(features), hidden)
			}
		}
	}
	return nil
}

// GivenAt returns what the caller supplies for the chunk's i-th token, or else just its place.
func (c *Chunk) GivenAt(i int) Given {
	if len(c.Given) > 0 {
		return c.Given[i]
	}
	place := int32(c.Start+i) + c.Shift
	return Given{Place: [3]int32{place, place, place}}
}
