package experts_test

import (
	"bytes"
	"errors"
	"math"
	"testing"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// hopper keeps the PTX of the matmuls that are loaded on it.
type hopper struct {
	kernel.Device
	matmuls map[string][]byte
}

func (hopper) Info() kernel.DeviceInfo {
	return kernel.DeviceInfo{Capability: 90, SharedBytes: 227 << 10, Multiprocessors: 132}
}

func (h hopper) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	if k.Constants["tile_rows"] > 0 {
		h.matmuls[k.Name] = image
	}
	return nil, nil //nolint:nilnil // nothing is launched
}

// There, ptxas turns an FP8 mma.sync into f16 products.
func TestHopperMultipliesFP8ByWarpgroupsAlone(t *testing.T) {
	lib, err := engine.OpenLibrary(nil)
	if err != nil {
		t.Fatal(err)
	}
	dev := hopper{matmuls: map[string][]byte{}}
	_, err = experts.Load(dev, lib, experts.Config{
		Routing: model.Routing{Count: 8, Chosen: 2, Intermediate: 8}, Hidden: 8, Bits: 8, Scheme: kernel.W8A8FP8, Held: 8, MaxRows: 4096,
	})
	if err = errors.Join(err, new(dense.Kernels).LoadScheme(dev, lib, kernel.W8A8FP8, math.MaxInt32)); err != nil || len(dev.matmuls) == 0 {
		t.Fatalf("%d matmuls were loaded: %v", len(dev.matmuls), err)
	}
	for name, ptx := range dev.matmuls {
		if !bytes.Contains(ptx, []byte("wgmma.mma_async")) || bytes.Contains(ptx, []byte("mma.sync")) {
			t.Errorf("%s does not use the FP8 tensor cores", name)
		}
	}
}
