package prefix

import (
	"slices"
	"sort"
)

// Pins take at most one page in pinShare of each pool.
const (
	pinShare = 4
	maxPins  = 256
)

// pin keeps on the device all that resuming after some nodes takes.
type pin struct {
	owner string
	nodes []int32
}

// pinnable returns how many of count leading pages one pin may hold.
func (c *Cache) pinnable(count int) int {
	return sort.Search(count, func(fewer int) bool {
		held := c.geometry.Held((fewer + 1) * c.geometry.PageTokens)
		return slices.ContainsFunc(c.shelves, func(s *shelf) bool { return *held.Of(s.pool) > s.pinLimit() })
	})
}

func (s *shelf) pinLimit() int { return len(s.pins) / pinShare }

// pin pins what a trail asks for, if all of it is on the device, or renews that pin.
func (c *Cache) pin(t *Trail) {
	if t.pin == 0 {
		return
	}
	last := t.path[t.pin-1].node
	if i := slices.IndexFunc(c.pins, func(p pin) bool { return p.nodes[len(p.nodes)-1] == last }); i >= 0 {
		renewed := c.pins[i]
		c.pins = append(slices.Delete(c.pins, i, i+1), renewed)
		return
	}
	for pool, page := range c.geometry.PagesAt(t.pin) {
		if c.node(t, page).form(pool).page == none {
			return
		}
	}
	c.snapshot(t, t.pin)
	p := pin{owner: t.owner.Name, nodes: make([]int32, t.pin)}
	for page := range p.nodes {
		p.nodes[page] = t.path[page].node
		c.node(t, page).pins++
	}
	for pool, page := range c.geometry.PagesAt(t.pin) {
		c.shelf(pool).pin(c.node(t, page).form(pool).page)
	}
	c.pins = append(c.pins, p)
	for len(c.pins) > maxPins || slices.ContainsFunc(c.shelves, func(s *shelf) bool { return s.pinned > s.pinLimit() }) {
		c.Unpin()
	}
}

// Unpin makes ordinary pages of one pin, and reports whether there was any. It is the one
// asked for longest ago, of the owner that pins the most.
func (c *Cache) Unpin() bool {
	if len(c.pins) == 0 {
		return false
	}
	pinned, oldest := map[string]int{}, 0
	for _, p := range c.pins {
		pinned[p.owner] += len(p.nodes)
	}
	for i, p := range c.pins {
		if pinned[p.owner] > pinned[c.pins[oldest].owner] {
			oldest = i
		}
	}
	c.unpin(oldest)
	return true
}

func (c *Cache) unpin(i int) {
	nodes := c.pins[i].nodes
	c.pins = slices.Delete(c.pins, i, i+1)
	for _, id := range nodes {
		c.tree.at(id).pins--
	}
	for pool, page := range c.geometry.PagesAt(len(nodes)) {
		c.shelf(pool).unpin(c.shelf(pool).form(nodes[page]).page)
	}
}
