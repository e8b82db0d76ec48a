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
	pools    map[int][][]slot
	host     map[place][]slot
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
	d := &fakeDevice{t: t, limits: limits, geometry: g, pools: map[int][][]slot{}, host: map[place][]slot{}, owners: map[int]uint32{}}
	for _, pool := range g.Pools() {
		for range *pools.Of(pool) {
			d.pools[pool] = append(d.pools[pool], make([]slot, g.PageTokens))
		}
	}
	return d
}

// windows has that of each of the model's layers.
func (d *fakeDevice) windows() []int {
	switch g := d.geometry; {
	case g.AllSlide:
		return []int{g.Window}
	case g.Window > 0:
		return []int{g.Window, 0}
	}
	return []int{0}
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
	d.prune(step)
	for i := range step.Chunks {
		for _, window := range d.windows() {
			d.write(&step.Chunks[i], window, &step.Ladder)
		}
	}
	var sampled []Sampled
	for i := range step.Chunks {
		c := &step.Chunks[i]
		var hash, view uint32
		for layer, window := range d.windows() {
			before := hash
			for row := range c.Tokens {
				hash, view = d.read(c, window, c.Start+row)
			}
			if layer > 0 && hash != before {
				d.t.Fatalf("the layers of %+v hold different sequences", c)
			}
		}
		if c.Sample {
			sampled = append(sampled, Sampled{Token: draw(hash+view+d.penalty(c), c.Temperature, c.Seed), Entropy: entropy(hash)})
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

func places(t *pages.Table) (all []place) {
	for _, pool := range pages.AllPools() {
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
	for _, pool := range d.geometry.Pools() {
		first, end := d.geometry.Taken(pool, c.Start, len(c.Tokens))
		if pages.TierOf(pool) == pages.ExactPool {
			first = c.Start / d.geometry.PageTokens
		}
		for _, page := range c.Table(pool)[first:end] {
			all = append(all, place{pool, page})
		}
	}
	return all
}

func (d *fakeDevice) checkTables(step *Step) {
	for _, c := range step.Chunks {
		end := c.Start + len(c.Tokens)
		if len(c.Tokens) == 0 || end+c.Dropped > d.limits.Context || int(c.Shift) < c.Dropped && c.Dropped > 0 || c.Picks > 0 && len(c.Tokens) > 1 {
			d.t.Fatalf("malformed chunk %+v", c)
		}
		for _, pool := range d.geometry.Pools() {
			if table := c.Table(pool); len(table) != d.geometry.PagesOf(end) {
				d.t.Fatalf("pool %d has a table of %d pages for %d tokens", pool, len(table), end)
			}
		}
	}
}

func (d *fakeDevice) page(c PageCopy) []slot { return d.pools[c.Pool][c.Page] }

// stored returns a sequence's page in one form, in the layer with that window.
func (d *fakeDevice) stored(c *Chunk, tier, window, page int) []slot {
	pool := d.geometry.PoolOf(tier, window)
	return d.pools[pool][c.Table(pool)[page]]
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
		d.host[place{c.Pool, c.Slot}] = slices.Clone(d.page(c))
	}
	for _, c := range step.Restores {
		if copy(d.page(c), d.host[place{c.Pool, c.Slot}]) == 0 {
			d.t.Fatalf("%+v restores an empty slot", c)
		}
		delete(d.host, place{c.Pool, c.Slot})
	}
}

func (d *fakeDevice) write(c *Chunk, window int, ladder *Ladder) {
	size := d.geometry.PageTokens
	at := func(position int) *slot { return &d.stored(c, pages.ExactPool, window, position/size)[position%size] }
	var hash uint32
	if c.Start > 0 {
		hash = d.seen(c, window, c.Start, c.Start-1).hash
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
		token = input(token, rank, adapter) + sight(c.Dropped, c.Picks, c.Rule)
		hash = chain(hash, token)
		*at(c.Start + row) = slot{position: c.Position() + row, input: token, hash: hash, owner: d.owners[c.ID]}
	}
	for tier := range d.geometry.Tiers {
		first, end := d.geometry.Filled(tier, c.Start, len(c.Tokens))
		for page := first; page < end && (window == 0 || tier < d.geometry.SlidingTiers()); page++ {
			copy(d.stored(c, tier, window, page), d.stored(c, tier-1, window, page))
		}
	}
}

// seen returns what the token at last reads for a position.
func (d *fakeDevice) seen(c *Chunk, window, last, position int) slot {
	size := d.geometry.PageTokens
	form, page := pages.ExactPool, position/size
	for tier := range d.geometry.Tiers {
		if first, end := d.geometry.TierRange(tier, last); page >= first && page < end {
			form = tier
		}
	}
	return d.stored(c, form, window, page)[position%size]
}

// read visits all that the token at last attends to, and returns what memory.feed does.
func (d *fakeDevice) read(c *Chunk, window, last int) (hash, view uint32) {
	first, before := 0, -1
	if window > 0 {
		first = max(0, last+1-window)
	}
	for position := first; position <= last; position++ {
		got := d.seen(c, window, last, position)
		if hash = chain(hash, got.input); position == first && first > 0 || c.Dropped > 0 {
			hash = got.hash // the tokens after it, and the answer in the end, vouch for this
		}
		if c.Dropped > 0 {
			view += mix(hash)
		}
		placed := got.position == position+c.Dropped || window == 0 && position < last && got.position > before
		if before = got.position; !placed || got.hash != hash || got.owner != d.owners[c.ID] {
			d.t.Fatalf("token %d read %+v at position %d, which is not of its sequence", last, got, position)
		}
	}
	return hash, view
}
