package prefix

import "github.com/kerf/kerf/internal/runtime/pages"

// shelf is the cache's part of one pool, and that pool's host slots. It is a pages.Keeper.
type shelf struct {
	cache        *Cache
	pool         int
	pages, slots *pages.Pool
	device, host *queue
	// pins counts those of each page, and pinned the pages with any.
	pins   []int32
	pinned int
	// spilled has the index in the cache's spills at which each slot was last listed.
	spilled []int32
}

func newShelf(c *Cache, pool, slots int) *shelf {
	devicePages := c.allocator.Pool(pool)
	size := devicePages.Free()
	s := &shelf{
		cache: c, pool: pool, pages: devicePages, slots: pages.NewPool(slots),
		device: newQueue(size), host: newQueue(slots), pins: make([]int32, size), spilled: make([]int32, slots),
	}
	devicePages.SetKeeper(s)
	return s
}

func (s *shelf) places() int { return len(s.device.nodes) + len(s.host.nodes) }

func (s *shelf) form(id int32) *form { return s.cache.tree.at(id).form(s.pool) }

func (s *shelf) rank(id int32) rank {
	n := s.cache.tree.at(id)
	r := rank{score: n.score, depth: n.depth, class: once}
	switch {
	case !n.form(s.pool).snapshot && !s.cache.geometry.Lasts(s.pool, int(n.depth)):
		r.class = spare
	case n.reused:
		r.class = reused
	}
	return r
}

func (s *shelf) Keep(page int32) bool {
	id := s.device.nodes[page]
	if id != none && s.pins[page] == 0 {
		s.device.push(page, s.rank(id))
	}
	return id != none
}

func (s *shelf) Knows(page int32) bool { return s.device.nodes[page] != none }

func (s *shelf) Evictable() int { return s.device.len() }

func (s *shelf) Evict() {
	page := s.device.victim()
	id, r := s.device.nodes[page], s.device.ranks[page]
	if r.class != spare {
		s.clearSlot(r)
	}
	if s.device.nodes[page] == none {
		return // it was of no use without the page that left the host
	}
	f := s.form(id)
	snapshot := f.snapshot
	s.discard(f)
	if r.class == spare || s.slots.Free() == 0 {
		s.cache.lost(id, s.pool)
		return
	}
	slot, _ := s.slots.Alloc()
	f.slot, f.snapshot, s.host.nodes[slot] = slot, snapshot, id
	s.host.push(slot, r)
	s.spilled[slot] = int32(len(s.cache.spills))
	s.cache.spills = append(s.cache.spills, pages.Copy{Pool: s.pool, Page: page, Slot: slot})
}

// clearSlot frees a host slot for a page of some rank, unless all are better used.
func (s *shelf) clearSlot(r rank) {
	slot := s.host.victim()
	if s.slots.Free() > 0 || slot == none {
		return
	}
	if other := s.host.ranks[slot]; other.class < r.class || !r.before(other) {
		id := s.host.nodes[slot]
		s.discard(s.form(id))
		s.cache.lost(id, s.pool)
	}
}

// discard frees the page or slot of a form whose node nothing holds. A page that
// a sequence has kept after leaving is merely forgotten.
func (s *shelf) discard(f *form) {
	if f.page != none {
		s.device.remove(f.page)
		s.device.nodes[f.page] = none
		if s.pages.IsKept(f.page) {
			s.pages.Reclaim(f.page)
		}
	}
	if f.slot != none {
		s.host.remove(f.slot)
		s.cancelSpill(f.slot)
		s.slots.Release(f.slot)
	}
	*f = absent
}

// cancelSpill unlists this step's spill into a slot, if any, so that another can take its place.
func (s *shelf) cancelSpill(slot int32) {
	spills, i := s.cache.spills, s.spilled[slot]
	if int(i) < len(spills) && spills[i].Pool == s.pool && spills[i].Slot == slot {
		last := spills[len(spills)-1]
		spills[i], s.cache.shelf(last.Pool).spilled[last.Slot] = last, i
		s.cache.spills = spills[:len(spills)-1]
	}
}

// claim keeps a form from eviction, and returns its page with a new reference, or none if it is on the host.
func (s *shelf) claim(f *form) int32 {
	if f.page == none {
		s.host.remove(f.slot)
	} else {
		s.device.remove(f.page)
		s.pages.Retain(f.page)
	}
	return f.page
}

// restore brings a claimed form back from the host, and returns its page.
func (s *shelf) restore(id int32) int32 {
	page, err := s.pages.Alloc()
	if err != nil {
		panic("prefix: a hit was resumed with no room for it")
	}
	f := s.form(id)
	s.cache.restores = append(s.cache.restores, pages.Copy{Pool: s.pool, Page: page, Slot: f.slot})
	f.page, f.slot, s.device.nodes[page] = page, none, id
	return page
}

// share offers a node the page that a sequence has computed for it, and returns the one
// that the sequence is to hold: its own, unless the device has one already.
func (s *shelf) share(id, page int32) int32 {
	f := s.form(id)
	if f.page != none {
		s.pages.Release(page)
		return s.claim(f)
	}
	snapshot := f.snapshot
	s.discard(f)
	f.page, f.snapshot, s.device.nodes[page] = page, snapshot, id
	return page
}

// snapshot marks a node's young page as worth keeping.
func (s *shelf) snapshot(id int32) {
	f := s.form(id)
	f.snapshot = f.present()
	if f.page != none && s.device.has(f.page) {
		s.device.remove(f.page)
		s.device.push(f.page, s.rank(id))
	}
}

func (s *shelf) pin(page int32) {
	if s.pins[page]++; s.pins[page] == 1 {
		s.pinned++
		s.device.remove(page)
	}
}

func (s *shelf) unpin(page int32) {
	if s.pins[page]--; s.pins[page] == 0 {
		s.pinned--
		if s.pages.IsKept(page) {
			s.Keep(page)
		}
	}
}
