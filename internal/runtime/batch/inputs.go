package batch

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/vec"
)

// maxPlace is the last place up to which float32 holds them all.
const maxPlace = 1 << 24

// Inputs is what is given for each token of a prompt. It never changes, so requests may share it.
type Inputs struct {
	given []Given
	// digests has that of each token's embedding and features, or nil if it has neither.
	digests [][]byte
	// shift takes the position of a later token to its place.
	shift int32
}

// NewInputs checks, copies and hashes, which for an image takes too long to do between steps.
// The tokens after these go on from the highest place plus one.
func NewInputs(given []Given) (*Inputs, error) {
	in := &Inputs{given: make([]Given, len(given)), digests: make([][]byte, len(given))}
	var highest int32
	for i, g := range given {
		if slices.Min(g.Place[:]) < 0 || slices.Max(g.Place[:]) > maxPlace {
			return nil, fmt.Errorf("the place of token %d is %v; each axis must be from 0 to %d", i, g.Place, maxPlace)
		}
		if !allFinite(g.Embedding) {
			return nil, fmt.Errorf("the embedding of token %d has a value that is not finite", i)
		}
		own := Given{Embedding: slices.Clone(g.Embedding), Place: g.Place}
		for layer, features := range g.Features {
			if !allFinite(features) {
				return nil, fmt.Errorf("the features of token %d for layer %d have a value that is not finite", i, layer)
			}
			own.Features = append(own.Features, slices.Clone(features))
		}
		in.given[i], in.digests[i], highest = own, own.digest(), max(highest, slices.Max(g.Place[:]))
	}
	in.shift = highest + 1 - int32(len(given))
	return in, nil
}

func allFinite(x []float32) bool {
	return !slices.ContainsFunc(x, func(v float32) bool { return v*0 != 0 })
}

func (g *Given) digest() []byte {
	if g.Embedding == nil && g.Features == nil {
		return nil
	}
	hash := sha256.New()
	for _, values := range append([][]float32{g.Embedding}, g.Features...) {
		hash.Write(fmt.Appendf(nil, "%d:", len(values)))
		hash.Write(vec.Bytes(values))
	}
	return hash.Sum(nil)
}

// Fits returns why the inputs do not suit a model of this width, which takes features after so
// many layers and whose RoPE may have three axes, or nil.
func (in *Inputs) Fits(hidden, deepstack int, axes bool) error {
	for i, g := range in.given {
		if !axes && g.Place != along(g.Place[0]) {
			return fmt.Errorf("the place of token %d is %v, and the model's RoPE has one axis, so all three must be equal", i, g.Place)
		}
	}
	return checkGivenSizes(in.given, len(in.given), hidden, deepstack)
}

func along(place int32) [3]int32 { return [3]int32{place, place, place} }

// At implements prefix.Inputs, also for the tokens after the prompt.
func (in *Inputs) At(position int) (place [3]int32, digest []byte) {
	if position < len(in.given) {
		return in.given[position].Place, in.digests[position]
	}
	return along(int32(position) + in.shift), nil
}

// cut returns a chunk's Given and Shift.
func (in *Inputs) cut(start, count int) (given []Given, shift int32) {
	if start < len(in.given) {
		end := min(start+count, len(in.given))
		given = in.given[start:end:end]
		// Only after preemption does a chunk run on into the answer.
		for position := end; position < start+count; position++ {
			given = append(given, Given{Place: along(int32(position) + in.shift)})
		}
	}
	return given, in.shift
}
