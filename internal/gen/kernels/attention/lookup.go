package attention

import (
	"reflect"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Two lookup tables share an array with a row for each index: one's entry repeated
// across all 32 banks, then the other's likewise. Each lane reads its own copy, so
// no lookup conflicts, and with 256-byte rows one prmt turns a byte of codes into
// an address.
const (
	lookupRowShift  = 8
	lookupRowBytes  = plan.LookupRowBytes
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
		l := plan.LookupOf(p.Coding, p.half == tile.F16)
		if l == nil {
			continue
		}
		i := slices.IndexFunc(lookups, func(other *sharedLookup) bool { return reflect.DeepEqual(other.Lookup, l) })
		if i < 0 {
			column := b.Lane().Mul(4 * len(l.Entries[0])).Rem(lookupSideBytes).Named("column")
			i, lookups = len(lookups), append(lookups, &sharedLookup{Lookup: l, column: column})
		}
		p.lookup = lookups[i]
	}
	for pair := range slices.Chunk(lookups, 2) {
		stagePair(b, pair, threads)
	}
	if len(lookups) > 0 {
		b.Barrier()
	}
}

// stagePair takes one table or two.
func stagePair(b *tile.Builder, pair []*sharedLookup, threads int) {
	first, last := pair[0].Entries, pair[len(pair)-1].Entries
	rows, width := max(len(first), len(last)), max(len(first[0]), len(last[0]))
	offset := b.Shared(rows * lookupRowBytes)
	words := make([]uint32, rows*len(pair)*width) // [row][table][width]
	for i, l := range pair {
		l.offset = offset + i*lookupSideBytes
		for row, entry := range l.Entries {
			for w := range width {
				words[(row*len(pair)+i)*width+w] = entry[w%len(entry)]
			}
		}
	}

	b.Note("Copy each codebook entry into every bank of shared memory.")
	const sideChunks = lookupSideBytes / 16
	rowChunks := len(pair) * sideChunks
	chunks, source := rows*rowChunks, b.Table("codebooks", words)
	var entries [][]tile.Val
	for first := 0; first < chunks; first += threads {
		chunk := b.Thread().Add(first)
		if first+threads > chunks {
			chunk = chunk.Min(chunks - 1)
		}
		entries = append(entries, source.At(chunk.Div(sideChunks), 4*width).Load(0, width))
	}
	own := b.Thread().Div(rowChunks).Mul(lookupRowBytes).Add(b.Thread().Rem(rowChunks).Mul(16))
	for i, e := range entries {
		store := func() { own.Store(offset+i*threads/rowChunks*lookupRowBytes, slices.Repeat(e, 4/width)...) }
		if left := chunks - i*threads; left < threads {
			b.If(b.Thread().Lt(left), store)
		} else {
			store()
		}
	}
}

// stageExpansion is stageLookups for a kernel that expands whole tiles to f16. Values
// then take f16 levels, which lets them share the keys' table.
func stageExpansion(b *tile.Builder, cold *pool, threads int) {
	if p := cold.values.whole(); !p.Float() && p.Code != kernel.Table {
		p.half = tile.F16
	}
	stageLookups(b, cold, threads)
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
