package attend

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Exact stands for the exact pool where a tier is asked for.
const Exact = -1

// pool is a stack's part of the arena for one tier: [level][page][KV head].
type pool struct {
	tier              int
	base              kernel.Ptr
	pageBytes         int32
	levelBytes, align int64
}

func (p pool) level(level int) kernel.Ptr { return p.base.Add(int64(level) * p.levelBytes) }

// from returns the pool without its first levels.
func (p pool) from(level int) pool {
	p.base = p.level(level)
	return p
}

func (s *stack) pool(tier int) *pool {
	if tier == Exact {
		return &s.exact
	}
	return &s.tiers[tier].cold
}

// pageBytes is the size of a page over the KV heads of one run.
func (s *stack) pageBytes(tier int) int64 { return int64(s.kvHeads) * int64(s.pool(tier).pageBytes) }

// PageBytes returns the size of a page of a pool, over all its layers and KV heads.
func (c *Cache) PageBytes(pool int) (bytes int64) {
	for _, s := range c.stacks {
		for _, p := range s.pools {
			if s.work.poolOf(p.tier) == pool {
				bytes += int64(len(s.runs)*s.kvHeads) * int64(p.pageBytes)
			}
		}
	}
	return bytes
}

// region is the place of a pool, from the arena's aligned start.
type region struct {
	*pool
	offset, bytes int64
}

// layOut sizes the pools and puts them end to end. A pool's size is a multiple of its
// alignment, so with the most aligned first there is no gap.
func (c *Cache) layOut(counts pages.Counts) (regions []region, bytes int64) {
	for _, s := range c.stacks {
		for _, p := range s.pools {
			p.levelBytes = int64(*counts.Of(s.work.poolOf(p.tier))) * int64(s.kvHeads) * int64(p.pageBytes)
			regions = append(regions, region{pool: p, bytes: int64(len(s.runs)) * p.levelBytes})
		}
	}
	slices.SortStableFunc(regions, func(x, y region) int { return cmp.Compare(y.align, x.align) })
	for i := range regions {
		regions[i].offset = bytes
		bytes += regions[i].bytes
	}
	return regions, bytes
}

// Reserve allocates the one arena that holds all pools.
func (c *Cache) Reserve(counts pages.Counts) error {
	regions, bytes := c.layOut(counts)
	align := regions[0].align
	arena, err := c.alloc(bytes + align)
	if err != nil {
		return fmt.Errorf("KV cache: %w", err)
	}
	c.counts = counts
	start := arena.Add(-int64(arena) & (align - 1))
	for _, r := range regions {
		r.base = start.Add(r.offset)
	}
	// Kernels load whole tiles and then hide the unused slots, which checkers
	// would report as reads of uninitialised memory.
	for _, s := range c.stacks {
		if err := c.dev.Fill(s.exact.base, int64(len(s.runs))*s.exact.levelBytes, 0); err != nil {
			return err
		}
	}
	return nil
}

// PageAddress returns where one KV head's page lies, in a cold tier or in the Exact pool.
func (c *Cache) PageAddress(tier, layer int, page int32, kvHead int) kernel.Ptr {
	r := c.runOf(layer, kvHead)
	return r.address(r.pool(tier), page, kvHead)
}

// SummaryAddress returns where the summary of a page of the coldest pool lies, for a KV head that selects.
func (c *Cache) SummaryAddress(layer int, page int32, kvHead int) kernel.Ptr {
	r := c.runOf(layer, kvHead)
	return r.address(&r.summaries, page, kvHead)
}

func (c *Cache) runOf(layer, kvHead int) *run {
	runs := c.runs[layer]
	return runs[slices.IndexFunc(runs, func(r *run) bool { return kvHead < r.firstKVHead+r.kvHeads })]
}

func (r *run) address(p *pool, page int32, kvHead int) kernel.Ptr {
	return p.level(r.level).Add((int64(page)*int64(r.kvHeads) + int64(kvHead-r.firstKVHead)) * int64(p.pageBytes))
}
