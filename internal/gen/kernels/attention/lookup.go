package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The lookup tables share one array with a row for each index: the key entry
// repeated across all 32 banks, then the value entry likewise. Each lane reads
// its own copy, so no lookup conflicts, and with 256-byte rows one prmt turns a
// byte of codes into an address.
const (
	lookupRowShift  = 8
	lookupRowBytes  = 1 << lookupRowShift
	lookupSideBytes = lookupRowBytes / 2
)

// sharedLookup is a side's table in shared memory.
type sharedLookup struct {
	*plan.Lookup
	offset int
	// column is the offset of the lane's copy within the side's half of a row.
	column tile.Val
}

// stageLookups fills the tables of the cold pool's sides, if it has any.
func stageLookups(b *tile.Builder, a *plan.Attention, cold *pool, threads int) {
	if cold.layout == nil {
		return
	}
	lookups := []*plan.Lookup{a.KeyLookup, a.ValueLookup}
	rows := 0
	for _, l := range lookups {
		if l != nil {
			rows = max(rows, len(l.Entries))
		}
	}
	offset := b.Shared(rows * lookupRowBytes)
	words := make([]uint32, rows*4) // [row][side][2]
	for i, s := range []*side{&cold.keys, &cold.values} {
		l := lookups[i]
		if l == nil {
			continue
		}
		for row, entry := range l.Entries {
			words[row*4+i*2], words[row*4+i*2+1] = entry[0], entry[len(entry)-1]
		}
		column := b.Lane().Mul(4 * len(l.Entries[0])).Rem(lookupSideBytes).Named("column")
		s.lookup = &sharedLookup{Lookup: l, offset: offset + i*lookupSideBytes, column: column}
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
	b.Barrier()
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
