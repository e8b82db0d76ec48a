// Package attend owns the KV pools on a kernel.Device, and launches the attention
// kernels on them.
package attend

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Cache is the KV cache of one model.
type Cache struct {
	dev   kernel.Device
	entry *kernel.Attention
	shape *model.Shape

	appendRows generated.Append
	encode     generated.Encode
	decode     generated.Decode
	prefill    generated.Prefill
	merge      generated.Merge

	exact, cold                                  pool
	frequencies, queries, partials, stats, lists kernel.Ptr
	owned                                        []kernel.Ptr
	work                                         *work
}

// pool is one part of the arena: [layer][page][KV head].
type pool struct {
	base       kernel.Ptr
	pageBytes  int32
	layerBytes int64
}

func (p pool) layer(layer int) kernel.Ptr { return p.base.Add(int64(layer) * p.layerBytes) }

// New loads the entry's kernels, and allocates all but the pools.
func New(dev kernel.Device, lib *kernel.Library, entry *kernel.Attention, shape *model.Shape, limits batch.Limits) (*Cache, error) {
	c := &Cache{dev: dev, entry: entry, shape: shape}
	if err := c.load(lib); err != nil {
		return nil, err
	}
	c.work = newWork(limits, entry.PageTokens, c.workers(), c.group(), c.prefill.Constants["block_units"])
	if err := c.allocate(limits); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cache) load(lib *kernel.Library) (err error) {
	a := c.entry
	if c.appendRows, err = generated.LoadAppend(c.dev, lib, a.Append); err != nil {
		return err
	}
	if c.decode, err = generated.LoadDecode(c.dev, lib, a.Decode); err != nil {
		return err
	}
	if c.prefill, err = generated.LoadPrefill(c.dev, lib, a.Prefill); err != nil {
		return err
	}
	if c.merge, err = generated.LoadMerge(c.dev, lib, a.Merge); err != nil {
		return err
	}
	sizes := []int{
		c.appendRows.Constants["block_vectors"], c.decode.Constants["warp_heads"], c.prefill.Constants["block_units"],
		c.merge.Constants["block_teams"], c.merge.Constants["team_slots"],
	}
	c.exact.pageBytes = int32(a.Exact.Bytes)
	if a.Cold != nil {
		if c.encode, err = generated.LoadEncode(c.dev, lib, a.Encode); err != nil {
			return err
		}
		c.cold.pageBytes = int32(a.Cold.Bytes)
		sizes = append(sizes, c.encode.Constants["block_tiles"])
	}
	for _, size := range sizes {
		if size <= 0 {
			return fmt.Errorf("the manifest lacks a tile size of %s; run `kerfc build` again", a.Name)
		}
	}
	return nil
}

func (c *Cache) allocate(limits batch.Limits) error {
	heads, headDim := int64(c.shape.Heads), int64(c.shape.HeadDim)
	slots := int64(c.work.maxSlots())
	for _, buffer := range []struct {
		ptr   *kernel.Ptr
		bytes int64
	}{
		{&c.frequencies, 4 * int64(len(c.shape.RopeFrequencies))},
		{&c.queries, 2 * int64(c.work.limits.Rows) * heads * headDim},
		{&c.partials, 4 * slots * heads * headDim},
		{&c.stats, 8 * slots * heads},
		{&c.lists, 4 * int64(cap(c.work.words))},
	} {
		var err error
		if *buffer.ptr, err = c.alloc(buffer.bytes); err != nil {
			return fmt.Errorf("attention buffers for %d rows: %w", limits.Rows, err)
		}
	}
	return c.dev.Write(c.frequencies, asBytes(c.shape.RopeFrequencies))
}

func (c *Cache) alloc(bytes int64) (kernel.Ptr, error) {
	p, err := c.dev.Alloc(bytes)
	if err == nil {
		c.owned = append(c.owned, p)
	}
	return p, err
}

func asBytes[T int32 | float32](words []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}

// PageBytes returns the size of a page of each pool, over all layers and KV heads.
func (c *Cache) PageBytes() (exact, cold int64) {
	heads := int64(c.shape.Layers) * int64(c.shape.KVHeads)
	return heads * int64(c.exact.pageBytes), heads * int64(c.cold.pageBytes)
}

// Reserve allocates the arena that holds both pools.
func (c *Cache) Reserve(geometry pages.Geometry, counts pages.Counts) error {
	if geometry.PageTokens != c.entry.PageTokens || geometry.Compressed != (c.entry.Cold != nil) {
		return fmt.Errorf("the page geometry does not match the kernels of %s", c.entry.Name)
	}
	c.work.geometry = geometry
	exactBytes, coldBytes := c.PageBytes()
	exactBytes, coldBytes = exactBytes*int64(counts.Exact), coldBytes*int64(counts.Cold)
	// Both pools' sizes are multiples of the alignment, so only the start needs slack.
	align := int64(c.entry.Align)
	arena, err := c.alloc(exactBytes + coldBytes + align)
	if err != nil {
		return fmt.Errorf("KV cache: %w", err)
	}
	c.exact.base = arena.Add(-int64(arena) & (align - 1))
	c.cold.base = c.exact.base.Add(exactBytes)
	c.exact.layerBytes, c.cold.layerBytes = exactBytes/int64(c.shape.Layers), coldBytes/int64(c.shape.Layers)
	// Kernels load whole tiles and then hide the unused slots, which checkers
	// would report as reads of uninitialised memory.
	return c.dev.Fill(c.exact.base, exactBytes, 0)
}

// PageAddress returns where one KV head's page lies.
func (c *Cache) PageAddress(cold bool, layer int, page int32, kvHead int) kernel.Ptr {
	p := c.exact
	if cold {
		p = c.cold
	}
	return p.layer(layer).Add((int64(page)*int64(c.shape.KVHeads) + int64(kvHead)) * int64(p.pageBytes))
}

// Queries returns the queries that the last Attend made: [row][head][channel] in
// the keys' exact code, after RoPE, the keys' rotation and the score scale.
func (c *Cache) Queries() kernel.Ptr { return c.queries }

// Close frees the pools and the buffers.
func (c *Cache) Close() error {
	var errs []error
	for _, p := range c.owned {
		errs = append(errs, c.dev.Free(p))
	}
	c.owned = nil
	return errors.Join(errs...)
}
