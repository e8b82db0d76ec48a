package gpu

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/runtime/kernel"
)

// denseKernels is the kernels for the layers' weights, and those for the 16-bit output projection.
type denseKernels struct {
	layers, head *dense.Kernels
	layerBits    int
}

// loadDense takes nil for 16-bit weights.
func (b *Backend) loadDense(lib *kernel.Library, format *kernel.Format) (k denseKernels, err error) {
	load := func(name string, bits, rows int) (*dense.Kernels, error) {
		decoder, err := dense.Find(lib, name, bits)
		if err != nil {
			return nil, err
		}
		return dense.Load(b.dev, lib, decoder, rows)
	}
	if format == nil {
		k.layers, err = load("bf16", dense.Wide, b.limits.Rows)
		return denseKernels{k.layers, k.layers, dense.Wide}, err
	}
	k.layerBits = int(format.Bits)
	if k.layers, err = load(format.Name, k.layerBits, b.limits.Rows); err == nil {
		k.head, err = load("bf16", dense.Wide, b.logitRows())
	}
	return k, err
}
