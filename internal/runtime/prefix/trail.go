package prefix

import (
	"math"
	"slices"
	"sort"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Owner is a tenant.
type Owner struct {
	Name string
	// Shared is how many fewer pages its running sequences hold than they would apart.
	Shared int
}

// Text is a sequence's tokens, and the rank at which each is computed. Ranks is nil for a
// model without trains. A rank is known as soon as its token is.
type Text struct {
	Tokens, Ranks []int32
	// Inputs is nil if nothing else is given.
	Inputs Inputs
}

// Trail is one sequence's way through the tree.
type Trail struct {
	owner *Owner
	root  key
	// path has the full pages that are hashed. The sequence holds the nodes of the first held.
	path []link
	held int
	// wanted is the most pages that the last Find could have used, and pin is the number to pin.
	wanted, pin int
	// promised is its part of the cache's.
	promised int
	// again says that the sequence has run before, so that what it finds is no reuse.
	again bool
	// continues says that it is the first to reuse a page, as a conversation's next turn is.
	continues bool
	// left says that the sequence runs on after Leave.
	left bool
}

type link struct {
	key  key
	node int32
	// snapshot asks for one after this page.
	snapshot bool
}

// NewTrail returns the trail of a request, of whose prompt pin tokens are to be pinned.
// Adapter is the digest of its adapter, if it has one.
func (c *Cache) NewTrail(owner *Owner, salt string, adapter []byte, prompt Text, pin int) Trail {
	t := Trail{owner: owner, root: c.rootKey(owner.Name, salt, adapter)}
	usable := c.usable(prompt.Tokens)
	t.pin = c.pinnable(min(pin/c.geometry.PageTokens, usable))
	c.hash(&t, prompt, len(prompt.Tokens)/c.geometry.PageTokens)
	if usable > 0 {
		t.path[usable-1].snapshot = true
	}
	return t
}

// Clone returns the trail of an equal request. The original must never have run.
func (t *Trail) Clone() Trail {
	clone := *t
	clone.path = slices.Clone(t.path)
	return clone
}

// usable returns the pages that a hit can cover. The last token is always computed, for its logits.
func (c *Cache) usable(tokens []int32) int { return (len(tokens) - 1) / c.geometry.PageTokens }

func (c *Cache) hash(t *Trail, text Text, count int) {
	size := c.geometry.PageTokens
	t.path = slices.Grow(t.path, max(0, count-len(t.path)))
	for page := len(t.path); page < count; page++ {
		parent := &t.root
		if page > 0 {
			parent = &t.path[page-1].key
		}
		t.path = append(t.path, link{key: c.nextKey(parent, text, page*size, (page+1)*size)})
	}
}

// Hit is what the cache has of a sequence. It is valid until the cache or a pool changes.
type Hit struct {
	// Pages is how many the sequence can skip. Running sequences have InUse of them too.
	Pages, InUse int
	// Unevictable is the lasting pages among them that take nothing from the pools' free ones.
	Unevictable pages.Counts
	// matched is how many nodes it has in the tree.
	matched int
}

// Find looks up a sequence that is not running. Only its last token may be a placeholder.
func (c *Cache) Find(t *Trail, text Text) (hit Hit) {
	t.wanted = c.usable(text.Tokens)
	c.hash(t, text, t.wanted)
	var gaps [pages.MaxSpans]int // for each span, the page after the last that is missing
	for hit.matched < t.wanted {
		l := &t.path[hit.matched]
		if l.node = c.tree.find(&l.key); l.node == none {
			break
		}
		hit.matched++
		whole := true
		for i, span := range c.geometry.Spans(hit.matched) {
			if span.First < span.End && !c.node(t, span.End-1).form(span.Pool).present() {
				gaps[i] = span.End
			}
			whole = whole && gaps[i] <= span.First
		}
		if whole {
			hit.Pages = hit.matched
		}
	}
	c.measure(t, &hit)
	return hit
}

func (c *Cache) node(t *Trail, page int) *node { return c.tree.at(t.path[page].node) }

func (c *Cache) measure(t *Trail, hit *Hit) {
	for hit.InUse < hit.Pages && c.node(t, hit.InUse).users > 0 {
		hit.InUse++
	}
	for _, span := range c.geometry.Spans(hit.Pages) {
		for page := span.First; page < span.End && c.geometry.Lasts(span.Pool, page); page++ {
			if f := c.node(t, page).form(span.Pool); f.page != none && !c.shelf(span.Pool).device.has(f.page) {
				*hit.Unevictable.Of(span.Pool)++
			}
		}
	}
}

// Follow reports whether a running leader has yet to compute pages that would lengthen
// the trail's hit. If so, the leader will leave a snapshot where the two part.
func (t *Trail) Follow(leader *Trail, hit Hit) bool {
	first, end := max(hit.Pages, leader.held), min(t.wanted, len(leader.path))
	if first >= end || leader.left || t.path[first].key != leader.path[first].key {
		return false
	}
	common := first + sort.Search(end-first, func(i int) bool { return t.path[first+i].key != leader.path[first+i].key })
	leader.path[common-1].snapshot = true
	return true
}

// Resume starts a sequence, of up to limit tokens, after the pages of its hit. The pools
// must have room for all of those that are not Unevictable.
func (c *Cache) Resume(t *Trail, table *pages.Table, hit Hit, limit int) {
	t.path = slices.Grow(t.path, max(0, limit/c.geometry.PageTokens-len(t.path)))
	t.promised = limit/c.geometry.PageTokens - hit.Pages
	if c.promised += t.promised; c.geometry.AllSlide {
		c.tree.reserve(c.promised) // nodes outlive their pages, so the pools do not bound them
	}
	if hit.matched > 0 {
		t.path[hit.matched-1].snapshot = true // where two have parted, more will
		t.continues = t.continues || !t.again && c.node(t, hit.matched-1).hits == 0
	}
	for t.held < hit.Pages {
		c.hold(t, t.path[t.held].node, true)
	}
	c.allocator.Skip(table, hit.Pages)
	// All is claimed first, since restoring evicts.
	for pool, page := range c.geometry.PagesAt(hit.Pages) {
		table.Of(pool)[page] = c.shelf(pool).claim(c.node(t, page).form(pool))
	}
	for pool, page := range c.geometry.PagesAt(hit.Pages) {
		if table.Of(pool)[page] == none {
			table.Of(pool)[page] = c.shelf(pool).restore(t.path[page].node)
		}
	}
	c.snapshot(t, hit.Pages)
	if t.pin <= t.held {
		c.pin(t)
	}
}

// hold makes a node the next on a running sequence's path.
func (c *Cache) hold(t *Trail, id int32, found bool) {
	n := c.tree.at(id)
	if n.users++; n.users > 1 {
		t.owner.Shared++
	}
	if found && !t.again && n.hits < math.MaxUint8 {
		n.hits++
	}
	n.reused = n.reused || n.hits > 0 || t.continues
	c.touch(n)
	t.path[t.held].node = id
	t.held++
}

// Publish shares the pages that a sequence has filled or encoded since the last call. Call it
// before the table is trimmed, and only once no step can come before the one that writes them.
// It may swap the table's pages for equal ones. Pages past the end of the text stay private.
func (c *Cache) Publish(t *Trail, table *pages.Table, text Text) {
	size := c.geometry.PageTokens
	first, end := t.held, min(table.Tokens(), len(text.Tokens))/size
	if end > first && text.Tokens[end*size-1] < 0 {
		end-- // the sequence has ended before this token was drawn
	}
	if end == first || t.left {
		return
	}
	c.hash(t, text, end)
	for range end - first {
		c.extend(t)
	}
	t.promised, c.promised = t.promised-(end-first), c.promised-(end-first)
	for _, s := range c.shelves {
		own := table.Of(s.pool)
		from, to := c.geometry.Taken(s.pool, first*size, (end-first)*size)
		for page := from; page < to; page++ {
			own[page] = s.share(t.path[page].node, own[page])
		}
	}
	for page, interval := first, c.interval(); page < end; page++ {
		if t.path[page].snapshot || (page+1)%interval == 0 {
			c.snapshot(t, page+1)
		}
	}
	if first < t.pin && t.pin <= end {
		c.pin(t)
	}
}

// extend holds the node of a sequence's next page, which it adds if it is new.
func (c *Cache) extend(t *Trail) {
	k, parent := &t.path[t.held].key, none
	if id := c.tree.find(k); id != none {
		c.hold(t, id, true)
		return
	}
	if t.held > 0 {
		parent = t.path[t.held-1].node
	}
	c.now++
	c.hold(t, c.tree.add(k, parent), false)
}

// A long sequence leaves a snapshot every intervalTokens, or further apart if more than one
// page in intervalWindows would be in one.
const (
	intervalTokens  = 1024
	intervalWindows = 8
)

func (c *Cache) interval() int {
	g := c.geometry
	if g.YoungAge() == 0 {
		return pages.Forever
	}
	return max(g.PagesOf(intervalTokens), intervalWindows*g.YoungAge())
}

// snapshot keeps the young pages that resuming after count pages takes.
func (c *Cache) snapshot(t *Trail, count int) {
	for _, span := range c.geometry.Spans(count) {
		for page := span.First; page < span.End && !c.geometry.Lasts(span.Pool, page); page++ {
			c.shelf(span.Pool).snapshot(t.path[page].node)
		}
	}
}

// Release empties the table of a sequence that stops running, and keeps its full pages.
func (c *Cache) Release(t *Trail, table *pages.Table, text Text) {
	c.Publish(t, table, text)
	c.letGo(t)
	c.allocator.Release(table)
	c.tidy(t)
	t.left = false
}

// letGo ranks a sequence's nodes, and holds them no more.
func (c *Cache) letGo(t *Trail) {
	c.now++
	var score int64
	var reused bool
	for page := t.held - 1; page >= 0; page-- {
		n := c.node(t, page)
		c.touch(n)
		score, reused = max(score, n.score), reused || n.reused
		n.score, n.reused = score, reused
		if n.users--; n.users > 0 {
			t.owner.Shared--
		}
	}
	c.snapshot(t, t.held)
}

// tidy removes the end of a path that was let go, if it is of no use.
func (c *Cache) tidy(t *Trail) {
	if t.held > 0 {
		c.prune(t.path[t.held-1].node)
	}
	c.promised -= t.promised
	t.held, t.promised, t.again = 0, 0, true
}
