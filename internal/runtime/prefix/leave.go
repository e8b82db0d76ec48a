package prefix

// Leave lets go of a running sequence's nodes, since its table is about to part from them. It
// publishes nothing more. The pages that it still holds stay shared for as long as the cache knows them.
func (c *Cache) Leave(t *Trail) {
	if t.left {
		return
	}
	c.letGo(t)
	c.tidy(t)
	t.left = true
}

// Disown forgets a page that only a sequence which has left holds, so that it may be rewritten.
// It reports whether there was one to forget. Pinned pages are not given up.
func (c *Cache) Disown(pool int, page int32) bool {
	s := c.shelf(pool)
	id := s.device.nodes[page]
	if id == none || s.pins[page] > 0 || !s.pages.Sole(page) {
		return false
	}
	s.discard(s.form(id))
	c.lost(id, pool)
	return true
}
