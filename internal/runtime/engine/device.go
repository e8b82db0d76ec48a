package engine

import (
	"errors"
	"fmt"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/runtime/kernel"
)

// WakeGPU opens the GPU in the background for the next Start, since a driver takes about
// as long to start as a tokenizer to load. The result closes it if no Start has taken it.
func (m *Model) WakeGPU() (release func()) {
	open := sync.OnceValues(m.openGPU)
	m.waking = open
	go func() { _, _ = open() }()
	return func() {
		if m.waking == nil {
			return
		}
		if device, _ := m.takeGPU(); device != nil {
			_ = device.Close() // nothing has run on it
		}
	}
}

func (m *Model) takeGPU() (kernel.Device, error) {
	if waking := m.waking; waking != nil {
		m.waking = nil
		return waking()
	}
	return m.openGPU()
}

// openGPU returns nil if the model is to run on the CPU. A GPU that is present
// but fails is an error: a quiet move to the CPU would hide it.
func (m *Model) openGPU() (kernel.Device, error) {
	if m.options.Device == CPU {
		return nil, nil
	}
	device, err := m.openOrdinal(m.options.Parallel.ordinal(0))
	switch {
	case err == nil:
		return device, nil
	case m.options.Device == Auto && errors.Is(err, cuda.ErrNoGPU):
		return nil, nil
	}
	return nil, fmt.Errorf("%w; --device cpu runs without a GPU", err)
}

func (m *Model) openOrdinal(ordinal int) (kernel.Device, error) {
	if m.options.OpenGPU != nil {
		return m.options.OpenGPU()
	}
	return cuda.Open(ordinal)
}

// checkGPU finds what would fail on the device, before any weights are fetched.
func (m *Model) checkGPU(device kernel.Device) error {
	if err := m.CheckKernels(); err != nil {
		return err
	}
	for _, folder := range m.options.Kernels {
		if err := VerifyFolder(folder); err != nil {
			return err
		}
	}
	info := device.Info()
	if weights := m.WeightSize().Bytes / int64(m.options.Parallel.Tensor); weights > info.FreeBytes {
		return fmt.Errorf("too little memory: the weights take %s, and %s has %s free", size(weights), info.Name, size(info.FreeBytes))
	}
	return nil
}

func (m *Model) newBackend(device kernel.Device, config backend.Config) (backend.Backend, error) {
	switch {
	case device != nil:
		return gpu.Open(device, m.Library, config)
	case m.options.NewCPU != nil:
		return m.options.NewCPU(config)
	}
	return cpu.New(config, m.rankThreads())
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
