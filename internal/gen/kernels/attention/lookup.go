package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Two lookup tables share an array with a row for each index: one's entry repeated
// across all 32 banks, then the other's likewise. Each lane reads its own copy, so
// no lookup conflicts, and with 256-byte rows one prmt turns a byte of codes into
// an address.
const (
	lookupRowShift  = 8
	lookupRowBytes  = 1 << lookupRowShift
	lookupSideBytes = lookupRowBytes / 2
)

// sharedLookup is a part's table in shared memory.
type sharedLookup struct {
	*plan.Lookup
	offset int
	// column is the offset of the lane's copy within the table's half of a row.
	column tile.Val
}

// stageLookups puts the tables of the cold pool's parts, if they have any, in shared memory.
func stageLookups(b *tile.Builder, cold *pool, threads int) {
	var lookups []*sharedLookup
	for _, p := range slices.Concat(cold.keys.parts, cold.values.parts) {
		if l := plan.LookupOf(p.Coding, p.keys); l != nil {
			p.lookup = &sharedLookup{Lookup: l, column: b.Lane().Mul(4 * len(l.Entries[0])).Rem(lookupSideBytes).Named("column")}
			lookups = append(lookups, p.lookup)
		}
	}
	for pair := range slices.Chunk(lookups, 2) {
		stagePair(b, pair, threads)
	}
	if len(lookups) > 0 {
		b.Barrier()
	}
}

func stagePair(b *tile.Builder, pair []*sharedLookup, threads int) {
	rows := max(len(pair[0].Entries), len(pair[len(pair)-1].Entries))
	offset := b.Shared(rows * lookupRowBytes)
	words := make([]uint32, rows*4) // [row][table][2]
	for i, l := range pair {
		l.offset = offset + i*lookupSideBytes
		for row, entry := range l.Entries {
			words[row*4+i*2], words[row*4+i*2+1] = entry[0], entry[len(entry)-1]
		}
	}

	b.Note("Copy each codebook entry into every bank of shared memory.")
	const sideChunks = lookupSideBytes / 16
	chunks := rows * lookupRowBytes / 16
	source := b.Table("codebooks", words)
	var entries [][]tile.Val
	for first := 0; first < chunks; first += threads {
		chunk := b.Thread().Add(first)
		if first+threads > chunks {
			chunk = chunk.Min(chunks - 1)
		}
		entries = append(entries, source.At(chunk.Div(sideChunks), 8).Load(0, 2))
	}
	for i, e := range entries {
		store := func() { b.Thread().Mul(16).Store(offset+i*threads*16, e[0], e[1], e[0], e[1]) }
		if left := chunks - i*threads; left < threads {
			b.If(b.Thread().Lt(left), store)
		} else {
			store()
		}
	}
}

// read returns the entry whose index starts at that bit of the packed words.
func (l *sharedLookup) read(packed []tile.Val, bit int) []tile.Val {
	return l.address(packed, bit).Load(l.offset, len(l.Entries[0]))
}

func (l *sharedLookup) address(packed []tile.Val, bit int) tile.Val {
	word, shift := packed[bit/32], bit%32
	switch {
	case l.IndexBits == 8:
		// From the top: two of the column's zero bytes, the index, the column.
		return word.Prmt(l.column, 0x5504|shift/8<<4)
	case shift+l.IndexBits > 32:
		word = word.FunnelShr(packed[bit/32+1], shift-lookupRowShift)
	case shift >= lookupRowShift:
		word = word.Shr(shift - lookupRowShift)
	default:
		word = word.Shl(lookupRowShift - shift)
	}
	return word.And((1<<l.IndexBits - 1) << lookupRowShift).Or(l.column)
}
