package plan

import (
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

// Lookup is the table that expands a codebook side. One index is as many
// adjacent codes as fit in a byte, so scalar codebooks cost no more lookups
// than vector ones.
type Lookup struct {
	// Code is the 16-bit type of the entries.
	Code      kernel.Code
	IndexBits int
	// Entries holds, for each index, one or two words of two channels.
	Entries [][]uint32
}

func planLookup(f *kernel.Format, code kernel.Code) *Lookup {
	if !f.Compressed() {
		return nil
	}
	channels := 2
	if f.Bits*QuadChannels <= 8 {
		channels = QuadChannels
	}
	narrow := half.F16
	if code == kernel.BF16 {
		narrow = half.BF16
	}
	codeBits := f.IndexBits()
	l := &Lookup{Code: code, IndexBits: channels / f.Dims * codeBits}
	for index := range 1 << l.IndexBits {
		words := make([]uint32, channels/2)
		for c := range channels {
			entry := index >> (c / f.Dims * codeBits) & (1<<codeBits - 1)
			words[c/2] |= uint32(narrow(f.Entries[entry*f.Dims+c%f.Dims])) << (c % 2 * 16)
		}
		l.Entries = append(l.Entries, words)
	}
	return l
}
