// Package dense builds the kernels of a decoder step other than attention:
// embedding, norm and matmul. Every size is a launch argument, so
// one set of kernels serves every model.
package dense

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// program is a kernel before it is built.
type program struct {
	role string
	head ir.Kernel
	body func(*tile.Builder)
}

// Build returns the kernels for weights of 16, 8 or 4 bits, and the role of each. weights is the format's name.
func Build(weights string, bits int, tiles []Tile) (kernel.Decoder, []*ir.Kernel, error) {
	programs := []program{embed(), norm(), mix(), capLogits(), gateInputs(), lookUpShare(), joinShares(), sumSplits()}
	return buildAll(kernel.Decoder{Weights: weights, Bits: bits}, programs, tiles)
}

func buildAll(decoder kernel.Decoder, programs []program, tiles []Tile) (kernel.Decoder, []*ir.Kernel, error) {
	w := WeightsOf(decoder)
	for _, t := range tiles {
		if err := t.Check(w.SlabBits()); err != nil {
			return kernel.Decoder{}, nil, fmt.Errorf("matmul %s for %s weights: %w", t, decoder.Weights, err)
		}
		programs = append(programs, t.program(w))
	}
	decoder.Kernels = map[string]string{}
	var kernels []*ir.Kernel
	for _, p := range programs {
		k, err := tile.Build(p.head, p.body)
		if err != nil {
			return kernel.Decoder{}, nil, err
		}
		decoder.Kernels[p.role] = k.Name
		kernels = append(kernels, k)
	}
	return decoder, kernels, nil
}
