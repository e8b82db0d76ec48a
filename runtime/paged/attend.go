package paged

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	warpLanes = 32
	// vectorAlign is the widest access that a kernel makes.
	vectorAlign = 16
	// mostJoinedByDecode is the most workers for a row with which decode joins their results sooner than merge.
	mostJoinedByDecode = 12
)

// Attend queues one layer's part of the prepared step. It stores the rows' keys and values,
// compresses the pages that they fill, and attends each row to its sequence up to itself.
//
// qkv is float32 [row][query heads, then key heads, then value heads][channel], and out receives
// bfloat16 [row][query head][channel]. Both are aligned to 16 bytes. Query head h reads KV head h / group.
//
// Attend does nothing but launch, so a graph can capture it. The graph serves every later step
// with as many chunks and as many rows.
func (c *Cache) Attend(layer int, qkv, out kernel.Ptr) error {
	switch {
	case c.owned == nil:
		return errClosed
	case c.step.rows == 0:
		return errors.New("no step is prepared")
	case layer < 0 || layer >= c.config.Layers:
		return fmt.Errorf("there is no layer %d among %d", layer, c.config.Layers)
	case qkv == 0 || out == 0 || (qkv|out)%vectorAlign != 0:
		return fmt.Errorf("qkv is %#x and out is %#x, and both must be addresses aligned to %d bytes", qkv, out, vectorAlign)
	}
	cold, rings := c.cold.Add(int64(layer*c.coldLayerBytes())), c.rings.Add(int64(layer*c.ringLayerBytes()))
	if c.step.decodes() {
		if err := c.store(qkv, out, rings, cold, c.step.sequences); err != nil {
			return err
		}
		return c.decode(out, rings, cold)
	}
	// A chunk reads more exact pages than a seat has, so it works on copies.
	if err := c.copyPages(c.loads, rings, c.chunks); err != nil {
		return err
	}
	if err := c.store(qkv, out, c.chunks, cold, c.chunkPages(c.step.sequences, c.step.rows)); err != nil {
		return err
	}
	if err := c.copyPages(c.saves, c.chunks, rings); err != nil {
		return err
	}
	return c.prefill(out, cold)
}

func (c *Cache) outRowBytes() int32 { return int32(2 * c.heads() * c.entry.HeadDim) }
func (c *Cache) softcap() float32   { return float32(c.entry.SoftCap * math.Log2E) }

// workerWarps is the number of warps that read one segment, for all heads.
func (c *Cache) workerWarps() int {
	return c.config.KVHeads * ceilDiv(c.entry.Group, c.kernels.decode.Constants["warp_heads"])
}

func (c *Cache) copyPages(moves, source, target kernel.Ptr) error {
	return c.kernels.copyPages.Launch(kernel.Grid{X: c.step.sequences * c.ringPages(), Y: c.config.KVHeads}, generated.CopyPagesArgs{
		Source: source, Target: target, Moves: moves, PageBytes: int32(c.entry.Exact.Bytes), KVHeads: int32(c.config.KVHeads),
	})
}

// store appends the rows to exact pages, and encodes those that are then full.
func (c *Cache) store(qkv, out, exact, cold kernel.Ptr, jobs int) error {
	a, rows, kvHeads, vectors := &c.entry, c.step.rows, c.config.KVHeads, c.kernels.appendRows.Constants["block_vectors"]
	head := func(head int) kernel.Ptr { return qkv.Add(int64(4 * head * a.HeadDim)) }
	err := c.kernels.appendRows.Launch(kernel.Grid{X: ceilDiv(rows*c.heads(), vectors) + 2*ceilDiv(rows*kvHeads, vectors)}, generated.AppendArgs{
		SourceQueries: qkv, SourceKeys: head(c.heads()), SourceValues: head(c.heads() + kvHeads),
		SourceRowBytes: int32(4 * (c.heads() + 2*kvHeads) * a.HeadDim), Places: c.places,
		Frequencies: c.frequencies, Axes: c.axes, RopePlaces: c.ropePlaces, RopeSpan: int32(len(c.config.RopeFrequencies)), RopeScale: 1,
		Queries: c.queries, Exact: exact, ExactPageBytes: int32(a.Exact.Bytes), Rows: int32(rows), KVHeads: int32(kvHeads), Group: int32(a.Group),
		Scale: float32(cmp.Or(a.ScoreScale, 1/math.Sqrt(float64(a.HeadDim))) * math.Log2E), Out: out, OutRowBytes: c.outRowBytes(),
	})
	if err != nil {
		return err
	}
	k := c.kernels.encode
	return k.Launch(kernel.Grid{X: ceilDiv(jobs*kvHeads*k.Constants["page_warps"], k.Constants["block_warps"]), Y: 2}, generated.EncodeArgs{
		Exact: exact, ExactPageBytes: int32(a.Exact.Bytes), Cold: cold, ColdPageBytes: int32(a.Cold.Bytes),
		Jobs: c.jobs, JobCount: int32(jobs), KVHeads: int32(kvHeads),
	})
}

func (c *Cache) decode(out, rings, cold kernel.Ptr) error {
	k, levels := c.kernels.decode, 0
	if c.workers <= mostJoinedByDecode*c.step.rows {
		levels = ceilDiv(bits.Len(uint(c.workers)), k.Constants["join_shift"])
	}
	err := k.Launch(kernel.Grid{X: ceilDiv(c.workers*c.workerWarps(), k.Threads/warpLanes)}, generated.DecodeArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: rings, ExactPageBytes: int32(c.entry.Exact.Bytes), Cold: cold, ColdPageBytes: int32(c.entry.Cold.Bytes),
		Tables: c.tables, Segments: c.segments, Shares: c.shares, Workers: int32(c.workers),
		KVHeads: int32(c.config.KVHeads), Group: int32(c.entry.Group), Softcap: c.softcap(),
		Arrivals: c.arrivals, JoinLevels: int32(levels), Out: out, OutRowBytes: c.outRowBytes(),
	})
	if err != nil || levels > 0 {
		return err
	}
	return c.merge(out, c.workers/c.step.rows+2)
}

func (c *Cache) prefill(out, cold kernel.Ptr) error {
	const forever = 1 << 24
	k, coldAge := c.kernels.prefill, int32(c.recentPages+1)
	grid := kernel.Grid{X: c.taskCount(c.step.sequences, c.step.rows) * c.config.KVHeads, Y: k.Constants["slices"]}
	err := k.Launch(grid, generated.PrefillArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: c.chunks, ExactPageBytes: int32(c.entry.Exact.Bytes), Cold: cold, ColdPageBytes: int32(c.entry.Cold.Bytes),
		Tables: c.tables, Tasks: c.tasks, KVHeads: int32(c.config.KVHeads), Group: int32(c.entry.Group),
		SinkPages: int32(c.sinkPages), ExactAge: coldAge, ColdAge: coldAge, ColdEndAge: forever,
		Window: int32(c.entry.Window), Softcap: c.softcap(), RowSlots: 1, Out: out, OutRowBytes: c.outRowBytes(),
	})
	if err != nil || k.Constants["finishes"] > 0 {
		return err
	}
	return c.merge(out, 1)
}

// merge takes enough teams to read that many slots of a row in one pass.
func (c *Cache) merge(out kernel.Ptr, slots int) error {
	k := c.kernels.merge
	shift := bits.Len(uint(min(ceilDiv(slots, k.Constants["team_slots"]), k.Constants["block_teams"]) - 1))
	return k.Launch(kernel.Grid{X: ceilDiv(c.step.rows*c.heads()<<shift, k.Constants["block_teams"])}, generated.MergeArgs{
		Partials: c.partials, Stats: c.stats, Slots: c.slots, Out: out, OutRowBytes: c.outRowBytes(),
		Rows: int32(c.step.rows), Heads: int32(c.heads()), TeamShift: int32(shift),
	})
}
