package plan

import (
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

// Lookup is the table that expands a coding with fixed levels. One index is as
// many adjacent codes as fit in a byte, so scalar codes cost no more lookups than
// vector ones.
type Lookup struct {
	IndexBits int
	// Entries holds, for each index, one or two words of two channels.
	Entries [][]uint32
}

// LevelCode is the 16-bit type that a coding's levels expand to. Queries are f16,
// so key levels are too. Weights are multiplied by the value scales, and only
// bf16 has the range for that.
func LevelCode(c *kernel.Coding, keys bool) kernel.Code {
	switch {
	case c.Float():
		return c.Code
	case keys:
		return kernel.F16
	}
	return kernel.BF16
}

// LookupOf returns the coding's table, or nil if arithmetic expands it.
func LookupOf(c *kernel.Coding, keys bool) *Lookup {
	levels, codeBits := c.Entries, c.IndexBits()
	switch {
	case c.Code == kernel.Affine && codeBits <= 4:
		for code := range 1 << codeBits {
			levels = append(levels, float32(code-1<<(codeBits-1)))
		}
	case c.Code != kernel.Codebook:
		return nil
	}
	channels := 2
	if c.Bits*QuadChannels <= 8 {
		channels = QuadChannels
	}
	narrow := half.F16
	if LevelCode(c, keys) == kernel.BF16 {
		narrow = half.BF16
	}
	l := &Lookup{IndexBits: channels / c.Dims * codeBits}
	for index := range 1 << l.IndexBits {
		words := make([]uint32, channels/2)
		for i := range channels {
			entry := index >> (i / c.Dims * codeBits) & (1<<codeBits - 1)
			words[i/2] |= uint32(narrow(levels[entry*c.Dims+i%c.Dims])) << (i % 2 * 16)
		}
		l.Entries = append(l.Entries, words)
	}
	return l
}
