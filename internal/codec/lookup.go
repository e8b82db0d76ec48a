package codec

import (
	"encoding/binary"
	"unsafe"
)

// channels is what one look-up yields.
type channels interface {
	[1]float32 | [2]float32 | [4]float32
}

// table maps a few adjacent indices of a codebook, eight bits at most, to their
// entries. Rows repeat, so that bits above those indices need no masking.
type table[T channels] struct {
	rows [256]T
	bits uint
}

// newLookup returns a function that writes the entries that a bit string names.
// Narrow indices are looked up several at a time.
func newLookup(entries []float32, bits, dims int) func(dst []float32, packed []byte) {
	switch {
	case bits*4/dims <= 8:
		return newTable[[4]float32](entries, bits, dims).unpack
	case bits*2/dims <= 8:
		return newTable[[2]float32](entries, bits, dims).unpack
	default:
		return newTable[[1]float32](entries, bits, dims).unpack
	}
}

func newTable[T channels](entries []float32, bits, dims int) *table[T] {
	t := new(table[T])
	width := len(t.rows[0])
	t.bits = uint(width / dims * bits)
	for row := range t.rows {
		for d := range width {
			index := row >> (d / dims * bits) & (1<<bits - 1)
			t.rows[row][d] = entries[index*dims+d%dims]
		}
	}
	return t
}

// unpack makes eight look-ups, a whole number of bytes, from each load. The
// last load reaches into the slack.
func (t *table[T]) unpack(dst []float32, packed []byte) {
	octets := unsafe.Slice((*[8]T)(unsafe.Pointer(&dst[0])), len(dst)/(8*len(t.rows[0])))
	rows, bits := &t.rows, t.bits&63
	for i := range octets {
		out, word := &octets[i], binary.LittleEndian.Uint64(packed[uint(i)*bits:])
		out[0], word = rows[uint8(word)], word>>bits
		out[1], word = rows[uint8(word)], word>>bits
		out[2], word = rows[uint8(word)], word>>bits
		out[3], word = rows[uint8(word)], word>>bits
		out[4], word = rows[uint8(word)], word>>bits
		out[5], word = rows[uint8(word)], word>>bits
		out[6], word = rows[uint8(word)], word>>bits
		out[7] = rows[uint8(word)]
	}
}
