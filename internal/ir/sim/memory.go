package sim

import (
	"bytes"
	"fmt"
	"iter"
)

// Each allocation has a slot of the address space to itself, so that no stray
// access lands in another. It starts just below a multiple of 4 GiB, so that
// address arithmetic in 32 bits goes wrong at once.
const (
	slotBits      = 40
	slotStart     = 1<<(slotBits-1) - 256
	maxAllocation = 1 << (slotBits - 1)
	chunkBytes    = 1 << 16
)

// memory is the global memory.
type memory struct {
	slots []*allocation // nil once freed
	used  int64
	// hostAccesses counts the copies and fills, before which every kernel ends.
	hostAccesses int
}

type allocation struct {
	base     uint64
	size     int64
	readOnly bool
	// busyUntil is the host access that ends the last kernel to write here.
	busyUntil int
	chunks    []*chunk // nil while never written
}

// chunk is a piece of an allocation, with a flag for each byte that was written.
type chunk struct {
	data, written []byte
	// uniform chunks hold one value, and stand in many places until written to.
	uniform bool
}

func newChunk(size int64) *chunk {
	both := make([]byte, 2*size)
	return &chunk{data: both[:size], written: both[size:]}
}

func (m *memory) allocate(size int64) *allocation {
	a := &allocation{
		base:   uint64(len(m.slots)+1)<<slotBits + slotStart,
		size:   size,
		chunks: make([]*chunk, (size+chunkBytes-1)/chunkBytes),
	}
	m.slots, m.used = append(m.slots, a), m.used+size
	return a
}

func (m *memory) slot(address uint64) *allocation {
	if i := address>>slotBits - 1; i < uint64(len(m.slots)) {
		return m.slots[i]
	}
	return nil
}

func (m *memory) free(address uint64) error {
	a := m.slot(address)
	if a == nil || a.base != address {
		return fmt.Errorf("sim: cannot free %#x, which is not the start of an allocation", address)
	}
	m.slots[address>>slotBits-1], m.used = nil, m.used-a.size
	return nil
}

// find returns the allocation that holds all of the bytes at address, or nil.
func (m *memory) find(address uint64, size int64) (a *allocation, offset int64) {
	if a = m.slot(address); a == nil {
		return nil, 0
	}
	if offset = int64(address - a.base); offset < 0 || size < 0 || size > a.size-offset {
		return nil, 0
	}
	return a, offset
}

func (m *memory) describe(address uint64) string {
	a := m.slot(address)
	if a == nil {
		return fmt.Sprintf("at %#x, which is in no live allocation", address)
	}
	return fmt.Sprintf("at offset %d of the %d bytes at %#x", int64(address-a.base), a.size, a.base)
}

// writable returns the chunk that holds offset, backed by memory of its own.
func (a *allocation) writable(offset int64) *chunk {
	i := offset / chunkBytes
	old := a.chunks[i]
	if old != nil && !old.uniform {
		return old
	}
	c := newChunk(min(chunkBytes, a.size-i*chunkBytes))
	if old != nil {
		copy(c.data, old.data)
		copy(c.written, old.written)
	}
	a.chunks[i] = c
	return c
}

// pieces cuts a range at the borders of chunks, into offsets and lengths.
func pieces(offset, size int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for end := offset + size; offset < end; {
			n := min(end-offset, chunkBytes-offset%chunkBytes)
			if !yield(offset, n) {
				return
			}
			offset += n
		}
	}
}

var allWritten = bytes.Repeat([]byte{1}, chunkBytes)

func (a *allocation) fill(offset, size int64, value byte) {
	same := &chunk{data: bytes.Repeat([]byte{value}, int(min(size, chunkBytes))), written: allWritten, uniform: true}
	for at, n := range pieces(offset, size) {
		if n == chunkBytes {
			a.chunks[at/chunkBytes] = same
		} else {
			a.write(at, same.data[:n])
		}
	}
}

func (a *allocation) write(offset int64, src []byte) {
	for at, n := range pieces(offset, int64(len(src))) {
		c := a.writable(at)
		copy(c.data[at%chunkBytes:], src[at-offset:][:n])
		copy(c.written[at%chunkBytes:], allWritten[:n])
	}
}

// read returns how many bytes it copied before one that was never written.
func (a *allocation) read(dst []byte, offset int64) int {
	for at, n := range pieces(offset, int64(len(dst))) {
		c, done := a.chunks[at/chunkBytes], int(at-offset)
		if c == nil {
			return done
		}
		if i := bytes.IndexByte(c.written[at%chunkBytes:][:n], 0); i >= 0 {
			return done + i
		}
		copy(dst[done:], c.data[at%chunkBytes:][:n])
	}
	return len(dst)
}
