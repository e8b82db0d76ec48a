// Package prefix shares full pages among sequences that start alike. Like package
// pages, it only keeps books.
//
// The cache is a tree with a node for each full page of tokens. A node may have its page
// in each pool, on the device or in host memory. A sequence can resume after a node if
// all that it would hold there is present; see pages.Geometry.Spans. Young pages, as all
// those of windowed layers are, cannot be recomputed from the others. So those of the likely
// places are kept, as snapshots.
//
// A page's content follows from its node and its pool alone, and it is never written again.
package prefix

import (
	"math/bits"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Cache is the keeper of an allocator's pools.
type Cache struct {
	geometry  pages.Geometry
	allocator *pages.Allocator
	identity  []byte
	tree      tree
	// shelves has one for each pool in use, in order.
	shelves []*shelf
	pins    []pin
	// now counts new nodes and ended sequences. In horizon of it, new pages could fill the cache.
	now, horizon int64
	// promised is the most nodes that running sequences may yet add.
	promised int

	spills, restores []pages.Copy
	// message is the buffer for hashing.
	message []byte
}

// New returns an empty cache, with host slots for each pool. Identity goes into every key.
func New(geometry pages.Geometry, allocator *pages.Allocator, host pages.Counts, identity []byte) *Cache {
	c := &Cache{geometry: geometry, allocator: allocator, identity: identity}
	room := 0
	for _, pool := range geometry.Pools() {
		s := newShelf(c, pool, *host.Of(pool))
		c.shelves = append(c.shelves, s)
		room += s.places()
	}
	c.horizon = int64(c.shelf(geometry.Coldest()).places())
	c.tree = newTree(room)
	return c
}

func (c *Cache) shelf(pool int) *shelf { return c.shelves[pool-c.shelves[0].pool] }

// TakeCopies returns the copies that must precede the step being planned. They are valid
// until the next is planned.
func (c *Cache) TakeCopies() (spills, restores []pages.Copy) {
	spills, restores = c.spills, c.restores
	c.spills, c.restores = spills[:0], restores[:0]
	// Spills come first, so one in the same step would have overwritten these slots.
	for _, r := range restores {
		c.shelf(r.Pool).slots.Release(r.Slot)
	}
	return spills, restores
}

// Usage returns the pinned pages, and the host slots that hold a page.
func (c *Cache) Usage() (pinned, host pages.Counts) {
	for _, s := range c.shelves {
		*pinned.Of(s.pool), *host.Of(s.pool) = s.pinned, s.slots.InUse()
	}
	return pinned, host
}

// Empty forgets everything. No sequence may be running.
func (c *Cache) Empty() {
	for len(c.pins) > 0 {
		c.Unpin()
	}
	for id := range c.tree.nodes {
		if n := &c.tree.nodes[id]; n.live && n.parent == none {
			c.cut(int32(id))
		}
	}
}

const (
	// bonus is the share of the horizon by which each unit of worth delays a page's eviction.
	// More would keep long conversations well past their end.
	bonus = 1.0 / 16
	// A token's cost has doubled at costTokens, where its attention is as much work as its
	// matmuls. That is near 4,000 tokens for 135M parameters, and 30,000 for 8B.
	costTokens = 8192
	maxCost    = 4
)

// touch renews a node's score. Its worth is the cost to recompute it, times the logarithm of its reuse.
func (c *Cache) touch(n *node) {
	cost := min(1+float64(int(n.depth)*c.geometry.PageTokens)/costTokens, maxCost)
	worth := cost * float64(1+bits.Len8(n.hits))
	n.score = max(n.score, c.now+int64(bonus*worth*float64(c.horizon)))
}

// lost tidies the tree after a node has lost its page in a pool.
func (c *Cache) lost(id int32, pool int) {
	n := c.tree.at(id)
	if n.held() || !c.geometry.Lasts(pool, int(n.depth)) {
		c.prune(id)
		return
	}
	parent := n.parent
	c.cut(id)
	c.prune(parent)
}

// prune removes leaves after which no sequence could resume, from a node upwards.
func (c *Cache) prune(id int32) {
	for id != none {
		n := c.tree.at(id)
		if n.held() || n.child != none || c.mayResumeAfter(n) {
			return
		}
		parent := n.parent
		c.remove(id)
		id = parent
	}
}

// mayResumeAfter reports whether a node has its own part of what resuming after it takes.
func (c *Cache) mayResumeAfter(n *node) bool {
	end := int(n.depth) + 1
	for _, span := range c.geometry.Spans(end) {
		if span.First < end && span.End == end && !n.form(span.Pool).present() {
			return false
		}
	}
	return true
}

// cut removes a node that nothing holds, and all below it, leaves first.
func (c *Cache) cut(top int32) {
	for id := top; ; {
		for c.tree.at(id).child != none {
			id = c.tree.at(id).child
		}
		parent := c.tree.at(id).parent
		c.remove(id)
		if id == top {
			return
		}
		id = parent
	}
}

func (c *Cache) remove(id int32) {
	for _, s := range c.shelves {
		s.discard(c.tree.at(id).form(s.pool))
	}
	c.tree.remove(id)
}
