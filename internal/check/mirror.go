package check

import (
	"bytes"
	"fmt"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// A pool's number is one more than its tier.
const (
	exactPool = 0
	maxPools  = 1 + pages.MaxTiers
)

func poolName(pool int) string {
	if pool == exactPool {
		return "exact"
	}
	return fmt.Sprint("tier ", pool-1)
}

func (t *trial) pools() int { return 1 + t.tiers }

func (t *trial) layout(pool int) *pageLayout {
	if pool == exactPool {
		return t.exact
	}
	return t.cold
}

// poison is a byte that, repeated, is a NaN in every float format, and -1 as an integer.
const poison = 0xff

// page mirrors one KV head's page of one layer, as the device should have it.
type page struct {
	name    string
	address kernel.Ptr
	layout  *pageLayout
	data    []byte
	// readers is by side, and tokens by the kernel that reads them. Both are made on demand.
	readers [2]*sideReader
	tokens  [2][]*storedToken
}

func (p *page) put(part *partLayout, token int, v stretch) {
	tile, k := p.layout.locate(p.data, token)
	part.put(tile, k, v)
}

// token returns a token that has been written. None is written twice.
func (p *page) token(i, reader int) *storedToken {
	if p.tokens[reader] == nil {
		p.tokens[reader] = make([]*storedToken, p.layout.tokens)
	}
	if p.readers[keySide] == nil {
		p.readers = [2]*sideReader{p.layout.sides[keySide].reader(p.data), p.layout.sides[valueSide].reader(p.data)}
	}
	if p.tokens[reader][i] == nil {
		p.tokens[reader][i] = readToken(p.readers, i, reader)
	}
	return p.tokens[reader][i]
}

// page returns the mirror of a page, which starts out as poison.
func (t *trial) page(pool, layer int, index int32, kvHead int) *page {
	address := t.cache.PageAddress(pool-1, layer, index, kvHead)
	if t.mirror[address] == nil {
		t.mirror[address] = &page{
			name:    fmt.Sprintf("%s page %d of layer %d, KV head %d", poolName(pool), index, layer, kvHead),
			address: address, layout: t.layout(pool),
			data: bytes.Repeat([]byte{poison}, t.layout(pool).bytes),
		}
	}
	return t.mirror[address]
}

// eachHead calls visit for every layer and KV head, until it fails.
func (t *trial) eachHead(visit func(layer, kvHead int) error) error {
	for i := range t.layers * t.kvHeads {
		if err := visit(i/t.kvHeads, i%t.kvHeads); err != nil {
			return err
		}
	}
	return nil
}

// sequence is a page table for each pool, for all the tokens that it will have.
type sequence struct {
	length int
	tables [maxPools][]int32
}

// sparePages in each pool belong to no sequence, and must stay poison.
const sparePages = 2

// reserve makes the pools, poisons them, and deals their last pages out at random.
func (t *trial) reserve(poolBytes int64) error {
	needed := sparePages
	for i := range t.history {
		needed += t.pagesFor(t.finalLength(i))
	}
	poolBytes = min(poolBytes, 2*poolBytes/int64(t.pools()))
	var counts [maxPools]int
	for pool := range t.pools() {
		pageBytes := int64(t.layout(pool).bytes * t.layers * t.kvHeads)
		counts[pool] = max(needed, int((poolBytes+pageBytes-1)/pageBytes))
	}
	if err := t.cache.Reserve(pages.Counts{Exact: counts[exactPool], Cold: [pages.MaxTiers]int(counts[1:])}); err != nil {
		return err
	}
	t.sequences = make([]sequence, len(t.history))
	for pool := range t.pools() {
		for _, i := range t.rng.Perm(needed) {
			t.dealt[pool] = append(t.dealt[pool], int32(counts[pool]-1-i))
		}
		left := t.dealt[pool]
		for i := range t.sequences {
			n := t.pagesFor(t.finalLength(i))
			t.sequences[i].tables[pool], left = left[:n], left[n:]
		}
		if err := t.poisonPool(pool); err != nil {
			return err
		}
	}
	return nil
}

// poisonPool covers the pages that are dealt, which are the pool's last.
func (t *trial) poisonPool(pool int) error {
	return t.eachHead(func(layer, kvHead int) error {
		for _, index := range t.dealt[pool] {
			address := t.cache.PageAddress(pool-1, layer, index, kvHead)
			if address%kernel.Ptr(t.entry.Align) != 0 {
				return fmt.Errorf("the %s pages are not aligned to %d bytes", poolName(pool), t.entry.Align)
			}
			if err := t.dev.Fill(address, int64(t.layout(pool).bytes), poison); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *trial) pagesFor(tokens int) int {
	return intmath.CeilDiv(tokens, t.entry.PageTokens)
}

// holds reports whether a sequence of that length has the page of that number
// in a pool, or gets it with the tokens up to end.
func (t *trial) holds(pool, number, length, end int) bool {
	if pool == exactPool {
		first, last := t.geometry.ColdRange(length)
		return number < first || last <= number
	}
	return t.fills(pool, number, 0, end) && !t.fills(pool+1, number, 0, length)
}

// fills reports whether count tokens from position start bring a page into a cold pool.
func (t *trial) fills(pool, number, start, count int) bool {
	first, end := t.geometry.Filled(pool-1, start, count)
	return pool < t.pools() && first <= number && number < end
}

// writeHistory gives a sequence its first tokens. The forms of a page have
// unrelated contents, so reading the wrong one cannot pass.
func (t *trial) writeHistory(s *sequence, length int) error {
	s.length = length
	for pool := range t.pools() {
		for number, index := range s.tables[pool][:t.pagesFor(length)] {
			if !t.holds(pool, number, length, length) {
				continue
			}
			start := number * t.entry.PageTokens
			err := t.eachHead(func(layer, kvHead int) error {
				p := t.page(pool, layer, index, kvHead)
				t.drawPage(p, t.heads[layer][kvHead].Map, start, min(t.entry.PageTokens, length-start))
				if t.picks > 0 && pool == t.tiers {
					if err := t.drawSummary(layer, index, kvHead); err != nil {
						return err
					}
				}
				return t.dev.Write(p.address, p.data)
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkUntouched finds writes to slots and pages that no step should have changed.
func (t *trial) checkUntouched() error {
	writers := [2]string{t.entry.Append, t.entry.Encode}
	if t.keeps > 0 {
		writers = [2]string{t.entry.Sparse.Compact, t.entry.Sparse.Compact}
	}
	return t.eachHead(func(layer, kvHead int) error {
		for pool := range t.pools() {
			now := make([]byte, t.layout(pool).bytes)
			for _, index := range t.dealt[pool] {
				p := t.page(pool, layer, index, kvHead)
				if err := t.dev.Read(now, p.address); err != nil {
					return err
				}
				if !bytes.Equal(now, p.data) {
					t.book.fail(writers[min(pool, 1)], fmt.Sprintf("%s: a stray write changed %s", t.name, p.name))
				}
			}
		}
		return nil
	})
}
