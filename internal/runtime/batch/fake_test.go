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
	// drawn is the result of the last step.
	drawn []Sampled
}

type slot struct {
	position int
	token    int32
	hash     uint32
}

func newFakeDevice(t *testing.T, limits Limits, g pages.Geometry, pools pages.Counts) *fakeDevice {
	pool := func(size int) [][]slot {
		all := make([][]slot, size)
		for i := range all {
			all[i] = make([]slot, g.PageTokens)
		}
		return all
	}
	d := &fakeDevice{t: t, limits: limits, geometry: g, exact: pool(pools.Exact)}
	for tier, size := range pools.Cold {
		d.cold[tier] = pool(size)
	}
	return d
}

func chain(hash uint32, token int32) uint32 { return mix(hash+1) ^ uint32(token) }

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
	for i := range step.Chunks {
		d.write(&step.Chunks[i])
	}
	var sampled []Sampled
	for i := range step.Chunks {
		c := &step.Chunks[i]
		var hash uint32
		for row := range c.Tokens {
			hash = d.read(c, c.Start+row)
		}
		if c.Sample {
			sampled = append(sampled, Sampled{Token: draw(hash+d.penalty(c), c.Temperature, c.Seed)})
		}
	}
	d.drawn = sampled
	return sampled
}

func (d *fakeDevice) checkTables(step *Step) {
	held := map[[2]int32]bool{}
	for _, c := range step.Chunks {
		end := c.Start + len(c.Tokens)
		if len(c.Tokens) == 0 || end > d.limits.Context {
			d.t.Fatalf("malformed chunk %+v", c)
		}
		for pool, table := range append([][]int32{c.Exact}, c.Cold[:d.geometry.Tiers]...) {
			if len(table) != d.geometry.PagesOf(end) {
				d.t.Fatalf("pool %d has a table of %d pages for %d tokens", pool, len(table), end)
			}
			for _, page := range table {
				key := [2]int32{int32(pool), page}
				if page != pages.None && held[key] {
					d.t.Fatalf("page %d of pool %d is held twice", page, pool)
				}
				held[key] = true
			}
		}
	}
}

func (d *fakeDevice) write(c *Chunk) {
	size := d.geometry.PageTokens
	at := func(position int) *slot { return &d.exact[c.Exact[position/size]][position%size] }
	var hash uint32
	if c.Start > 0 {
		hash = d.seen(c, c.Start, c.Start-1).hash
	}
	for row, token := range c.Tokens {
		if token < 0 {
			token = d.drawn[-1-token].Token
		}
		hash = chain(hash, token)
		*at(c.Start + row) = slot{position: c.Start + row, token: token, hash: hash}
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
		if hash = chain(hash, got.token); got.position != position || got.hash != hash {
			d.t.Fatalf("token %d read %+v at position %d, which is not of its sequence", last, got, position)
		}
	}
	return hash
}
