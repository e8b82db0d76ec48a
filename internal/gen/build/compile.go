package build

import (
	"cmp"
	"slices"

	"github.com/kerf/kerf/internal/gen/kernels/attention"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/gen/kernels/experts"
	"github.com/kerf/kerf/internal/gen/kernels/lowrank"
	"github.com/kerf/kerf/internal/gen/kernels/paged"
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
	c := &collector{Manifest: kernel.Manifest{Formats: p.Formats}}
	c.addAttention(s, p, choices)
	c.addDecoders(s, choices)
	c.addLowRank(s, p)
	if c.err != nil {
		return nil, c.err
	}
	unit, err := NewUnit(c.Manifest, c.kernels)
	if err == nil {
		unit.Plan = p
	}
	return unit, err
}

// collector gathers a manifest and its kernels, and keeps the first failure.
type collector struct {
	kernel.Manifest
	kernels []*ir.Kernel
	err     error
}

func (c *collector) add(kernels []*ir.Kernel, err error) {
	c.kernels, c.err = append(c.kernels, kernels...), cmp.Or(c.err, err)
}

func (c *collector) addNamed(names []string, kernels []*ir.Kernel, err error) []string {
	c.add(kernels, err)
	return names
}

func (c *collector) addDecoder(d kernel.Decoder, kernels []*ir.Kernel, err error) {
	if c.add(kernels, err); err == nil {
		c.Decoders = append(c.Decoders, d)
	}
}

func (c *collector) addAttention(s *spec.Spec, p *plan.Plan, choices *tuning.File) {
	for i, entry := range p.Attention {
		if warps, ok := choices.Warps(tuning.CacheOf(s.Attention[i])); ok {
			entry.SetWarps(warps)
		}
		c.add(attention.Build(entry))
		c.Attention = append(c.Attention, entry.Attention)
	}
	if len(p.Attention) > 0 {
		c.Paged = c.addNamed(paged.Build())
	}
}

func (c *collector) addDecoders(s *spec.Spec, choices *tuning.File) {
	for _, entry := range s.Decoders {
		bits := int(entry.Weights.Bits)
		c.addDecoder(dense.Build(entry.Weights.Name, bits, choices.Built(dense.Plain(bits))))
	}
	for _, name := range s.Schemes {
		scheme := kernel.Scheme(name)
		c.addDecoder(dense.BuildScheme(scheme, choices.Built(dense.Scaled(scheme))))
	}
	if len(s.Decoders) > 0 {
		c.Sampler = c.addNamed(sample.Build())
	}
	if len(c.Decoders) > 0 {
		c.Experts = c.addNamed(experts.Build(c.Decoders))
	}
}

func (c *collector) addLowRank(s *spec.Spec, p *plan.Plan) {
	if len(s.Decoders) > 0 || slices.ContainsFunc(p.Trains, (*plan.Train).Plain) {
		c.Pairs = c.addNamed(lowrank.BuildPairs())
	}
	for _, train := range p.Trains {
		c.add(lowrank.BuildChains(train))
		c.Trains = append(c.Trains, train.Train)
	}
}
