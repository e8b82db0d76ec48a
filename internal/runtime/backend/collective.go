package backend

import "github.com/kerf/kerf/runtime/kernel"

// Collective joins a back end that has one shard of a model to those with the others.
// All ranks make the same calls in the same order.
type Collective interface {
	Ranks() int
	// AllReduce replaces each value with its sum over the ranks, which all get the same bits.
	// On a device it takes effect in the order of the stream.
	AllReduce(values Floats) error
	// AllGather takes values as an equal run for each rank, and fills in those of the others. It is ordered likewise.
	AllGather(values Floats) error
}

// Floats is Count values at Device, or else those of Host.
type Floats struct {
	Host   []float32
	Device kernel.Ptr
	Count  int
}
