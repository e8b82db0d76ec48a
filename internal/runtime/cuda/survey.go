package cuda

import (
	"cmp"
	"fmt"
	"unsafe"
)

// Survey returns the driver's version, even if it does not start, and the number of its GPUs.
func Survey() (Version, int, error) { return survey(driverLibrary) }

func survey(library string) (Version, int, error) {
	cu, err := loadDriver(library)
	if err != nil {
		return Version{}, 0, err
	}
	version, versionErr := driverVersion(cu)
	count, err := countGPUs(cu)
	return version, count, cmp.Or(err, versionErr)
}

func driverVersion(cu *driver) (Version, error) {
	var version int32
	err := cu.query(cu.version, uintptr(unsafe.Pointer(&version)))
	return Version{int(version) / 1000, int(version) % 1000 / 10}, err
}

func countGPUs(cu *driver) (int, error) {
	var count int32
	err := cu.call(cu.init, 0)
	if err == nil {
		err = cu.query(cu.deviceCount, uintptr(unsafe.Pointer(&count)))
	}
	switch {
	case hasCode(err, noDevice) || hasCode(err, stubLibrary):
		return 0, fmt.Errorf("%w: %w", ErrNoGPU, err)
	case err != nil:
		return 0, fmt.Errorf("the NVIDIA driver does not start: %w", err)
	case count == 0:
		return 0, fmt.Errorf("%w: the driver finds no device", ErrNoGPU)
	}
	return int(count), nil
}

func findGPU(cu *driver, ordinal int) (uintptr, error) {
	count, err := countGPUs(cu)
	if err != nil {
		return 0, err
	}
	if ordinal < 0 || ordinal >= count {
		return 0, fmt.Errorf("there is no GPU %d; the driver finds %d, numbered from 0", ordinal, count)
	}
	var handle int32
	err = cu.query(cu.deviceGet, uintptr(unsafe.Pointer(&handle)), uintptr(ordinal))
	return uintptr(handle), err
}
