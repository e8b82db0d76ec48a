package parity

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

var errRefused = errors.New("the driver refuses the kernel")

// refuser loads so many kernels, and refuses the next.
type refuser struct {
	kernel.Device
	left int
}

func (r *refuser) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	if r.left--; r.left == -1 {
		return nil, errRefused
	}
	return r.Device.Load(k, image)
}

func TestAnyKernelThatTheDriverRefusesIsReported(t *testing.T) {
	t.Parallel()
	for _, name := range alwaysSimulated {
		options := onSimulator(t, &fixture{name: name})
		options.Model, options.KV, options.KVMemory = filepath.Join("testdata", name), "vq4", 4<<20
		options.Limits = batch.Limits{Rows: 48, Sequences: 3, Context: 112}
		open := options.OpenGPU
		for allowed := 0; ; allowed++ {
			gpu := &refuser{left: allowed}
			options.OpenGPU = func() (_ kernel.Device, err error) {
				gpu.Device, err = open()
				return gpu, err
			}
			m, err := engine.Open(t.Context(), options)
			must(t, err)
			e, err := m.Start(t.Context(), nil)
			if gpu.left >= 0 {
				must(t, err)
				must(t, e.Close())
				if allowed < 10 {
					t.Errorf("%s loads only %d kernels", name, allowed)
				}
				break
			}
			if !errors.Is(err, errRefused) {
				t.Fatalf("%s, with kernel %d refused: got %v", name, allowed, err)
			}
		}
	}
}
