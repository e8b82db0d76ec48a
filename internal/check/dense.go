package check

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// The largest relative errors of rounding to each format.
const (
	denseF32Rounding  = 1.0 / (1 << 24)
	denseBF16Rounding = 1.0 / (1 << 8)
)

// Dense runs every kernel of a decoder against float64 references, through
// the launcher that the runtime uses. A kernel that faults fails its result.
func Dense(dev kernel.Device, lib *kernel.Library, decoder *kernel.Decoder) ([]Result, error) {
	s := &denseSuite{dev: dev, bits: decoder.Bits, scaled: model.TypeOf(decoder.Scheme), roles: decoder.Kernels, results: map[string]*Result{}}
	var err error
	if s.kernels, err = dense.Load(denseDevice{dev}, lib, decoder, math.MaxInt32); err != nil {
		return nil, err
	}
	// The tuner's libraries hold matmuls alone.
	if len(lib.Pairs) > 0 {
		if s.pairs, err = lowrank.Load(denseDevice{dev}, lib); err != nil {
			return nil, err
		}
	}
	if decoder.Scheme == "" {
		s.embeddings()
		s.norms()
		s.mixes()
		s.pointwise()
	}
	s.matmuls()
	for _, role := range slices.Sorted(maps.Keys(decoder.Kernels)) {
		if k := lib.Kernel(decoder.Kernels[role]); k != nil && k.Family == "matmul" && k.RunsOn(dev.Info()) && s.results[k.Name] == nil {
			if s.kernels, err = dense.Load(denseDevice{dev}, lib, withoutRivals(lib, *decoder, k), math.MaxInt32); err != nil {
				return nil, err
			}
			s.matmuls()
		}
	}

	var results []Result
	for _, name := range slices.Sorted(maps.Values(decoder.Kernels)) {
		if s.results[name] == nil {
			s.results[name] = &Result{Kernel: name, Error: math.NaN(), Detail: "no case launches it"}
		}
		results = append(results, *s.results[name])
	}
	return results, nil
}

// withoutRivals drops the other matmuls of a kernel's height, so that it is chosen on any device.
func withoutRivals(lib *kernel.Library, decoder kernel.Decoder, k *kernel.Kernel) *kernel.Decoder {
	decoder.Kernels = maps.Clone(decoder.Kernels)
	maps.DeleteFunc(decoder.Kernels, func(_, name string) bool {
		rival := lib.Kernel(name)
		return rival != nil && rival != k && rival.Constants["height"] == k.Constants["height"]
	})
	return &decoder
}

// denseDevice has a fixed number of multiprocessors, so that the same products
// are split on every device.
type denseDevice struct{ kernel.Device }

func (d denseDevice) Info() kernel.DeviceInfo {
	info := d.Device.Info()
	info.Multiprocessors = 6
	return info
}

type denseSuite struct {
	dev     kernel.Device
	kernels *dense.Kernels
	pairs   *lowrank.Kernels
	bits    int
	// scaled is the type of a scheme's matrices, or zero.
	scaled  model.DType
	roles   map[string]string
	results map[string]*Result
}

// denseCase is one launch and its comparison. It keeps its first failure, and
// touches the device no more after one.
type denseCase struct {
	dev     kernel.Device
	random  *rand.Rand
	buffers []kernel.Ptr
	worst   float64
	err     error
}

// run charges the outcome of a case to the kernels that it launches.
func (s *denseSuite) run(title string, kernels []string, body func(*denseCase)) {
	c := &denseCase{dev: s.dev, random: rand.New(rand.NewPCG(1, 2))} //nolint:gosec // repeatable test data
	body(c)
	for _, p := range c.buffers {
		c.err = cmp.Or(c.err, s.dev.Free(p))
	}
	if c.err != nil && !errors.Is(c.err, errDenseInexact) {
		c.worst = math.NaN()
	}
	for _, name := range kernels {
		if s.results[name] == nil {
			s.results[name] = &Result{Kernel: name, OK: true}
		}
		result := s.results[name]
		result.Error = max(result.Error, c.worst)
		if c.err != nil && result.OK {
			result.OK, result.Detail = false, fmt.Sprintf("%s: %v", title, c.err)
		}
	}
}

func (c *denseCase) do(action func() error) {
	if c.err == nil {
		c.err = action()
	}
}

var errDenseInexact = errors.New("differs from the reference")

// judge records an error, and fails the case if it is past the tolerance or NaN.
func (c *denseCase) judge(row int, relative, tolerance float64) {
	c.worst = max(c.worst, relative)
	if c.err == nil && (relative > tolerance || math.IsNaN(relative)) {
		c.err = fmt.Errorf("row %d %w by %.3g, more than %.3g", row, errDenseInexact, relative, tolerance)
	}
}

// compare judges each row by its relative L2 error. A row of zeros must be exact.
func (c *denseCase) compare(got []float64, want [][]float64, tolerance float64) {
	for row, values := range want {
		var difference, size float64
		for i, x := range values {
			difference, size = math.Hypot(difference, got[row*len(values)+i]-x), math.Hypot(size, x)
		}
		if difference != 0 {
			c.judge(row, difference/size, tolerance)
		}
	}
}
