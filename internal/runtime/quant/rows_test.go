package quant

import (
	"bytes"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// The bytes are those that docs/ranks.md describes. Folders that exist depend on them.
func TestStoredLayout(t *testing.T) {
	const scale, offset = 0.5, 2
	for bits, codes := range map[int][]byte{4: {0x80, 0x0f}, 8: {0x78, 0x80, 0x87}} {
		group := make([]byte, vec.StoredType(bits).GroupBytes())
		copy(group, append([]byte{0x00, 0x3f, 0x00, 0x40}, codes...))
		stored := model.Matrix{Rows: 2, Cols: 3, DType: vec.StoredType(bits), Data: append(make([]byte, len(group)), group...)}
		coder, got := NewCoder(bits, 3), make([]float32, 3)
		coder.Code(stored, 1)
		coder.Decode(got)
		if want := []float32{offset - 8*scale, offset, offset + 7*scale}; !slices.Equal(got, want) {
			t.Errorf("%d bits: the weights are %v, want %v", bits, got, want)
		}
		stored.StoreRow(0, coder.Codes, coder.Numbers)
		if !bytes.Equal(stored.Band(0, 1).Data, group) {
			t.Errorf("%d bits: the group is stored as %x, want %x", bits, stored.Band(0, 1).Data, group)
		}
	}
}

func TestSizeCountsTrainsAtARank(t *testing.T) {
	shape := &model.Shape{Layers: 1, Hidden: 64, Intermediate: 64, Heads: 1, KVHeads: 1, HeadDim: 64, Vocab: 10}
	plain := SizeOf(shape, nil)
	shape.Ranks, shape.Trains = []int{4, 16}, [][model.Modules]*model.TrainShape{{
		model.Key: {In: []int{64, 1}, Out: []int{1, 64}}, model.Up: {In: []int{8, 8}, Out: []int{8, 8}, Replaces: true},
	}}
	if got := SizeOf(shape, nil); got != plain || plain.Bits != 16 {
		t.Errorf("at rank 16 the trains are as large as the matrix that went, yet %v became %v", plain, got)
	}
	if got, want := SizeAt(shape, nil, 4).Bytes, plain.Bytes-2*12*256; got != want {
		t.Errorf("rank 4 reads %d bytes, want %d", got, want)
	}
}
