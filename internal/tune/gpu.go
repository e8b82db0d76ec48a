package tune

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	matmulRepeats = 3
	// A measurement of attention is a page's worth of steps, over as many layers as these allow.
	attentionLayers, attentionPoolBytes = 16, 6 << 30
)

// GPU is the Lab that runs candidates as `kerf bench` does.
type GPU struct {
	Device  bench.TimedDevice
	Compile build.Compiler
	// Shape gives the sizes of a layer's matrices, and the KV heads.
	Shape model.Shape
	// Cases are those on which attention is timed.
	Cases []bench.Mix

	// images holds a function for each kernel's name, so that candidates share what they have in common.
	images sync.Map
	// libraries is by candidate.
	libraries sync.Map
	// matmuls holds the weights of one kind, and activations for up to matmulRows rows.
	matmuls       *bench.Matmuls
	matmulWeights string
	matmulRows    int
}

// DefaultCases has one long sequence, a middling batch, and many short sequences.
var DefaultCases = []bench.Mix{{{Batch: 1, Context: 32 << 10}}, {{Batch: 32, Context: 8 << 10}}, {{Batch: 128, Context: 1 << 10}}}

// subject names the kernel that a candidate's unit is for.
func subject(m *kernel.Manifest, c *Candidate) string {
	if c.rows == nil {
		return m.Attention[0].Decode
	}
	return firstMatmul(m)
}

func firstMatmul(m *kernel.Manifest) string {
	return m.Kernels[slices.IndexFunc(m.Kernels, func(k kernel.Kernel) bool { return k.Family == "matmul" })].Name
}

// Prepare implements Lab.
func (g *GPU) Prepare(c *Candidate) error {
	unit, err := c.build()
	if err != nil {
		return err
	}
	if k := unit.Manifest.Kernel(subject(&unit.Manifest, c)); k.SharedBytes > c.sharedBytes {
		return fmt.Errorf("it needs %d bytes of shared memory, and a block may have %d", k.SharedBytes, c.sharedBytes)
	}
	lib, err := unit.CompiledLibrary(g.compileOnce)
	if err == nil {
		g.libraries.Store(c, lib)
	}
	return err
}

func (g *GPU) compileOnce(k *ir.Kernel) ([]byte, error) {
	image, _ := g.images.LoadOrStore(k.Name, sync.OnceValues(func() ([]byte, error) { return g.Compile(k) }))
	return image.(func() ([]byte, error))()
}

func (g *GPU) library(c *Candidate) *kernel.Library {
	lib, _ := g.libraries.Load(c)
	return lib.(*kernel.Library)
}

// Time implements Lab. It returns the geometric mean over the row counts or cases.
func (g *GPU) Time(ctx context.Context, c *Candidate) (float64, error) {
	var times []float64
	var err error
	if c.rows == nil {
		times, err = g.timeAttention(ctx, g.library(c))
	} else {
		times, err = g.timeMatmuls(g.library(c), c.rows)
	}
	if err != nil {
		return 0, g.blame(err)
	}
	var logs float64
	for _, t := range times {
		logs += math.Log(t)
	}
	return math.Exp(logs / float64(len(times))), nil
}

func (g *GPU) timeMatmuls(lib *kernel.Library, rowCounts []int) (times []float64, err error) {
	decoder, most := &lib.Decoders[0], slices.Max(rowCounts)
	if g.matmuls == nil || g.matmulWeights != decoder.Weights || g.matmulRows < most {
		if err := g.Close(); err != nil {
			return nil, err
		}
		// One upload serves all the low tiles.
		const lowRows = 256
		g.matmulWeights, g.matmulRows = decoder.Weights, max(most, lowRows)
		shape := g.Shape
		if shape.Quantization = nil; decoder.Scheme != "" {
			shape.Quantization = &model.Quantization{Scheme: decoder.Scheme}
		}
		if g.matmuls, err = bench.NewMatmuls(g.Device, shape, decoder.Bits, g.matmulRows); err != nil {
			return nil, err
		}
	}
	// Without the helper tile, the candidate takes every row count.
	alone := kernel.Decoder{Weights: decoder.Weights, Bits: decoder.Bits, Scheme: decoder.Scheme, Kernels: map[string]string{}}
	for role, name := range decoder.Kernels {
		if lib.Kernel(name).Family != "matmul" || name == firstMatmul(&lib.Manifest) {
			alone.Kernels[role] = name
		}
	}
	kernels, err := dense.Load(g.Device, lib, &alone, most)
	if err != nil {
		return nil, err
	}
	for _, rows := range rowCounts {
		result, err := g.matmuls.Time(kernels, rows, matmulRepeats)
		if err != nil {
			return nil, err
		}
		times = append(times, result.Microseconds)
	}
	return times, nil
}

func (g *GPU) timeAttention(ctx context.Context, lib *kernel.Library) (times []float64, err error) {
	if err := g.Close(); err != nil {
		return nil, err
	}
	a := bench.Attention{
		Device: g.Device, Library: lib, Entry: &lib.Attention[0], Shape: g.Shape, Repeats: 1,
		PoolBytes: min(attentionPoolBytes, g.Device.Info().FreeBytes/2),
	}
	a.Shape.Heads, a.Shape.Layers = a.Shape.KVHeads*a.Entry.Group, min(a.Shape.Layers, attentionLayers)
	results, err := a.Run(ctx, g.Cases)
	for _, result := range results {
		times = append(times, result.Microseconds)
	}
	return times, err
}

// Check implements Lab.
func (g *GPU) Check(c *Candidate) error {
	lib := g.library(c)
	results, err := check.Run(g.Device, lib, check.Options{Only: subject(&lib.Manifest, c)})
	if err != nil {
		return g.blame(err)
	}
	for _, r := range results {
		if !r.OK || r.Skipped {
			return g.blame(fmt.Errorf("%s fails its check: %s", r.Kernel, r.Detail))
		}
	}
	return nil
}

// blame adds ErrDeviceLost if the failure was a fault, after which a GPU refuses all work.
func (g *GPU) blame(err error) error {
	if _, lost := g.Device.Time(func() error { return nil }); lost != nil {
		return fmt.Errorf("%w after this: %w", ErrDeviceLost, err)
	}
	return err
}

// Close frees the device's memory. The lab can still be used.
func (g *GPU) Close() (err error) {
	if g.matmuls != nil {
		err, g.matmuls = g.matmuls.Close(), nil
	}
	return err
}
