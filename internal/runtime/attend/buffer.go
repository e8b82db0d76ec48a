package attend

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// recordWords is the size of a segment and of a task. Every list starts at a
// multiple of it.
const recordWords = 8

// buffer is some lists for kernels to read, which go to the device in one copy.
type buffer struct {
	words []int32
	// uploaded is where the device has words.
	uploaded kernel.Ptr
}

// list is a number of records from a word of the buffer on.
type list struct{ start, count int }

func (b *buffer) list(l list) kernel.Ptr { return b.uploaded.Add(4 * int64(l.start)) }

func (b *buffer) upload(dev kernel.Device) error { return dev.Write(b.uploaded, asBytes(b.words)) }

// reserve starts a list with that many words of zeros.
func (b *buffer) reserve(words int) list {
	used, start := len(b.words), intmath.RoundUp(len(b.words), recordWords)
	b.words = b.words[:start+words]
	clear(b.words[used:])
	return list{start: start}
}

func (b *buffer) reserveRecords(count, words int) list {
	return list{start: b.reserve(count * words).start, count: count}
}

func (b *buffer) add(words []int32) list {
	l := b.reserveRecords(len(words), 1)
	copy(b.words[l.start:], words)
	return l
}

// set writes record index of a list whose records have as many words as there are fields.
func (b *buffer) set(l list, index int, fields ...int) {
	for i, field := range fields {
		b.words[l.start+index*len(fields)+i] = int32(field)
	}
}
