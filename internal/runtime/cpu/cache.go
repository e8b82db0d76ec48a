package cpu

import (
	"errors"
	"fmt"
	"math"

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

// The forms of a page are numbered: exact, then each cold tier.
const (
	exact    = 0
	maxForms = 1 + pages.MaxTiers
)

func tableOf(chunk *batch.Chunk, form int) []int32 {
	if form == exact {
		return chunk.Exact
	}
	return chunk.Cold[form-1]
}

// cache has a pool for each form. A page holds every layer and KV head in turn,
// so the memory that is touched grows with the pages in use. Each head has its
// keys, then its values.
type cache struct {
	geometry pages.Geometry
	// heads is by layer, then by KV head.
	heads [][]kvHead
	// host is where pages are spilled to.
	pools, host arenas
}

// arenas has a pool for each form.
type arenas [maxForms]arena

// kvHead is the storage of one KV head in one layer.
type kvHead struct {
	keys, values side
	// keyMap is nil when the head is not calibrated.
	keyMap *keyMap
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
	c := cache{geometry: plan.Geometry, heads: make([][]kvHead, len(plan.Heads))}
	codecs := map[sideFormat]*codec.Codec{}
	for layer, heads := range plan.Heads {
		for _, h := range heads {
			var keys, values []*kernel.Format
			for _, pair := range h.Tiers {
				keys, values = append(keys, pair.Keys), append(values, pair.Values)
			}
			dim := layers[layer].HeadDim
			c.heads[layer] = append(c.heads[layer], kvHead{c.addSide(keys, true, dim, codecs), c.addSide(values, false, dim, codecs), newKeyMap(h.Map)})
		}
	}
	return c
}

// addSide makes room in every pool's pages for a side with these tiers.
func (c *cache) addSide(tiers []*kernel.Format, keys bool, dim int, codecs map[sideFormat]*codec.Codec) side {
	coldest, tokens := tiers[len(tiers)-1], c.geometry.PageTokens
	s := side{headDim: dim, code: coldest.ExactCode(), dtype: codec.DType(coldest.ExactCode()), byChannel: keys}
	if coldest.Rotated() {
		s.rotation = codec.NewRotation(coldest.Signs, dim)
	}
	for form := range 1 + c.geometry.Tiers {
		place := place{offset: c.pools[form].pageBytes, bytes: 2 * tokens * dim}
		if form != exact && tiers[form-1].Compressed() {
			key := sideFormat{tiers[form-1], keys, dim}
			if codecs[key] == nil {
				codecs[key] = codec.New(key.format, keys, dim, tokens)
			}
			place.codec, place.bytes = codecs[key], key.format.PackedBytes(dim, tokens)
		}
		s.places[form] = place
		c.pools[form].pageBytes += place.bytes
	}
	return s
}

// stored returns one side of a page of a pool.
func (c *cache) stored(s *side, form int, page int32) []byte {
	pool, place := &c.pools[form], &s.places[form]
	return pool.data[int(page)*pool.pageBytes+place.offset:][:place.bytes]
}

func (c *cache) release() error { return errors.Join(c.pools.release(), c.host.release()) }

func (all *arenas) reserve(counts pages.Counts) error {
	err := all[exact].reserve(counts.Exact)
	for tier, count := range counts.Cold {
		err = errors.Join(err, all[1+tier].reserve(count))
	}
	if err != nil {
		return errors.Join(err, all.release())
	}
	return nil
}

func (all *arenas) counts() pages.Counts {
	counts := pages.Counts{Exact: all[exact].pages}
	for tier := range counts.Cold {
		counts.Cold[tier] = all[1+tier].pages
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
