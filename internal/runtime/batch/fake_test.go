package batch

import (
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

const fakeVocab = 50

// fakeDevice is a model whose cache holds, for each token, a hash of the sequence
// up to it. It checks that every page a token reads holds that chain of hashes.
type fakeDevice struct {
	t        *testing.T
	limits   Limits
	geometry pages.Geometry
	exact    [][]slot
	cold     [pages.MaxTiers][][]slot
	// host has the slots of each pool, the exact one first.
	host [pages.MaxTiers + 1]map[int32][]slot
	// owners has the tenant and salt of each request, if they matter.
	owners map[int]uint32
	// drawn is the result of the last step.
	drawn []Sampled
	// slots has the adapter in each slot, from 1.
	slots []*fakeAdapter
}

type slot struct {
	position int
	// input covers the token, its rank and the adapter.
	input int32
	hash  uint32
	owner uint32
}

func newFakeDevice(t *testing.T, limits Limits, g pages.Geometry, pools pages.Counts) *fakeDevice {
	pool := func(size int) [][]slot {
		all := make([][]slot, size)
		for i := range all {
			all[i] = make([]slot, g.PageTokens)
		}
		return all
	}
	d := &fakeDevice{t: t, limits: limits, geometry: g, exact: pool(pools.Exact), owners: map[int]uint32{}}
	for i := range d.host {
		d.host[i] = map[int32][]slot{}
	}
	for tier, size := range pools.Cold {
		d.cold[tier] = pool(size)
	}
	return d
}

func chain(hash uint32, token int32) uint32 { return mix(hash+1) ^ uint32(token) }

func input(token, rank int32, adapter Adapter) int32 {
	if adapter != nil {
		token += int32(adapter.Digest()[0]) << 24
	}
	return token + rank<<20
}

func entropy(hash uint32) float32 { return float32(hash%16) / 4 }

func draw(hash uint32, temperature float32, seed uint32) int32 {
	if temperature > 0 {
		hash += seed
	}
	return int32(mix(hash) % fakeVocab)
}

// tally hashes which tokens were seen, and how often each is in the answer.
func tally(prompt, answer []int32) (hash uint32) {
	for token := range int32(fakeVocab) {
		if slices.Contains(prompt, token) || slices.Contains(answer, token) {
			hash += mix(uint32(token) + fakeVocab + 1)
		}
	}
	for _, token := range answer {
		hash += mix(uint32(token) + 1)
	}
	return hash
}

// penalty is the tally of a chunk's history, and of its token in flight.
func (d *fakeDevice) penalty(c *Chunk) uint32 {
	var seen, answer []int32
	for _, s := range c.History {
		seen, answer = append(seen, s.Token), append(answer, slices.Repeat([]int32{s.Token}, int(s.Count))...)
	}
	if err := c.CheckDraw(fakeVocab, d.limits.Context); err != nil || !slices.IsSorted(seen) {
		d.t.Fatalf("the history is %v: %v", c.History, err)
	}
	if last := c.Tokens[len(c.Tokens)-1]; last < 0 && c.Penalises() {
		answer = append(answer, d.drawn[-1-last].Token)
	}
	return tally(seen, answer)
}

// step writes all chunks before any is read, as a device does.
func (d *fakeDevice) step(step *Step) []Sampled {
	if step.Rows() > d.limits.Rows || len(step.Chunks) > d.limits.Sequences {
		d.t.Fatalf("%d rows in %d chunks break %+v", step.Rows(), len(step.Chunks), d.limits)
	}
	d.checkTables(step)
	d.copyPages(step)
	for i := range step.Chunks {
		d.write(&step.Chunks[i], &step.Ladder)
	}
	var sampled []Sampled
	for i := range step.Chunks {
		c := &step.Chunks[i]
		var hash uint32
		for row := range c.Tokens {
			hash = d.read(c, c.Start+row)
		}
		if c.Sample {
			sampled = append(sampled, Sampled{Token: draw(hash+d.penalty(c), c.Temperature, c.Seed), Entropy: entropy(hash)})
		}
	}
	d.drawn = sampled
	return sampled
}

// place is a page of a pool.
type place struct {
	pool int
	page int32
}

func places(t *pages.Table, tiers int) (all []place) {
	for pool := pages.ExactPool; pool < tiers; pool++ {
		for _, page := range t.Of(pool) {
			if page != pages.None {
				all = append(all, place{pool, page})
			}
		}
	}
	return all
}

// written returns the pages that a chunk writes or encodes into.
func (d *fakeDevice) written(c *Chunk) (all []place) {
	for _, page := range c.Exact[c.Start/d.geometry.PageTokens:] {
		all = append(all, place{pages.ExactPool, page})
	}
	for tier := range d.geometry.Tiers {
		first, end := d.geometry.Filled(tier, c.Start, len(c.Tokens))
		for _, page := range c.Cold[tier][first:end] {
			all = append(all, place{tier, page})
		}
	}
	return all
}

func (d *fakeDevice) checkTables(step *Step) {
	for _, c := range step.Chunks {
		end := c.Start + len(c.Tokens)
		if len(c.Tokens) == 0 || end > d.limits.Context {
			d.t.Fatalf("malformed chunk %+v", c)
		}
		for pool, table := range append([][]int32{c.Exact}, c.Cold[:d.geometry.Tiers]...) {
			if len(table) != d.geometry.PagesOf(end) {
				d.t.Fatalf("pool %d has a table of %d pages for %d tokens", pool, len(table), end)
			}
		}
	}
}

func (d *fakeDevice) page(c PageCopy) []slot {
	if c.Pool == pages.ExactPool {
		return d.exact[c.Page]
	}
	return d.cold[c.Pool][c.Page]
}

// copyPages refuses a list whose result would depend on the order of its copies.
func (d *fakeDevice) copyPages(step *Step) {
	for _, list := range [][]PageCopy{step.Spills, step.Restores} {
		for i, c := range list {
			if slices.ContainsFunc(list[:i], func(o PageCopy) bool { return o.Pool == c.Pool && (o.Page == c.Page || o.Slot == c.Slot) }) {
				d.t.Fatalf("the copies %v overlap", list)
			}
		}
	}
	for _, c := range step.Spills {
		d.host[c.Pool+1][c.Slot] = slices.Clone(d.page(c))
	}
	for _, c := range step.Restores {
		if copy(d.page(c), d.host[c.Pool+1][c.Slot]) == 0 {
			d.t.Fatalf("%+v restores an empty slot", c)
		}
		delete(d.host[c.Pool+1], c.Slot)
	}
}

func (d *fakeDevice) write(c *Chunk, ladder *Ladder) {
	size := d.geometry.PageTokens
	at := func(position int) *slot { return &d.exact[c.Exact[position/size]][position%size] }
	var hash uint32
	if c.Start > 0 {
		hash = d.seen(c, c.Start, c.Start-1).hash
	}
	var adapter Adapter
	if c.Adapter > 0 {
		adapter = d.slots[c.Adapter-1]
	}
	for row, token := range c.Tokens {
		var rank int32
		if c.Ranks != nil {
			rank = c.Ranks[row]
		}
		if rank == AutoRank {
			rank = ladder.Pick(d.drawn[-1-token].Entropy)
		}
		if token < 0 {
			token = d.drawn[-1-token].Token
		}
		token = input(token, rank, adapter)
		hash = chain(hash, token)
		*at(c.Start + row) = slot{position: c.Start + row, input: token, hash: hash, owner: d.owners[c.ID]}
	}
	pool, table := d.exact, c.Exact
	for tier := range d.geometry.Tiers {
		first, end := d.geometry.Filled(tier, c.Start, len(c.Tokens))
		for page := first; page < end; page++ {
			copy(d.cold[tier][c.Cold[tier][page]], pool[table[page]])
		}
		pool, table = d.cold[tier], c.Cold[tier]
	}
}

// seen returns what the token at last reads for a position.
func (d *fakeDevice) seen(c *Chunk, last, position int) slot {
	size := d.geometry.PageTokens
	pool, table, page := d.exact, c.Exact, position/size
	for tier := range d.geometry.Tiers {
		if first, end := d.geometry.TierRange(tier, last); page >= first && page < end {
			pool, table = d.cold[tier], c.Cold[tier]
		}
	}
	return pool[table[page]][position%size]
}

// read visits all that the token at last attends to, and returns its hash.
func (d *fakeDevice) read(c *Chunk, last int) uint32 {
	var hash uint32
	for position := range last + 1 {
		got := d.seen(c, last, position)
		if hash = chain(hash, got.input); got.position != position || got.hash != hash || got.owner != d.owners[c.ID] {
			d.t.Fatalf("token %d read %+v at position %d, which is not of its sequence", last, got, position)
		}
	}
	return hash
}
