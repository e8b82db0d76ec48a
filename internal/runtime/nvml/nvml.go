// Package nvml reads a GPU's temperature. It opens NVIDIA's management library at run time.
package nvml

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/kerf/kerf/internal/runtime/dynlib"
)

// result is an nvmlReturn_t.
type result int32

// Constants of nvml.h.
const (
	success      result = 0
	notSupported result = 3

	dieSensor         = 0
	slowdownThreshold = 1
	marginVersion     = uint32(unsafe.Sizeof(margin{})) | 1<<24
)

// margin is an nvmlMarginTemperature_v1_t.
type margin struct {
	version uint32
	degrees int32
}

// library is the functions in use.
type library struct {
	init, shutdown         func() result
	errorString            func(result) string
	deviceByBus            func(busID string, device *uintptr) result
	temperature, threshold func(device uintptr, which int32, degrees *uint32) result
	// margin is nil in older drivers.
	margin func(device uintptr, m *margin) result
}

func load(name string) (*library, error) {
	opened, err := dynlib.Open(name)
	if err != nil {
		return nil, err
	}
	l := &library{}
	_ = opened.Bind(map[string]any{"nvmlDeviceGetMarginTemperature": &l.margin}) // it may be missing
	return l, opened.Bind(map[string]any{
		"nvmlInit_v2":                       &l.init,
		"nvmlShutdown":                      &l.shutdown,
		"nvmlErrorString":                   &l.errorString,
		"nvmlDeviceGetHandleByPciBusId_v2":  &l.deviceByBus,
		"nvmlDeviceGetTemperature":          &l.temperature,
		"nvmlDeviceGetTemperatureThreshold": &l.threshold,
	})
}

func (l *library) check(action string, code result) error {
	if code == success {
		return nil
	}
	return fmt.Errorf("NVML cannot %s: %s", action, l.errorString(code))
}

// Sensor is one GPU's thermometer.
type Sensor struct {
	lib    *library
	device uintptr
}

// Open finds a GPU by its PCI bus id, since NVML and CUDA number them differently.
func Open(busID string) (*Sensor, error) { return open("libnvidia-ml.so.1", busID) }

func open(name, busID string) (*Sensor, error) {
	lib, err := load(name)
	if err != nil {
		return nil, fmt.Errorf("NVML is missing: %w", err)
	}
	if err := lib.check("start", lib.init()); err != nil {
		return nil, err
	}
	s := &Sensor{lib: lib}
	if err := lib.check("find the GPU at "+busID, lib.deviceByBus(busID, &s.device)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Headroom returns by how many degrees Celsius the GPU is below its slowdown temperature.
func (s *Sensor) Headroom() (int, error) {
	var slowdown, now uint32
	code := s.lib.threshold(s.device, slowdownThreshold, &slowdown)
	if code == notSupported && s.lib.margin != nil {
		// NVIDIA means to withdraw the absolute threshold for Ada and later chips.
		m := margin{version: marginVersion}
		err := s.lib.check("read the thermal margin", s.lib.margin(s.device, &m))
		return int(m.degrees), err
	}
	if err := s.lib.check("read the slowdown temperature", code); err != nil {
		return 0, err
	}
	err := s.lib.check("read the temperature", s.lib.temperature(s.device, dieSensor, &now))
	return int(slowdown) - int(now), err
}

// Close shuts NVML down, unless another sensor uses it.
func (s *Sensor) Close() error { return s.lib.check("shut down", s.lib.shutdown()) }
