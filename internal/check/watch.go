package check

import "github.com/kerf/kerf/runtime/kernel"

// watchedDevice loads each kernel once, however many caches ask for it, and
// notes which kernels are launched.
type watchedDevice struct {
	kernel.Device
	functions map[string]*watchedFunction
	// culprit is the kernel whose launch failed last.
	culprit string
}

type watchedFunction struct {
	kernel.Function
	device   *watchedDevice
	name     string
	launched bool
}

func watch(dev kernel.Device) *watchedDevice {
	return &watchedDevice{Device: dev, functions: map[string]*watchedFunction{}}
}

func (d *watchedDevice) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	if d.functions[k.Name] == nil {
		f, err := d.Device.Load(k, image)
		if err != nil {
			return nil, err
		}
		d.functions[k.Name] = &watchedFunction{Function: f, device: d, name: k.Name}
	}
	return d.functions[k.Name], nil
}

func (d *watchedDevice) launched(name string) bool {
	return d.functions[name] != nil && d.functions[name].launched
}

func (f *watchedFunction) Launch(grid kernel.Grid, args []uint64) error {
	f.launched = f.launched || grid.X > 0
	err := f.Function.Launch(grid, args)
	if err != nil {
		f.device.culprit = f.name
	}
	return err
}
