package shard

import (
	"cmp"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/nccl"
	"github.com/kerf/kerf/runtime/kernel"
)

// Link is the collectives of all ranks.
type Link interface {
	Rank(index int) backend.Collective
	// Captures reports whether a graph can hold them.
	Captures() bool
	// Abort frees the ranks that wait for another, and fails all later collectives. Any goroutine may call it.
	Abort()
	// Close comes after that of the back ends, and before that of the devices.
	Close() error
}

// Connect joins ranks, with nil for the device of one on the CPU. It takes NCCL if each has
// a GPU to itself, which NCCL demands, and otherwise goes through host memory.
func Connect(devices []kernel.Device) (Link, error) {
	var gpus []nccl.Device
	taken := map[int]bool{}
	for _, device := range devices {
		gpu, ok := device.(nccl.Device)
		if !ok || taken[gpu.Ordinal()] {
			return newLocal(devices), nil
		}
		gpus, taken[gpu.Ordinal()] = append(gpus, gpu), true
	}
	clique, err := nccl.Open(gpus)
	if err != nil {
		return nil, err
	}
	if err := greet(clique, devices); err != nil {
		_ = clique.Close() // the first failure is the one to report
		return nil, err
	}
	return clique, nil
}

// greet sums and gathers buffers of several sizes. NCCL makes an algorithm's connections at its first use,
// and their memory must be taken before the cache gets what is free.
func greet(link Link, devices []kernel.Device) (err error) {
	const most = 1 << 24
	buffers := make([]kernel.Ptr, len(devices))
	for i, device := range devices {
		if buffers[i], err = device.Alloc(4 * most); err != nil {
			return err
		}
	}
	ranks := newCrew(len(devices), link.Abort)
	defer ranks.dismiss()
	err = ranks.run(func(rank int) error {
		err := devices[rank].Fill(buffers[rank], 4*most, 0)
		for count := 1 << 8; count <= most && err == nil; count <<= 2 {
			values := backend.Floats{Device: buffers[rank], Count: count / len(devices) * len(devices)}
			if err = link.Rank(rank).AllReduce(values); err == nil {
				err = link.Rank(rank).AllGather(values)
			}
		}
		if err != nil {
			return err
		}
		return devices[rank].Read(nil, buffers[rank])
	})
	for i, device := range devices {
		err = cmp.Or(err, device.Free(buffers[i]))
	}
	return err
}
