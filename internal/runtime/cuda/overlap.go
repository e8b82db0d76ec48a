package cuda

import (
	"bytes"
	"regexp"

	"github.com/kerf/kerf/runtime/kernel"
)

// overlapCapability is the first major compute capability with programmatic dependent launch.
const overlapCapability = 9

// launchConfig is a CUlaunchConfig, followed by the one attribute that it points to.
type launchConfig struct {
	grid, block [3]uint32
	sharedBytes uint32
	stream      uintptr
	attributes  *launchAttribute
	count       uint32
	overlapped  launchAttribute
}

// launchAttribute is a CUlaunchAttribute.
type launchAttribute struct {
	id    uint64
	value [8]uint64
}

func newLaunchConfig(k *kernel.Kernel, stream uintptr) *launchConfig {
	c := &launchConfig{
		block: [3]uint32{uint32(k.Threads), 1, 1}, sharedBytes: uint32(k.SharedBytes), stream: stream,
		count: 1, overlapped: launchAttribute{id: launchOverlapped, value: [8]uint64{1}},
	}
	c.attributes = &c.overlapped
	return c
}

var awaitInstruction = regexp.MustCompile(`(?m)^\s*griddepcontrol\.wait;`)

// awaitsEarlier reports whether the image of a kernel that overlaps has its hints on. A
// cubin has, since only one that was compiled for the device's generation loads.
func awaitsEarlier(image []byte) bool {
	return bytes.HasPrefix(image, []byte("\x7fELF")) || awaitInstruction.Match(image)
}

// overlapsNow reports whether a launch may be early. Graphs have edges for that from CUDA 12.3.
func (d *Device) overlapsNow() bool {
	v := d.version
	return !d.capturing || v.Major > 12 || v.Major == 12 && v.Minor >= 3
}

// overlapCarveout is the percentage of the most shared memory that overlapping kernels ask
// for. They all ask the same, since a multiprocessor must drain to change it.
func overlapCarveout(k *kernel.Kernel) uintptr {
	if k.WantsL1 {
		// The driver rounds this up to what a block needs. With no preference, an
		// early kernel would keep the split of the one before.
		return 0
	}
	return 100
}
