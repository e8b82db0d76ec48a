package build

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/kernels/attention"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/gen/kernels/experts"
	"github.com/kerf/kerf/internal/gen/kernels/lowrank"
	"github.com/kerf/kerf/internal/gen/kernels/sample"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Compile plans the spec and builds the lane IR of every kernel that it asks for, with the shipped tuning.
func Compile(s *spec.Spec) (*Unit, error) { return CompileTuned(s, &tuning.File{}) }

// CompileTuned is Compile with choices that come before the shipped ones.
func CompileTuned(s *spec.Spec, choices *tuning.File) (*Unit, error) {
	shipped, err := tuning.Shipped()
	if err != nil {
		return nil, err
	}
	choices = choices.Over(shipped)
	p, err := plan.New(s)
	if err != nil {
		return nil, err
	}
	manifest := kernel.Manifest{Formats: p.Formats}
	var all []*ir.Kernel
	for i, entry := range p.Attention {
		if warps, ok := choices.Warps(tuning.CacheOf(s.Attention[i])); ok {
			entry.SetWarps(warps)
		}
		kernels, err := attention.Build(entry)
		if err != nil {
			return nil, err
		}
		manifest.Attention, all = append(manifest.Attention, entry.Attention), append(all, kernels...)
	}
	for _, entry := range s.Decoders {
		bits := int(entry.Weights.Bits)
		decoder, kernels, err := dense.Build(entry.Weights.Name, bits, dense.WithFallbacks(choices.Tiles(bits), bits))
		if err != nil {
			return nil, err
		}
		manifest.Decoders, all = append(manifest.Decoders, decoder), append(all, kernels...)
	}
	for _, scheme := range s.Schemes {
		decoder, kernels, err := dense.BuildScheme(kernel.Scheme(scheme))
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
	if len(manifest.Decoders) > 0 {
		names, kernels, err := experts.Build(manifest.Decoders)
		if err != nil {
			return nil, err
		}
		manifest.Experts, all = names, append(all, kernels...)
	}
	if len(s.Decoders) > 0 || slices.ContainsFunc(p.Trains, (*plan.Train).Plain) {
		names, kernels, err := lowrank.BuildPairs()
		if err != nil {
			return nil, err
		}
		manifest.Pairs, all = names, append(all, kernels...)
	}
	for _, train := range p.Trains {
		kernels, err := lowrank.BuildChains(train)
		if err != nil {
			return nil, err
		}
		manifest.Trains, all = append(manifest.Trains, train.Train), append(all, kernels...)
	}
	return NewUnit(manifest, all)
}
