package dense

import (
	"bytes"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
)

func packed(source Source, bits int) []byte {
	m := source.At(0, bits)
	data := make([]byte, m.Bytes())
	packPanels(data, source, bits, 0, m.panels())
	return data
}

func oddLayer() model.Layer {
	return model.Random(&model.Shape{Layers: 1, Hidden: 75, Intermediate: 32, Heads: 1, KVHeads: 1, HeadDim: 16, Vocab: 4}, 1).Layers[0]
}

func TestStoredCodesPackAsRoundingDoes(t *testing.T) {
	l := oddLayer()
	for _, bits := range []int{4, 8} {
		if !bytes.Equal(packed(Stack(quant.Store(l.Gate, bits), quant.Store(l.Up, bits)), bits), packed(Stack(l.Gate, l.Up), bits)) {
			t.Errorf("%d bits: the bytes differ", bits)
		}
	}
}

func TestReplacedMatricesPackAsZeros(t *testing.T) {
	l := oddLayer()
	replaced, zeros := l.Up, l.Up
	replaced.Data, zeros.Data = nil, make([]byte, len(l.Up.Data))
	if !bytes.Equal(packed(Interleave(l.Gate, replaced), Wide), packed(Interleave(l.Gate, zeros), Wide)) {
		t.Error("16 bits: the bytes differ")
	}
	for _, bits := range []int{4, 8} {
		data := packed(Stack(l.Gate, replaced), bits)
		for slab := range slices.Chunk(data[len(data)/2:], slabBytes(bits)) {
			if slices.Max(slab[codeBytes(bits):]) != 0 {
				t.Errorf("%d bits: a scale or an offset is not zero", bits)
			}
		}
	}
}
