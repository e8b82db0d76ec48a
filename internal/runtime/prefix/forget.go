package prefix

import "slices"

// Forget drops the pages of a sequence that has stopped running, with their pins and all
// that follows them. Those that other sequences hold stay.
func (c *Cache) Forget(t *Trail) {
	var nodes []int32
	for i := range t.path {
		id := c.tree.find(&t.path[i].key)
		if id == none {
			break
		}
		nodes = append(nodes, id)
	}
	for i := len(c.pins) - 1; i >= 0; i-- {
		if pinned := c.pins[i].nodes; len(pinned) <= len(nodes) && slices.Equal(pinned, nodes[:len(pinned)]) {
			c.unpin(i)
		}
	}
	if i := slices.IndexFunc(nodes, func(id int32) bool { return !c.tree.at(id).held() }); i >= 0 {
		c.cut(nodes[i])
	}
}
