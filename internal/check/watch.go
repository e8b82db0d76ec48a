package check

import (
	"errors"
	"fmt"
	"sync"

	"github.com/kerf/kerf/runtime/kernel"
)

// sharedDevice lets the checks of several entries take turns at one device, so that
// their references overlap. It loads each kernel once.
type sharedDevice struct {
	dev  kernel.Device
	turn sync.Mutex
	// probe is a byte to read, which waits for a launch and so shows who faulted.
	probe kernel.Ptr
	// fault is the first launch that failed. On a GPU all later calls fail too.
	fault error
	// functions maps a kernel's name to its kernel.Function.
	functions sync.Map
}

func share(dev kernel.Device) (*sharedDevice, error) {
	probe, err := dev.Alloc(1)
	if err != nil {
		return nil, err
	}
	return &sharedDevice{dev: dev, probe: probe}, dev.Fill(probe, 1, 0)
}

// watchedDevice is one goroutine's view of a sharedDevice. It notes which kernels are launched.
type watchedDevice struct {
	*sharedDevice
	// unlocked is set while calls need not wait for a turn.
	unlocked bool
	launched map[string]bool
	// after has what to do after a launch of the kernel of each name.
	after map[string]func(kernel.Grid, []uint64) error
	// culprit is the kernel whose launch failed last.
	culprit string
}

func (s *sharedDevice) watch() *watchedDevice {
	return &watchedDevice{sharedDevice: s, launched: map[string]bool{}, after: map[string]func(kernel.Grid, []uint64) error{}}
}

func (d *watchedDevice) inTurn(call func() error) error {
	if !d.unlocked {
		d.turn.Lock()
		defer d.turn.Unlock()
	}
	return call()
}

func inTurn[T any](d *watchedDevice, call func() (T, error)) (result T, err error) {
	err = d.inTurn(func() error {
		result, err = call()
		return err
	})
	return result, err
}

func (d *watchedDevice) Info() kernel.DeviceInfo {
	d.turn.Lock()
	defer d.turn.Unlock()
	return d.dev.Info()
}

func (d *watchedDevice) Alloc(bytes int64) (kernel.Ptr, error) {
	return inTurn(d, func() (kernel.Ptr, error) { return d.dev.Alloc(bytes) })
}

func (d *watchedDevice) Free(p kernel.Ptr) error {
	return d.inTurn(func() error { return d.dev.Free(p) })
}

func (d *watchedDevice) Fill(dst kernel.Ptr, bytes int64, value byte) error {
	return d.inTurn(func() error { return d.dev.Fill(dst, bytes, value) })
}

func (d *watchedDevice) Write(dst kernel.Ptr, src []byte) error {
	return d.inTurn(func() error { return d.dev.Write(dst, src) })
}

func (d *watchedDevice) Read(dst []byte, src kernel.Ptr) error {
	return d.inTurn(func() error { return d.dev.Read(dst, src) })
}

func (d *watchedDevice) NewReader(int) (kernel.Reader, error) {
	return nil, errors.New("a check must wait for what it reads")
}

func (d *watchedDevice) NewHostMemory(int64) (kernel.HostMemory, error) {
	return nil, errors.New("a check keeps its pages on the device")
}

func (d *watchedDevice) Close() error { return errors.New("a check cannot close the device") }

func (d *watchedDevice) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	return inTurn(d, func() (kernel.Function, error) {
		f, loaded := d.functions.Load(k.Name)
		if !loaded {
			var err error
			if f, err = d.dev.Load(k, image); err != nil {
				return nil, err
			}
			d.functions.Store(k.Name, f)
		}
		return &watchedFunction{Function: f.(kernel.Function), device: d, name: k.Name}, nil
	})
}

func (d *watchedDevice) Capture(record func() error) (kernel.Graph, error) {
	return inTurn(d, func() (kernel.Graph, error) {
		d.unlocked = true
		defer func() { d.unlocked = false }()
		g, err := d.dev.Capture(record)
		return &watchedGraph{Graph: g, device: d}, err
	})
}

// run launches, and waits unless the launch is being captured.
func (d *watchedDevice) run(name string, launch func() error) error {
	return d.inTurn(func() error {
		err := launch()
		if err == nil && !d.unlocked {
			err = d.dev.Read(make([]byte, 1), d.probe)
		}
		if err != nil && d.fault == nil {
			d.fault = fmt.Errorf("the first launch to fail was that of %s: %w", name, err)
		}
		return err
	})
}

type watchedFunction struct {
	kernel.Function
	device *watchedDevice
	name   string
}

func (f *watchedFunction) Launch(grid kernel.Grid, args []uint64) error {
	d := f.device
	d.launched[f.name] = d.launched[f.name] || grid.X > 0
	err := d.run(f.name, func() error { return f.Function.Launch(grid, args) })
	if after := d.after[f.name]; err == nil && after != nil {
		err = after(grid, args)
	}
	if err != nil {
		d.culprit = f.name
	}
	return err
}

type watchedGraph struct {
	kernel.Graph
	device *watchedDevice
}

func (g *watchedGraph) Launch() error { return g.device.run("a graph", g.Graph.Launch) }

func (g *watchedGraph) Close() error { return g.device.inTurn(g.Graph.Close) }
