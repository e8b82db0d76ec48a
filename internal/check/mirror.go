package check

import (
	"bytes"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// The two pools.
const (
	exactPool = iota
	coldPool
)

var poolNames = [2]string{"exact", "cold"}

// poison is a byte that, repeated, is a NaN in every float format.
const poison = 0xff

// page mirrors one KV head's page of one layer, as the device should have it.
type page struct {
	name    string
	address kernel.Ptr
	layout  *pageLayout
	data    []byte
	tokens  []*storedToken // expanded on demand
}

type storedToken struct {
	vectors   [2][]float32
	lengths   [2]float64
	valueCode kernel.Code
}

func (p *page) put(side, token int, v packed) {
	p.layout.sides[side].put(p.data, token, v)
	p.tokens[token] = nil
}

func (p *page) token(i int) *storedToken {
	if p.tokens[i] == nil {
		token := &storedToken{valueCode: p.layout.sides[valueSide].Code}
		for side, s := range p.layout.sides {
			token.vectors[side] = s.expand(s.get(p.data, i))
			token.lengths[side] = magnitude(token.vectors[side])
		}
		p.tokens[i] = token
	}
	return p.tokens[i]
}

// page returns the mirror of a page, which starts out as poison.
func (t *trial) page(pool, layer int, index int32, kvHead int) *page {
	address := t.cache.PageAddress(pool == coldPool, layer, index, kvHead)
	if t.mirror[address] == nil {
		t.mirror[address] = &page{
			name:    fmt.Sprintf("%s page %d of layer %d, KV head %d", poolNames[pool], index, layer, kvHead),
			address: address, layout: t.layouts[pool],
			data:   bytes.Repeat([]byte{poison}, t.layouts[pool].bytes),
			tokens: make([]*storedToken, t.entry.PageTokens),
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
	tables [2][]int32
}

// sparePages in each pool belong to no sequence, and must stay poison.
const sparePages = 2

// reserve makes the pools, poisons them, and deals their last pages out at random.
func (t *trial) reserve(poolBytes int64) error {
	needed := sparePages
	for i := range t.history {
		needed += t.pagesFor(t.finalLength(i))
	}
	var counts [2]int
	for pool, layout := range t.layouts {
		pageBytes := int64(layout.bytes * t.layers * t.kvHeads)
		counts[pool] = max(needed, int((poolBytes+pageBytes-1)/pageBytes))
	}
	if err := t.cache.Reserve(t.geometry, pages.Counts{Exact: counts[exactPool], Cold: counts[coldPool]}); err != nil {
		return err
	}
	t.sequences = make([]sequence, len(t.history))
	for pool := range t.layouts {
		for _, i := range t.rng.Perm(needed) {
			t.dealt[pool] = append(t.dealt[pool], int32(counts[pool]-1-i))
		}
		left := t.dealt[pool]
		for i := range t.sequences {
			n := t.pagesFor(t.finalLength(i))
			t.sequences[i].tables[pool], left = left[:n], left[n:]
		}
		if err := t.poisonPool(pool, counts[pool]); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) poisonPool(pool, count int) error {
	for layer := range t.layers {
		first := t.cache.PageAddress(pool == coldPool, layer, 0, 0)
		last := t.cache.PageAddress(pool == coldPool, layer, int32(count-1), t.kvHeads-1)
		if (first|last)%kernel.Ptr(t.entry.Align) != 0 {
			return fmt.Errorf("the %s pages are not aligned to %d bytes", poolNames[pool], t.entry.Align)
		}
		if err := t.dev.Fill(first, int64(last-first)+int64(t.layouts[pool].bytes), poison); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) pagesFor(tokens int) int {
	return (tokens + t.entry.PageTokens - 1) / t.entry.PageTokens
}

// holds reports whether a sequence of that length has the page of that number
// in a pool, or gets it with the tokens up to end.
func (t *trial) holds(pool, number, length, end int) bool {
	if pool == coldPool {
		first, last := t.geometry.Filled(0, end)
		return first <= number && number < last
	}
	first, last := t.geometry.ColdRange(length)
	return number < first || last <= number
}

// writeHistory gives a sequence its first tokens. The two forms of a page have
// unrelated contents, so reading the wrong one cannot pass.
func (t *trial) writeHistory(s *sequence, length int) error {
	s.length = length
	for pool := range t.layouts {
		for number, index := range s.tables[pool][:t.pagesFor(length)] {
			if !t.holds(pool, number, length, length) {
				continue
			}
			start := number * t.entry.PageTokens
			err := t.eachHead(func(layer, kvHead int) error {
				p := t.page(pool, layer, index, kvHead)
				for token := range min(t.entry.PageTokens, length-start) {
					for side, layout := range p.layout.sides {
						p.put(side, token, t.drawStored(layout, side, start+token))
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
	return t.eachHead(func(layer, kvHead int) error {
		for pool, layout := range t.layouts {
			now := make([]byte, layout.bytes)
			for _, index := range t.dealt[pool] {
				p := t.page(pool, layer, index, kvHead)
				if err := t.dev.Read(now, p.address); err != nil {
					return err
				}
				if !bytes.Equal(now, p.data) {
					t.book.fail(writers[pool], fmt.Sprintf("%s: a stray write changed %s", t.name, p.name))
				}
			}
		}
		return nil
	})
}
