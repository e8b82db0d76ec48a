package paged

import (
	"cmp"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

// buffers has the names of the kernels' parameters, which describe them.
type buffers struct {
	// cold and rings are [layer][page][KV head]. Layers take turns with all the others.
	cold, rings, chunks                                                            kernel.Ptr
	queries, partials, stats, arrivals, frequencies, axes                          kernel.Ptr
	inputs                                                                         kernel.Ptr
	places, ropePlaces, tables, jobs, slots, segments, shares, tasks, loads, saves kernel.Ptr
	// owned is nil once the cache is closed.
	owned []kernel.Ptr
}

// leastFrequencies is how many append reads, even if it turns nothing.
const leastFrequencies = 4

func (c *Cache) coldLayerBytes() int { return c.config.Blocks * c.config.KVHeads * c.entry.Cold.Bytes }
func (c *Cache) ringLayerBytes() int { return c.exactBytes(c.config.Seats * c.ringPages()) }

func (c *Cache) exactBytes(pages int) int { return pages * c.config.KVHeads * c.entry.Exact.Bytes }

// chunkPages and taskCount are the sizes that list_prefill asks for.
func (c *Cache) chunkPages(sequences, rows int) int {
	return sequences*(c.ringPages()+1) + rows/c.entry.PageTokens
}

func (c *Cache) taskCount(sequences, rows int) int {
	return (rows/kernel.TileTokens+2*sequences)*c.entry.Group/c.kernels.prefill.Constants["block_units"] + sequences
}

func (c *Cache) allocate() error {
	rows, span := c.config.MaxRows, max(len(c.config.RopeFrequencies), leastFrequencies)
	sequences := min(c.config.Seats, rows)
	results, chunkPages := max(rows, sequences+c.workers)*c.heads(), c.chunkPages(sequences, rows)
	for _, buffer := range []struct {
		ptr   *kernel.Ptr
		bytes int
	}{
		{&c.cold, c.config.Layers * c.coldLayerBytes()}, {&c.rings, c.config.Layers * c.ringLayerBytes()}, {&c.chunks, c.exactBytes(chunkPages)},
		{&c.queries, 2 * rows * c.heads() * c.entry.HeadDim},
		{&c.partials, 4 * results * c.entry.HeadDim}, {&c.stats, 8 * results}, {&c.arrivals, 4 * results},
		{&c.frequencies, 4 * span}, {&c.axes, span}, {&c.inputs, 4 * c.inputWords(sequences)},
		{&c.places, 8 * rows}, {&c.ropePlaces, 16 * rows}, {&c.slots, 8 * rows}, {&c.tables, 8 * sequences * c.width}, {&c.jobs, 8 * chunkPages},
		{&c.segments, 32 * (sequences + c.workers)}, {&c.shares, 8 * c.workers}, {&c.tasks, 32 * c.taskCount(sequences, rows)},
		{&c.loads, 8 * sequences * c.ringPages()}, {&c.saves, 8 * sequences * c.ringPages()},
	} {
		var err error
		if *buffer.ptr, err = c.zeros(int64(buffer.bytes)); err != nil {
			return err
		}
	}
	return c.dev.Write(c.frequencies, asBytes(c.config.RopeFrequencies))
}

// zeros aligns as pages ask. Kernels load whole tiles, and count on the arrivals being zero.
func (c *Cache) zeros(bytes int64) (kernel.Ptr, error) {
	const allocAlign = 256
	align := int64(c.entry.Align)
	p, err := c.dev.Alloc(bytes + max(0, align-allocAlign))
	if err != nil {
		return 0, err
	}
	c.owned = append(c.owned, p)
	p = p.Add(-int64(p) & (align - 1))
	return p, c.dev.Fill(p, bytes, 0)
}

// Close frees the cache's memory. It must come before the device is closed.
func (c *Cache) Close() (err error) {
	for _, p := range c.owned {
		err = cmp.Or(err, c.dev.Free(p))
	}
	c.owned = nil
	return err
}

func asBytes[T int32 | float32](words []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}
