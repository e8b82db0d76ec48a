package cpu

import (
	"encoding/binary"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// blockTokens is how many tokens of a page attention takes at once.
const blockTokens = vec.Block

// side is how one head's keys, or its values, are stored.
type side struct {
	headDim int
	// code and dtype are those of 16-bit pages.
	code  kernel.Code
	dtype vec.DType
	// byChannel lays each block of a 16-bit page out channel after channel, which
	// lets one register hold the scores of many tokens.
	byChannel bool
	rotation  *codec.Rotation
	// exactArena is the first of its arenas, and places is by form.
	exactArena int
	places     [maxForms]place
}

// place is a side's part of the pages of one pool.
type place struct {
	offset, bytes int
	// codec is nil if the pages are 16-bit.
	codec *codec.Codec
}

// locate returns the index of a token's first channel in a 16-bit page, and the step to the next.
func (s *side) locate(token int) (first, step int) {
	if s.byChannel {
		return token/blockTokens*blockTokens*s.headDim + token%blockTokens, blockTokens
	}
	return token * s.headDim, 1
}

// put writes one token of a 16-bit page.
func (s *side) put(page []byte, token int, y []float32) {
	first, step := s.locate(token)
	for d, v := range y {
		binary.LittleEndian.PutUint16(page[2*(first+d*step):], codec.Narrow(s.code, v))
	}
}

// readPage fills the worker's page with a side's values, in the exact code.
func (w *worker) readPage(s *side, form int, stored []byte) {
	if c := s.places[form].codec; c != nil {
		c.Decode(w.page, stored, w.scratch)
		codec.Round(s.code, w.page)
		return
	}
	if !s.byChannel {
		vec.Widen(w.page, stored, s.dtype)
		return
	}
	size := blockTokens * s.headDim
	for first := 0; first < len(w.page); first += size {
		vec.Widen(w.byChannel[:size], stored[2*first:], s.dtype)
		for i, v := range w.byChannel[:size] {
			w.page[first+i%blockTokens*s.headDim+i/blockTokens] = v
		}
	}
}

// writePage stores the worker's page.
func (w *worker) writePage(s *side, form int, stored []byte) {
	if c := s.places[form].codec; c != nil {
		c.Encode(stored, w.page, w.scratch)
		return
	}
	for token := range w.cache.geometry.PageTokens {
		s.put(stored, token, w.page[token*s.headDim:][:s.headDim])
	}
}

// encodePage makes one KV head of a page in the current form, from the form before.
func (w *worker) encodePage(task int) {
	fill, head := w.fills()[task/w.block.KVHeads], w.kvHead(task%w.block.KVHeads)
	w.page = w.page[:w.cache.geometry.PageTokens*w.block.HeadDim]
	for _, s := range [...]*side{&head.keys, &head.values} {
		w.readPage(s, w.form-1, w.cache.stored(s, w.form-1, fill.from))
		w.writePage(s, w.form, w.cache.stored(s, w.form, fill.to))
	}
}

// fills lists the pages that the current layer makes in the current form.
func (b *Backend) fills() []fill { return b.plan.fills[b.kvHead(0).keys.exactArena+b.form] }

// kvHead returns the storage of one of the KV heads that the current layer reads.
func (b *Backend) kvHead(head int) *kvHead { return &b.cache.heads[b.block.owner][head] }
