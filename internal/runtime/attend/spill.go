package attend

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// hostPool is a pool's slots in host memory. A slot holds a page as [stack][level][KV head],
// with each stack's summaries after its pages.
type hostPool struct {
	memory    kernel.HostMemory
	slotBytes int64
}

// ReserveHost allocates slots in host memory for the pages of each pool.
func (c *Cache) ReserveHost(slots pages.Counts) (err error) {
	for _, pool := range c.geometry.Pools() {
		host := &c.host[pool-pages.FirstPool]
		if host.slotBytes = c.PageBytes(pool); *slots.Of(pool) == 0 {
			continue
		}
		if host.memory, err = c.dev.NewHostMemory(int64(*slots.Of(pool)) * host.slotBytes); err != nil {
			return err
		}
	}
	c.hostSlots = slots
	return nil
}

// CopyPages queues a step's spills and then its restores, with one copy for each page and stack.
func (c *Cache) CopyPages(step *batch.Step) error {
	if err := step.CheckCopies(c.counts, c.hostSlots); err != nil {
		return err
	}
	if err := c.copyPages(step.Spills, kernel.HostMemory.Save); err != nil {
		return err
	}
	return c.copyPages(step.Restores, func(host kernel.HostMemory, offset int64, rows kernel.Rows) error { return host.Load(rows, offset) })
}

func (c *Cache) copyPages(copies []batch.PageCopy, move func(kernel.HostMemory, int64, kernel.Rows) error) error {
	for _, p := range copies {
		host := &c.host[p.Pool-pages.FirstPool]
		offset := int64(p.Slot) * host.slotBytes
		for _, s := range c.stacks {
			for _, part := range s.pools {
				if s.work.poolOf(part.tier) != p.Pool {
					continue
				}
				bytes := int64(s.kvHeads) * int64(part.pageBytes)
				rows := kernel.Rows{First: part.base.Add(int64(p.Page) * bytes), Bytes: bytes, Count: int64(len(s.runs)), Step: int64(*c.counts.Of(p.Pool))}
				if err := move(host.memory, offset, rows); err != nil {
					return err
				}
				offset += rows.Count * bytes
			}
		}
	}
	return nil
}
