package attend

import (
	"math"
	"math/bits"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

const warpLanes = 32

// Prepare uploads a step's work lists. rows is the step's rows and any padding.
func (c *Cache) Prepare(step *batch.Step, rows int) error {
	if err := c.work.plan(step, rows); err != nil {
		return err
	}
	return c.dev.Write(c.lists, asBytes(c.work.words))
}

// Attend launches one layer's attention for the prepared step. qkv is f32
// [row][query, key and value heads][channel] before RoPE, and out is bf16
// [row][head][channel]. When every chunk has one token, the launches depend on
// the row count alone, so a graph of them serves every such step.
func (c *Cache) Attend(layer int, qkv, out kernel.Ptr) error {
	if err := c.launchAppend(layer, qkv); err != nil {
		return err
	}
	if c.work.tasks.count > 0 {
		if err := c.launchEncode(layer, 1); err != nil {
			return err
		}
		if err := c.launchPrefill(layer); err != nil {
			return err
		}
	}
	if c.work.decodes > 0 || c.work.tasks.count == 0 {
		if err := c.launchDecode(layer); err != nil {
			return err
		}
	}
	return c.launchMerge(out)
}

// Finish follows the last layer. A token reads its own page exact, so a step
// without prefill can leave all layers' encoding to this one launch.
func (c *Cache) Finish() error {
	if c.work.tasks.count > 0 {
		return nil
	}
	return c.launchEncode(0, c.shape.Layers)
}

func (c *Cache) list(l list) kernel.Ptr { return c.lists.Add(4 * int64(l.start)) }

func (c *Cache) group() int { return c.shape.Heads / c.shape.KVHeads }

// workerWarps is the number of warps that read one segment, for all heads.
func (c *Cache) workerWarps() int {
	return c.shape.KVHeads * ceilDiv(c.group(), c.decode.Constants["warp_heads"])
}

// workers is as many as fit in one block on each multiprocessor.
func (c *Cache) workers() int {
	return max(1, c.dev.Info().Multiprocessors*c.decode.Threads/warpLanes/c.workerWarps())
}

func (c *Cache) launchAppend(layer int, qkv kernel.Ptr) error {
	rows, vectors := c.work.rows, c.appendRows.Constants["block_vectors"]
	grid := kernel.Grid{X: ceilDiv(rows*c.shape.Heads, vectors) + 2*ceilDiv(rows*c.shape.KVHeads, vectors)}
	return c.appendRows.Launch(grid, generated.AppendArgs{
		QKV: qkv, Places: c.list(c.work.places), Frequencies: c.frequencies, Queries: c.queries,
		Exact: c.exact.layer(layer), ExactPageBytes: c.exact.pageBytes,
		Rows: int32(rows), KVHeads: int32(c.shape.KVHeads), Group: int32(c.group()),
		Scale: c.shape.ScoreScale * math.Log2E,
	})
}

func (c *Cache) launchEncode(firstLayer, layers int) error {
	jobs := c.work.jobs
	if jobs.count == 0 {
		return nil
	}
	tiles := jobs.count * c.shape.KVHeads * c.entry.PageTokens / kernel.TileTokens
	grid := kernel.Grid{X: ceilDiv(tiles, c.encode.Constants["block_tiles"]), Y: 2, Z: layers}
	return c.encode.Launch(grid, generated.EncodeArgs{
		Exact: c.exact.layer(firstLayer), ExactPageBytes: c.exact.pageBytes, ExactLayerBytes: c.exact.layerBytes,
		Cold: c.cold.layer(firstLayer), ColdPageBytes: c.cold.pageBytes, ColdLayerBytes: c.cold.layerBytes,
		Jobs: c.list(jobs), JobCount: int32(jobs.count), KVHeads: int32(c.shape.KVHeads),
	})
}

func (c *Cache) launchPrefill(layer int) error {
	w := c.work
	return c.prefill.Launch(kernel.Grid{X: w.tasks.count * c.shape.KVHeads}, generated.PrefillArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: c.exact.layer(layer), ExactPageBytes: c.exact.pageBytes,
		Cold: c.cold.layer(layer), ColdPageBytes: c.cold.pageBytes,
		Tables: c.list(w.tables), Tasks: c.list(w.tasks),
		KVHeads: int32(c.shape.KVHeads), Group: int32(c.group()),
		SinkPages: int32(w.geometry.SinkPages), RecentPages: int32(w.geometry.RecentPages),
	})
}

func (c *Cache) launchDecode(layer int) error {
	w := c.work
	grid := kernel.Grid{X: ceilDiv(w.workers*c.workerWarps(), c.decode.Threads/warpLanes)}
	return c.decode.Launch(grid, generated.DecodeArgs{
		Queries: c.queries, Partials: c.partials, Stats: c.stats,
		Exact: c.exact.layer(layer), ExactPageBytes: c.exact.pageBytes,
		Cold: c.cold.layer(layer), ColdPageBytes: c.cold.pageBytes,
		Tables: c.list(w.tables), Segments: c.list(w.segments), Shares: c.list(w.shares),
		Workers: int32(w.workers), KVHeads: int32(c.shape.KVHeads), Group: int32(c.group()),
	})
}

func (c *Cache) launchMerge(out kernel.Ptr) error {
	rows, blockTeams := c.work.rows, c.merge.Constants["block_teams"]
	// Enough teams to read an even share of the workers' slots in one pass.
	teams := min(ceilDiv(c.work.workers/rows+2, c.merge.Constants["team_slots"]), blockTeams)
	shift := bits.Len(uint(teams - 1))
	grid := kernel.Grid{X: ceilDiv(rows*c.shape.Heads<<shift, blockTeams)}
	return c.merge.Launch(grid, generated.MergeArgs{
		Partials: c.partials, Stats: c.stats, Slots: c.list(c.work.slots), Out: out,
		Rows: int32(rows), Heads: int32(c.shape.Heads), TeamShift: int32(shift),
	})
}
