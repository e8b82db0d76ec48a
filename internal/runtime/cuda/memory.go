package cuda

import (
	"fmt"
	"unsafe"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/runtime/kernel"
)

// wait returns when the stream is idle.
func (d *Device) wait() error {
	d.staging.used = 0
	return d.cu.call(d.cu.streamWait, d.stream)
}

func (d *Device) measureMemory() error {
	var free, total uint64
	if err := d.cu.query(d.cu.memoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total))); err != nil {
		return err
	}
	d.freeBytes, d.totalBytes = int64(free), int64(total)
	return nil
}

// Alloc returns uninitialised device memory.
func (d *Device) Alloc(bytes int64) (kernel.Ptr, error) {
	if bytes <= 0 {
		return 0, fmt.Errorf("cannot allocate %d bytes on the GPU", bytes)
	}
	var p kernel.Ptr
	err := d.uncaptured(func() error { return d.cu.query(d.cu.alloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes)) })
	if hasCode(err, outOfMemory) {
		info := d.Info()
		return 0, fmt.Errorf("out of GPU memory: %s wanted, and %s has %s free of %s", humanize.IBytes(uint64(bytes)),
			info.Name, humanize.IBytes(uint64(info.FreeBytes)), humanize.IBytes(uint64(info.TotalBytes)))
	}
	if err != nil {
		return 0, err
	}
	d.own(d.cu.free, uintptr(p))
	return p, nil
}

// Free waits for earlier work, then releases an allocation.
func (d *Device) Free(p kernel.Ptr) error { return d.release(d.cu.free, uintptr(p)) }

// Fill sets bytes of device memory to value.
func (d *Device) Fill(dst kernel.Ptr, bytes int64, value byte) error {
	return d.uncaptured(func() error {
		switch {
		case bytes < 0:
			return fmt.Errorf("cannot fill %d bytes on the GPU", bytes)
		case bytes == 0:
			return nil
		}
		return d.cu.call(d.cu.fill, uintptr(dst), uintptr(value), uintptr(bytes), d.stream)
	})
}

// Write queues a copy to the device. The caller may reuse src once it returns.
func (d *Device) Write(dst kernel.Ptr, src []byte) error {
	// A step's writes are small, and must not allocate.
	bulk := len(src) > stagingParts*stagingBytes
	return d.uncaptured(func() error {
		for len(src) > 0 {
			room, err := d.stage(len(src))
			if err != nil {
				return err
			}
			n := len(room)
			if bulk {
				copyOnCores(room, src)
			} else {
				copy(room, src)
			}
			if err := d.cu.call(d.cu.copyIn, uintptr(dst), uintptr(unsafe.Pointer(&room[0])), uintptr(n), d.stream); err != nil {
				return err
			}
			dst, src = dst.Add(int64(n)), src[n:]
		}
		return nil
	})
}

// Copy queues a copy within the device.
func (d *Device) Copy(dst, src kernel.Ptr, bytes int64) error {
	return d.uncaptured(func() error { return d.cu.call(d.cu.copyWithin, uintptr(dst), uintptr(src), uintptr(bytes), d.stream) })
}

// Read waits for earlier work, even if dst is empty, and copies from the device.
func (d *Device) Read(dst []byte, src kernel.Ptr) error {
	return d.uncaptured(func() error {
		if len(dst) == 0 {
			return d.wait()
		}
		for len(dst) > 0 {
			room, err := d.stage(len(dst))
			if err != nil {
				return err
			}
			if err := d.cu.call(d.cu.copyOut, uintptr(unsafe.Pointer(&room[0])), uintptr(src), uintptr(len(room)), d.stream); err != nil {
				return err
			}
			if err := d.wait(); err != nil {
				return err
			}
			n := copy(dst, room)
			dst, src = dst[n:], src.Add(int64(n))
		}
		return nil
	})
}
