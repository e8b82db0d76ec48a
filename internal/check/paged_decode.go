package check

import (
	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

func checkDecodeLists(c *testCase, k generated.ListDecode, b pagedBatch) {
	b.draw(c)
	count, slotMapping := len(b.lengths), []int{}
	var rows []pagedRow
	for s, length := range b.lengths {
		rows, slotMapping = append(rows, pagedRow{s, b.length(s) - 1}), append(slotMapping, b.slot(s, length-1)...)
	}
	l, segments, shares := b.newLists(c, count, count), c.list(count+b.workers, 8), c.list(b.workers, 2)
	args := generated.ListDecodeArgs{
		BlockTables: c.indices(b.blocks), TableStride: int32(b.stride()), Width: int32(b.width), Lengths: c.indices(b.lengths),
		Rings: c.indices(b.rings), SlotMapping: c.indices(append(slotMapping, 0)), SlotBytes: int32(b.slotBytes),
		Sequences: int32(count), Blocks: int32(len(b.blocks)), RingCount: int32(count),
		PageTokens: int32(b.PageTokens), SinkPages: int32(b.SinkPages), RecentPages: int32(b.RecentPages),
		Places: l.places.Ptr, RopePlaces: l.ropePlaces.Ptr, Tables: l.tables.Ptr, Jobs: l.jobs.Ptr, Slots: l.slots.Ptr,
		Segments: segments.Ptr, Shares: shares.Ptr, Workers: int32(b.workers), Window: int32(b.window),
	}
	c.do(func() error { return k.Launch(kernel.Grid{X: count}, args) })
	b.checkRows(c, l, rows, b.ringPage)

	reads, slots := b.followShares(c, c.records(shares), c.records(segments), c.records(l.tables)[0]), c.records(l.slots)
	for s, got := range reads {
		want := b.decodeReads(s)
		c.expect("what is read cold by row", s, got.cold, want.cold...)
		c.expect("what is read exact by row", s, got.exact, want.exact...)
		if c.require(len(got.segments) > 0 && len(got.segments) <= b.workers, "the segment count of row", s) {
			first := got.segments[0][1]
			c.expect("the slots of row", s, slots[s], first, first+len(got.segments))
			c.require(first >= 0 && slots[s][1] <= count+b.workers && (s == 0 || first >= slots[s-1][1]), "a slot of row", s)
			for i, segment := range got.segments {
				c.expect("the slots of a segment of row", s, []int{segment[1], segment[6], segment[7]}, first+i, first, len(got.segments))
			}
		}
	}
}

// rowReads has the tokens that a row reads, as page · page tokens + place, and its segments.
type rowReads struct {
	cold, exact []int
	segments    [][]int
}

func (b *pagedBatch) decodeReads(sequence int) (r rowReads) {
	last := b.length(sequence) - 1
	first, end := b.ColdRange(max(last, 0))
	for position := b.oldest(last); position <= last; position++ {
		if page, place := position/b.PageTokens, position%b.PageTokens; page >= first && page < end {
			r.cold = append(r.cold, b.block(sequence, page)*b.PageTokens+place)
		} else {
			r.exact = append(r.exact, b.ringPage(sequence, page)*b.PageTokens+place)
		}
	}
	return r
}

// followShares reads as decode's workers would, and requires that none has much more than its part.
func (b *pagedBatch) followShares(c *testCase, shares, segments [][]int, tables []int) []rowReads {
	reads, idle := make([]rowReads, len(b.lengths)), false
	var total, most int
	for worker, share := range shares {
		if !c.require(share[0] >= 0 && share[0] <= share[1] && share[1] <= len(segments) && (!idle || share[0] == share[1]), "share", worker) {
			return nil
		}
		idle = share[0] == share[1]
		own := 0
		for _, s := range segments[share[0]:share[1]] {
			inTables := min(s[2], s[4]) >= 0 && max(s[3], s[5]) <= len(tables)*b.PageTokens
			if !c.require(s[0] >= 0 && s[0] < len(reads) && inTables && s[3]%kernel.TileTokens == 0, "a segment of worker", worker) {
				return nil
			}
			r := &reads[s[0]]
			r.cold, r.exact, r.segments = b.appendTokens(r.cold, tables, s[2], s[3]), b.appendTokens(r.exact, tables, s[4], s[5]), append(r.segments, s)
			own += s[3] - s[2] + s[5] - s[4]
		}
		total, most = total+own, max(most, own)
	}
	// Beside its tokens, a row costs a few tiles.
	fair := (total+5*kernel.TileTokens*len(reads))*3/2/len(shares) + 3*kernel.TileTokens
	c.require(most <= fair, "the largest share, with a token count of", most)
	return reads
}

func (b *pagedBatch) appendTokens(tokens, tables []int, first, end int) []int {
	for token := first; token < end; token++ {
		tokens = append(tokens, tables[token/b.PageTokens]*b.PageTokens+token%b.PageTokens)
	}
	return tokens
}
