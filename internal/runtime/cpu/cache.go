package cpu

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/edsrzf/mmap-go"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// The forms of a page are numbered: exact, then each cold tier. So are the
// arenas, after which come those of the sliding pools.
const (
	exact    = 0
	maxForms = pages.Forms
)

func arenaOf(pool int) int {
	if pages.Slides(pool) {
		return maxForms + 1 + pages.TierOf(pool)
	}
	return 1 + pool
}

func tableOf(chunk *batch.Chunk, arena int) []int32 {
	switch {
	case arena == exact:
		return chunk.Exact
	case arena < maxForms:
		return chunk.Cold[arena-1]
	}
	return chunk.Sliding[arena-maxForms]
}

// cache has an arena for each pool. A page holds each of the pool's layers and KV heads
// in turn, so the memory that is touched grows with the pages in use. Each head has its
// keys, then its values, then any summary.
type cache struct {
	geometry pages.Geometry
	sparsity pages.Sparsity
	// heads is by layer, then by KV head.
	heads [][]kvHead
	// host is where pages are spilled to.
	pools, host arenas
}

type arenas [pages.MaxPools]arena

// kvHead is the storage of one KV head in one layer.
type kvHead struct {
	// layer and number place the head in the whole model, of which this may be a shard.
	layer, number int
	keys, values  side
	// keyMap is nil when the head is not calibrated.
	keyMap *keyMap
	// summary is its place in the coldest pool, which is empty unless the head selects.
	summary place
}

// arena is one pool.
type arena struct {
	data             mmap.MMap
	pages, pageBytes int
}

// sideFormat is a format for keys, or for values. Heads share its tables.
type sideFormat struct {
	format *kernel.Format
	keys   bool
	dim    int
}

func newCache(plan *kvplan.Plan, layers []model.Attention) cache {
	c := cache{geometry: plan.Geometry, sparsity: plan.Sparsity, heads: make([][]kvHead, len(plan.Heads))}
	codecs := map[sideFormat]*codec.Codec{}
	for layer, heads := range plan.Heads {
		for i, h := range heads {
			var keys, values []*kernel.Format
			for _, pair := range h.Tiers {
				keys, values = append(keys, pair.Keys), append(values, pair.Values)
			}
			l := &layers[layer]
			head := kvHead{keys: c.addSide(keys, true, l, codecs), values: c.addSide(values, false, l, codecs), keyMap: newKeyMap(h.Map)}
			head.layer, head.number = layer, plan.HeadNumber(layer, i)
			if pool := &c.pools[arenaOf(c.geometry.Coldest())]; h.Selects {
				head.summary = place{offset: pool.pageBytes, bytes: kernel.SummaryBytes(l.HeadDim)}
				pool.pageBytes += head.summary.bytes
			}
			c.heads[layer] = append(c.heads[layer], head)
		}
	}
	return c
}

// addSide makes room in the pages of a layer's pools for a side with these tiers.
func (c *cache) addSide(tiers []*kernel.Format, keys bool, l *model.Attention, codecs map[sideFormat]*codec.Codec) side {
	coldest, tokens, dim := tiers[len(tiers)-1], c.geometry.PageTokens, l.HeadDim
	s := side{headDim: dim, code: coldest.ExactCode(), dtype: codec.DType(coldest.ExactCode()), byChannel: keys}
	if coldest.Rotated() {
		s.rotation = codec.NewRotation(coldest.Signs, dim)
	}
	s.exactArena = arenaOf(c.geometry.PoolOf(pages.ExactPool, l.Window))
	for form := range 1 + c.geometry.Tiers {
		if !slices.Contains(c.geometry.Pools(), c.geometry.PoolOf(form-1, l.Window)) {
			break // the window does not reach this tier
		}
		pool := &c.pools[s.exactArena+form]
		place := place{offset: pool.pageBytes, bytes: 2 * tokens * dim}
		if form != exact && tiers[form-1].Compressed() {
			key := sideFormat{tiers[form-1], keys, dim}
			if codecs[key] == nil {
				codecs[key] = codec.New(key.format, keys, dim, tokens)
			}
			place.codec, place.bytes = codecs[key], key.format.PackedBytes(dim, tokens)
		}
		s.places[form] = place
		pool.pageBytes += place.bytes
	}
	return s
}

// stored returns one side of a page of a pool.
func (c *cache) stored(s *side, form int, page int32) []byte {
	pool, place := &c.pools[s.exactArena+form], &s.places[form]
	return pool.data[int(page)*pool.pageBytes+place.offset:][:place.bytes]
}

func (c *cache) release() error { return errors.Join(c.pools.release(), c.host.release()) }

func (c *cache) reserved() bool { return c.pools.counts() != pages.Counts{} }

// suits reports whether there are pages for a token, and none in a pool that is not in use.
func (c *cache) suits(counts pages.Counts) bool {
	stray := func(pool int) bool { return *counts.Of(pool) != 0 && !slices.Contains(c.geometry.Pools(), pool) }
	return counts.Covers(c.geometry.Needs(1)) && !slices.ContainsFunc(pages.AllPools(), stray)
}

func (all *arenas) reserve(counts pages.Counts) (err error) {
	for _, pool := range pages.AllPools() {
		err = errors.Join(err, all[arenaOf(pool)].reserve(*counts.Of(pool)))
	}
	if err != nil {
		return errors.Join(err, all.release())
	}
	return nil
}

func (all *arenas) counts() (counts pages.Counts) {
	for _, pool := range pages.AllPools() {
		*counts.Of(pool) = all[arenaOf(pool)].pages
	}
	return counts
}

func (all *arenas) release() (err error) {
	for form := range all {
		err = errors.Join(err, all[form].release())
	}
	return err
}

func (a *arena) reserve(count int) error {
	const slack = max(vec.Slack, codec.Slack)
	if count == 0 {
		return nil
	}
	if count < 0 || count > math.MaxInt32 || a.pageBytes == 0 || count > (math.MaxInt-slack)/a.pageBytes {
		return fmt.Errorf("cannot reserve %d pages for the KV cache", count)
	}
	size := count*a.pageBytes + slack
	data, err := vmem.Zeros(size)
	if err != nil {
		return fmt.Errorf("cannot reserve %d bytes for the KV cache: %w", size, err)
	}
	a.data, a.pages = data, count
	return nil
}

func (a *arena) release() error {
	if a.data == nil {
		return nil
	}
	a.pages = 0
	return a.data.Unmap()
}
