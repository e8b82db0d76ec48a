package check

import (
	"maps"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Dense runs every kernel of a decoder against float64 references, through
// the launcher that the runtime uses. A kernel that faults fails its result.
func Dense(dev kernel.Device, lib *kernel.Library, decoder *kernel.Decoder) ([]Result, error) {
	s := &denseSuite{suite: newSuite(dev), bits: decoder.Bits, scaled: model.TypeOf(decoder.Scheme), roles: decoder.Kernels}
	var err error
	if s.kernels, err = dense.Load(sizedDevice{dev}, lib, decoder, math.MaxInt32); err != nil {
		return nil, err
	}
	// The tuner's libraries hold matmuls alone.
	if len(lib.Pairs) > 0 {
		if s.pairs, err = lowrank.Load(sizedDevice{dev}, lib); err != nil {
			return nil, err
		}
	}
	if decoder.Scheme == "" {
		shares, err := dense.LoadShares(sizedDevice{dev}, lib, decoder)
		if err != nil {
			return nil, err
		}
		s.embeddings()
		s.shareLookups(shares)
		s.shareJoins(shares)
		s.norms()
		s.mixes()
		s.pointwise()
	}
	s.matmuls()
	for _, role := range slices.Sorted(maps.Keys(decoder.Kernels)) {
		if k := lib.Kernel(decoder.Kernels[role]); k != nil && k.Family == "matmul" && k.RunsOn(dev.Info()) && !s.results.has(k.Name) {
			if s.kernels, err = dense.Load(sizedDevice{dev}, lib, withoutRivals(lib, *decoder, k), math.MaxInt32); err != nil {
				return nil, err
			}
			s.matmuls()
		}
	}

	s.require(slices.Collect(maps.Values(decoder.Kernels)))
	return s.list(), nil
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

type denseSuite struct {
	*suite
	kernels *dense.Kernels
	pairs   *lowrank.Kernels
	bits    int
	// scaled is the type of a scheme's matrices, or zero.
	scaled model.DType
	roles  map[string]string
}
