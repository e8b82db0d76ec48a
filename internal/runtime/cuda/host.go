package cuda

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/runtime/kernel"
)

// maxPitch is CU_DEVICE_ATTRIBUTE_MAX_PITCH, on every GPU that the kernels run on.
const maxPitch = math.MaxInt32

// copySide is one half of a CUDA_MEMCPY3D.
type copySide struct {
	_             [4]uint64 // the origin and the level of detail
	memory        uint32
	_             uint32
	host, device  uint64
	_             [2]uint64 // an array, and a reserved word
	pitch, height uint64
}

// copy3D is a CUDA_MEMCPY3D.
type copy3D struct {
	from, to             copySide
	width, height, depth uint64
}

type hostMemory struct {
	device *Device
	buffer []byte
	// copying is where a call's argument waits, so that passing it allocates nothing.
	copying copy3D
}

// NewHostMemory pins that many bytes.
func (d *Device) NewHostMemory(bytes int64) (kernel.HostMemory, error) {
	if bytes <= 0 {
		return nil, fmt.Errorf("cannot pin %d bytes of host memory", bytes)
	}
	h := &hostMemory{device: d}
	err := d.uncaptured(func() (err error) {
		h.buffer, err = d.allocHost(int(bytes))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot pin %s of host memory: %w", humanize.IBytes(uint64(bytes)), err)
	}
	return h, nil
}

func (h *hostMemory) Save(offset int64, src kernel.Rows) error {
	return h.transfer(&h.copying.to, &h.copying.from, offset, src)
}

func (h *hostMemory) Load(dst kernel.Rows, offset int64) error {
	return h.transfer(&h.copying.from, &h.copying.to, offset, dst)
}

// transfer moves all rows in one call. Rows too far apart for a pitch go as
// slices instead, whose distance is a pitch times a height.
func (h *hostMemory) transfer(host, device *copySide, offset int64, rows kernel.Rows) error {
	if !rows.Fit(offset, int64(len(h.buffer))) {
		return fmt.Errorf("the rows %+v do not fit at offset %d of %d bytes of host memory", rows, offset, len(h.buffer))
	}
	c, d := &h.copying, h.device
	c.width, c.height, c.depth = uint64(rows.Bytes), uint64(rows.Count), 1
	*device = copySide{memory: deviceMemory, device: uint64(rows.First), pitch: uint64(rows.Step) * c.width, height: c.height}
	if device.pitch > maxPitch {
		c.height, c.depth = 1, c.height
		device.pitch, device.height = c.width, uint64(rows.Step)
	}
	*host = copySide{memory: pinnedMemory, host: uint64(uintptr(unsafe.Pointer(&h.buffer[offset]))), pitch: c.width, height: c.height}
	return d.uncaptured(func() error { return d.cu.call(d.cu.copyRows, uintptr(unsafe.Pointer(c)), d.stream) })
}
