package parity

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
)

// splits has 2 ranks, and 4 if the model has the heads for them, each with experts divided both ways.
func (f *fixture) splits(t *testing.T) (all []engine.Parallel) {
	config, err := model.ReadConfig(f.folder)
	must(t, err)
	for ranks := 2; ranks <= min(4, config.Shape.Block(0).Heads); ranks *= 2 {
		if all = append(all, engine.Parallel{Tensor: ranks}); config.Shape.Routing.Count > 0 {
			all = append(all, engine.Parallel{Tensor: ranks, Experts: true})
		}
	}
	return all
}

// Shards are held to the same logits as one rank, within the same tolerance.
func TestShardsMatchTransformers(t *testing.T) {
	// This keeps the driver's context from being made anew for each engine.
	if gpu, err := cuda.Open(0); err == nil {
		t.Cleanup(func() { must(t, gpu.Close()) })
	}
	all := fixtures(t)
	for _, d := range devices {
		if d.name == "simulator" && !*simulateAll {
			continue
		}
		t.Run(d.name, func(t *testing.T) {
			for _, f := range all {
				for _, parallel := range f.splits(t) {
					t.Run(fmt.Sprintf("%s/ranks=%d,whole-experts=%t", f.name, parallel.Tensor, parallel.Experts), func(t *testing.T) {
						d.sharded(parallel).check(t, &f)
					})
				}
			}
		})
	}
}

// sharded puts all ranks on one device, and runs some chunks and a decode step.
func (d *device) sharded(parallel engine.Parallel) *device {
	sharded := *d
	sharded.runs = func() []run { return []run{{56, 11}} }
	if d.name == "simulator" {
		sharded.runs = func() []run { return []run{{23, 11}} }
	}
	sharded.options = func(t *testing.T, f *fixture) engine.Options {
		options := d.options(t, f)
		if options.Parallel = parallel; options.Device == engine.CUDA {
			options.Parallel.GPUs = slices.Repeat([]int{0}, parallel.Tensor)
		}
		return options
	}
	return &sharded
}
