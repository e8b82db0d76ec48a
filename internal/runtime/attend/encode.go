package attend

import (
	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Finish follows the last layer. A page enters a tier one token before it is read
// there, so a step without prefill can leave all layers' encoding to a few launches.
func (c *Cache) Finish() error {
	if c.Mixed() {
		return nil
	}
	for _, s := range c.stacks {
		if err := c.encode(s, 0, len(s.runs)); err != nil {
			return err
		}
	}
	return nil
}

// encode does the step's jobs for some levels of a stack. The youngest tier goes
// first, because a long chunk takes a page through several.
func (c *Cache) encode(s *stack, first, levels int) error {
	if jobs := s.work.encodes[0]; jobs.count > 0 && s.work.geometry.Tiers > 0 {
		t := &s.tiers[0]
		grid, args := c.transfer(s, t.encode.Kernel, jobs, s.exact.from(first), t.cold.from(first), levels)
		if err := t.encode.Launch(grid, args); err != nil {
			return err
		}
	}
	if len(s.tiers) == 1 {
		return c.summarise(s, s.exact.from(first), first, levels)
	}
	for tier := 1; tier < len(s.tiers); tier++ {
		if err := c.reencode(s, tier, first, first+levels); err != nil {
			return err
		}
	}
	return nil
}

// reencode moves pages into a tier from the one before, for as many levels at a time
// as the scratch holds.
func (c *Cache) reencode(s *stack, tier, first, end int) error {
	restores, encodes := s.work.restores[tier], s.work.encodes[tier]
	if encodes.count == 0 {
		return nil
	}
	from, to := &s.tiers[tier-1], &s.tiers[tier]
	scratch := pool{base: c.scratch, pageBytes: s.exact.pageBytes, levelBytes: int64(encodes.count) * s.pageBytes(Exact)}
	for first < end {
		levels := min(end-first, int(c.scratchBytes/scratch.levelBytes))
		grid, args := c.transfer(s, from.restore.Kernel, restores, scratch, from.cold.from(first), levels)
		if err := from.restore.Launch(grid, generated.RestoreArgs(args)); err != nil {
			return err
		}
		if err := to.encode.Launch(c.transfer(s, to.encode.Kernel, encodes, scratch, to.cold.from(first), levels)); err != nil {
			return err
		}
		if tier == len(s.tiers)-1 {
			if err := c.summarise(s, scratch, first, levels); err != nil {
				return err
			}
		}
		first += levels
	}
	return nil
}

// transfer describes a launch of encode or of restore.
func (c *Cache) transfer(s *stack, k *kernel.Kernel, jobs list, exact, cold pool, levels int) (kernel.Grid, generated.EncodeArgs) {
	grid := kernel.Grid{X: intmath.CeilDiv(jobs.count*s.kvHeads*k.Constants["page_warps"], k.Constants["block_warps"]), Y: 2, Z: levels}
	return grid, generated.EncodeArgs{
		Exact: exact.base, ExactPageBytes: exact.pageBytes, ExactLayerBytes: exact.levelBytes,
		Cold: cold.base, ColdPageBytes: cold.pageBytes, ColdLayerBytes: cold.levelBytes,
		Jobs: s.work.list(jobs), JobCount: int32(jobs.count), KVHeads: int32(s.kvHeads),
	}
}
