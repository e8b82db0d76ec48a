package engine

import "github.com/kerf/kerf/internal/runtime/pages"

// Usage is what one sequence asked of the cache.
type Usage struct {
	// Attended counts the tokens that all positions saw, in all layers and KV heads, by
	// the form in which they were read.
	Attended pages.Counts
	// Compressed is the share of those tokens' keys and values that was compressed. A
	// tier may hold some heads as floats, and those do not count.
	Compressed float64
	// Bits is per value in the cold pages held at the end, scales and padding included.
	// With none held it is the last tier's, and for the exact cache its own.
	Bits float64
	// ResidentBits is all pages held at the end, over the values of the sequence.
	ResidentBits float64
}

// Usage returns what Score does for that many tokens, at least one.
func (m *Model) Usage(tokens int) Usage {
	f := m.footprint()
	usage := f.usage(f.geometry.Held(tokens), tokens)
	usage.Attended, usage.Compressed = f.attended(tokens)
	return usage
}

// usage has the bits of the pages that a sequence of that many tokens holds.
func (f *footprint) usage(held pages.Counts, tokens int) Usage {
	usage := Usage{
		Bits:         f.bitsPerValue(f.bytesPerToken(f.coldest())),
		ResidentBits: f.bitsPerValue(float64(f.bytes(held)) / float64(tokens)),
	}
	var coldBytes, coldValues int64
	for _, s := range f.shares {
		if count := inPool(held, s.pool); s.tier != pages.ExactPool {
			coldBytes, coldValues = coldBytes+count*s.bytes, coldValues+count*s.values*int64(f.geometry.PageTokens)
		}
	}
	if coldValues > 0 {
		usage.Bits = 8 * float64(coldBytes) / float64(coldValues)
	}
	return usage
}

func (f *footprint) attended(tokens int) (byPool pages.Counts, compressed float64) {
	var sides, compressedSides int64
	for _, s := range f.shares {
		var seen int64
		for position := range tokens {
			seen += s.heads * inPool(f.geometry.Attended(position, s.window), s.tier)
		}
		if s.tier == pages.ExactPool {
			byPool.Exact += int(seen)
		} else {
			byPool.Cold[s.tier] += int(seen)
		}
		sides += 2 * seen
		compressedSides += int64(s.compressedSides) * seen
	}
	return byPool, float64(compressedSides) / float64(sides)
}
