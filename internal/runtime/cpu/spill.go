package cpu

import (
	"errors"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// ReserveHost implements backend.Spiller. Here the host's pools are simply more memory.
func (b *Backend) ReserveHost(slots pages.Counts) error {
	c := &b.cache
	if !c.reserved() || c.host.counts() != (pages.Counts{}) {
		return errors.New("the host cache is reserved once, after the KV cache")
	}
	for form := range c.host {
		c.host[form].pageBytes = c.pools[form].pageBytes
	}
	return c.host.reserve(slots)
}

func (c *cache) copyPages(step *batch.Step) {
	for _, p := range step.Spills {
		copy(c.host[arenaOf(p.Pool)].page(p.Slot), c.pools[arenaOf(p.Pool)].page(p.Page))
	}
	for _, p := range step.Restores {
		copy(c.pools[arenaOf(p.Pool)].page(p.Page), c.host[arenaOf(p.Pool)].page(p.Slot))
	}
}

func (a *arena) page(page int32) []byte { return a.data[int(page)*a.pageBytes:][:a.pageBytes] }
