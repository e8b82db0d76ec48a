package doctor

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/nccl"
	"github.com/kerf/kerf/runtime/kernel"
)

// driver is NVIDIA's libraries, or a test's.
type driver struct {
	survey   func() (cuda.Version, int, error)
	open     func(ordinal int) (kernel.Device, error)
	findNCCL func() error
}

var nvidia = driver{cuda.Survey, func(ordinal int) (kernel.Device, error) { return cuda.Open(ordinal) }, nccl.Find}

// checkGPUs also returns the GPUs that open.
func checkGPUs(d driver) (checks []Check, chips []kernel.DeviceInfo) {
	version, count, err := d.survey()
	checks = []Check{checkDriver(version, err)}
	for ordinal := range count {
		name := fmt.Sprint("gpu ", ordinal)
		device, err := d.open(ordinal)
		if err != nil {
			checks = append(checks, failed(name, Problem, err, "pass --device cpu, or choose other GPUs with CUDA_VISIBLE_DEVICES"))
			continue
		}
		chips = append(chips, device.Info())
		checks = append(checks, checkGPU(name, device))
		_ = device.Close() // nothing has run on it
	}
	if count > 1 {
		c := passed("nccl", "found, for --tensor-parallel-size")
		if err := d.findNCCL(); err != nil {
			c = failed("nccl", Note, err, "install NCCL again")
		}
		checks = append(checks, c)
	}
	return checks, chips
}

func checkDriver(version cuda.Version, err error) Check {
	c := passed("driver", "NVIDIA's, for CUDA %s", version)
	switch {
	case err == nil:
		return c
	case !errors.Is(err, cuda.ErrNoGPU):
		return failed("driver", Problem, err, "see what nvidia-smi says, and reboot if the driver was updated; --device cpu runs without it")
	}
	remedy := "for a GPU, install NVIDIA's driver on Linux, and start a container with --gpus all"
	if _, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && version != (cuda.Version{}) {
		remedy = "for a GPU, unset CUDA_VISIBLE_DEVICES, or name one in it"
	}
	return Check{"driver", Note, err.Error() + "; models run on the CPU", remedy}
}

func checkGPU(name string, device kernel.Device) Check {
	info := device.Info()
	c := passed(name, "%s, sm_%d, %d multiprocessors, %s of %s free",
		info.Name, info.Capability, info.Multiprocessors, size(info.FreeBytes), size(info.TotalBytes))
	loaded, err := loadSamples(device)
	switch {
	case err == nil:
		c.Detail += "; kernels load"
		return c
	case loaded == 0:
		return c.but(Problem, err.Error(), "update the driver; in a container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility")
	}
	return c.but(Note, "some kernels do not load: "+err.Error(), "update the driver to one for CUDA 12.4 or later")
}

var ptxVersion = regexp.MustCompile(`(?m)^\.version \S+`)

// loadSamples has the driver compile the shortest kernel of each PTX version that the chip can run.
func loadSamples(device kernel.Device) (loaded int, failure error) {
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		return 0, err
	}
	type sample struct {
		*kernel.Kernel
		bytes int
	}
	info, shortest := device.Info(), map[string]sample{}
	for _, k := range lib.Kernels {
		text, err := kernel.ReadPTX(generated.Files, k.Name)
		if err != nil {
			return 0, err
		}
		version := string(ptxVersion.Find(text))
		if best, found := shortest[version]; k.RunsOn(info) && (!found || len(text) < best.bytes) {
			shortest[version] = sample{&k, len(text)}
		}
	}
	for _, version := range slices.Sorted(maps.Keys(shortest)) {
		k := shortest[version]
		if _, err := lib.Load(device, k.Name, k.Params); err != nil {
			return loaded, err
		}
		loaded++
	}
	return loaded, nil
}
