package build

import (
	"github.com/kerf/kerf/internal/gen/kernels/attention"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/gen/kernels/sample"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Compile plans the spec and builds the lane IR of every kernel that it asks for.
func Compile(s *spec.Spec) (*Unit, error) {
	p, err := plan.New(s)
	if err != nil {
		return nil, err
	}
	manifest := kernel.Manifest{Formats: p.Formats}
	var all []*ir.Kernel
	for _, entry := range p.Attention {
		kernels, err := attention.Build(entry)
		if err != nil {
			return nil, err
		}
		manifest.Attention, all = append(manifest.Attention, entry.Attention), append(all, kernels...)
	}
	for _, entry := range s.Decoders {
		bits := int(entry.Weights.Bits)
		decoder, kernels, err := dense.Build(entry.Weights.Name, bits, dense.DefaultTiles(bits))
		if err != nil {
			return nil, err
		}
		manifest.Decoders, all = append(manifest.Decoders, decoder), append(all, kernels...)
	}
	if len(s.Decoders) > 0 {
		names, kernels, err := sample.Build()
		if err != nil {
			return nil, err
		}
		manifest.Sampler, all = names, append(all, kernels...)
	}
	return NewUnit(manifest, all)
}
