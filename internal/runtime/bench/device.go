package bench

import (
	"cmp"
	"errors"
	"time"

	"github.com/kerf/kerf/runtime/kernel"
)

// allocations is a benchmark's device memory. It keeps its first error, and does nothing after one.
type allocations struct {
	device TimedDevice
	owned  []kernel.Ptr
	err    error
}

func (a *allocations) do(action func() error) {
	if a.err == nil {
		a.err = action()
	}
}

func (a *allocations) alloc(bytes int64) (p kernel.Ptr) {
	a.do(func() (err error) {
		if p, err = a.device.Alloc(bytes); err == nil {
			a.owned = append(a.owned, p)
		}
		return err
	})
	return p
}

func (a *allocations) upload(data []byte) kernel.Ptr {
	p := a.alloc(int64(len(data)))
	a.do(func() error { return a.device.Write(p, data) })
	return p
}

// Close frees the memory.
func (a *allocations) Close() (err error) {
	for _, p := range a.owned {
		err = cmp.Or(err, a.device.Free(p))
	}
	a.owned = nil
	return err
}

// timeGraph returns the median time of a graph of the launches, after one replay to warm up.
func timeGraph(device TimedDevice, repeats int, launches func() error) (time.Duration, error) {
	return timeReplays(device, repeats, launches, kernel.Graph.Launch)
}

// timeReplays is timeGraph for work that does more than launch the graph once.
func timeReplays(device TimedDevice, repeats int, launches func() error, work func(kernel.Graph) error) (_ time.Duration, err error) {
	graph, err := device.Capture(launches)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, graph.Close()) }()
	times := make([]time.Duration, 1+repeats)
	for i := range times {
		if times[i], err = device.Time(func() error { return work(graph) }); err != nil {
			return 0, err
		}
	}
	return median(times[1:]), nil
}
