package cuda

// Ordinal is the GPU's index among those that the driver shows.
func (d *Device) Ordinal() int { return d.ordinal }

// OnStream lets another library queue work on the device's CUstream, also while a graph is
// captured. The context is current during the call.
func (d *Device) OnStream(queue func(stream uintptr) error) error {
	return d.bound(func() error { return queue(d.stream) })
}
