package batch

import (
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

const fakeVocab = 50

// fakeDevice is a model whose cache holds, for each token, a hash of the sequence
// up to it. It checks that every page a token reads holds that chain of hashes.
type fakeDevice struct {
	t           *testing.T
	limits      Limits
	geometry    pages.Geometry
	exact, cold [][]slot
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
	return &fakeDevice{t: t, limits: limits, geometry: g, exact: pool(pools.Exact), cold: pool(pools.Cold)}
}

func chain(hash uint32, token int32) uint32 { return mix(hash+1) ^ uint32(token) }

func draw(hash uint32, temperature float32, seed uint32) int32 {
	if temperature > 0 {
		hash += seed
	}
	return int32(mix(hash) % fakeVocab)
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
			sampled = append(sampled, Sampled{Token: draw(hash, c.Temperature, c.Seed)})
		}
	}
	return sampled
}

func (d *fakeDevice) checkTables(step *Step) {
	held := map[[2]int32]bool{}
	for _, c := range step.Chunks {
		end := c.Start + len(c.Tokens)
		exact, cold := (end-1)/d.geometry.PageTokens+1, 0
		if d.geometry.Compressed {
			cold = exact
		}
		if len(c.Tokens) == 0 || end > d.limits.Context || len(c.Exact) != exact || len(c.Cold) != cold {
			d.t.Fatalf("malformed chunk %+v", c)
		}
		for pool, table := range [][]int32{c.Exact, c.Cold} {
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
		hash = at(c.Start - 1).hash
	}
	for row, token := range c.Tokens {
		hash = chain(hash, token)
		*at(c.Start + row) = slot{position: c.Start + row, token: token, hash: hash}
	}
	first, end := d.geometry.Filled(c.Start, len(c.Tokens))
	for page := first; page < end; page++ {
		copy(d.cold[c.Cold[page]], d.exact[c.Exact[page]])
	}
}

// read visits all that the token at last attends to, and returns its hash.
func (d *fakeDevice) read(c *Chunk, last int) uint32 {
	size := d.geometry.PageTokens
	first, end := d.geometry.ColdRange(last)
	var hash uint32
	for position := range last + 1 {
		pool, table, page := d.exact, c.Exact, position/size
		if page >= first && page < end {
			pool, table = d.cold, c.Cold
		}
		got := pool[table[page]][position%size]
		if hash = chain(hash, got.token); got.position != position || got.hash != hash {
			d.t.Fatalf("token %d read %+v at position %d, which is not of its sequence", last, got, position)
		}
	}
	return hash
}
