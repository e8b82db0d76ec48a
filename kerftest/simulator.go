package kerftest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/kerf/kerf/internal/gen/ptx"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

// simulatedBytes costs only what is touched.
const simulatedBytes = 80 << 30

var errOtherSource = errors.New("it was not built from the simulator's specs by this version of kerfc; run `go generate`")

// Simulator returns a device that runs the source's kernels on the CPU, with the instructions of
// an H100. A launch fails where a GPU would go on with an undefined result: on a stray,
// misaligned or uninitialised access, a race in shared memory, or a missed barrier.
func (s Source) Simulator() (kernel.Device, error) {
	unit, err := s.compile()
	if err != nil {
		return nil, err
	}
	return simulator{sim.New(unit.Kernels, sim.Options{MemoryBytes: simulatedBytes, InTurn: true}), unit.Kernels}, nil
}

// simulator runs lane IR in place of an image, and so refuses an image of other IR.
type simulator struct {
	kernel.Device
	kernels []*ir.Kernel
}

func (s simulator) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	i := slices.IndexFunc(s.kernels, func(source *ir.Kernel) bool { return source.Name == k.Name })
	if i < 0 {
		return nil, errOtherSource
	}
	module, err := ptx.Lower(s.kernels[i])
	if err != nil {
		return nil, err
	}
	// A checkout may have changed the line endings.
	if !module.Produced(bytes.ReplaceAll(image, []byte("\r\n"), []byte("\n"))) {
		return nil, errOtherSource
	}
	return s.Device.Load(k, image)
}
