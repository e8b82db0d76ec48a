package sim

import (
	"fmt"

	"github.com/kerf/kerf/runtime/kernel"
)

// hostMemory has no address, so no kernel can reach it.
type hostMemory struct {
	device *Device
	allocation
}

// NewHostMemory returns memory whose copies keep track of the bytes that nothing has written.
func (d *Device) NewHostMemory(bytes int64) (kernel.HostMemory, error) {
	if bytes <= 0 || bytes > maxAllocation {
		return nil, fmt.Errorf("sim: cannot allocate %d bytes of host memory", bytes)
	}
	return &hostMemory{d, allocation{size: bytes, chunks: make([]*chunk, (bytes+chunkBytes-1)/chunkBytes)}}, d.idle()
}

func (h *hostMemory) Save(offset int64, src kernel.Rows) error {
	return h.eachRow("save", offset, src, func(host int64, a *allocation, at int64) { h.copyFrom(host, a, at, src.Bytes) })
}

func (h *hostMemory) Load(dst kernel.Rows, offset int64) error {
	return h.eachRow("load", offset, dst, func(host int64, a *allocation, at int64) { a.copyFrom(at, &h.allocation, host, dst.Bytes) })
}

func (h *hostMemory) eachRow(verb string, offset int64, rows kernel.Rows, move func(host int64, a *allocation, at int64)) error {
	if !rows.Fit(offset, h.size) {
		return fmt.Errorf("sim: out-of-bounds %s of the rows %+v at offset %d of %d bytes of host memory", verb, rows, offset, h.size)
	}
	return h.device.span(verb, rows.First, ((rows.Count-1)*rows.Step+1)*rows.Bytes, func(a *allocation, first int64) error {
		for row := range rows.Count {
			move(offset+row*rows.Bytes, a, first+row*rows.Step*rows.Bytes)
		}
		return nil
	})
}

// copyFrom copies bytes along with their flags.
func (a *allocation) copyFrom(offset int64, from *allocation, fromOffset, size int64) {
	both := newChunk(size)
	for at, n := range pieces(fromOffset, size) {
		if c := from.chunks[at/chunkBytes]; c != nil {
			copy(both.data[at-fromOffset:], c.data[at%chunkBytes:][:n])
			copy(both.written[at-fromOffset:], c.written[at%chunkBytes:][:n])
		}
	}
	for at, n := range pieces(offset, size) {
		c := a.writable(at)
		copy(c.data[at%chunkBytes:], both.data[at-offset:][:n])
		copy(c.written[at%chunkBytes:], both.written[at-offset:][:n])
	}
}
