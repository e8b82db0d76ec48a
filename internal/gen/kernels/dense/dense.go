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

// Build returns the kernels for a weight format, and the role of each.
func Build(weights string) (kernel.Decoder, []*ir.Kernel, error) {
	if weights != "bf16" {
		return kernel.Decoder{}, nil, fmt.Errorf("weight format %q is not supported; use bf16", weights)
	}
	programs := []program{embed(), norm()}
	for _, e := range epilogues {
		programs = append(programs, sumSplits(e))
		for _, s := range streamShapes {
			programs = append(programs, s.matmul(e))
		}
		for _, s := range stagedShapes {
			programs = append(programs, s.matmul(e))
		}
	}
	decoder := kernel.Decoder{Weights: weights, Kernels: map[string]string{}}
	var kernels []*ir.Kernel
	for _, p := range programs {
		p.head.Name = p.role + "_" + weights
		k, err := tile.Build(p.head, p.body)
		if err != nil {
			return kernel.Decoder{}, nil, err
		}
		decoder.Kernels[p.role] = k.Name
		kernels = append(kernels, k)
	}
	return decoder, kernels, nil
}

// ceilDiv returns x / y, rounded up.
func ceilDiv(x tile.Val, y int) tile.Val { return x.Add(y - 1).Div(y) }
