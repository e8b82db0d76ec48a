package calibrate

import (
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// scoreError is the mean squared change that a calibrated format makes to the scores
// of the sample's keys, over the queries that calibration saw.
func scoreError(keys []float64, m *kvplan.Moments, f *kernel.Format, layer model.Attention, pageTokens int) (float64, error) {
	keyMap, err := kvplan.NewKeyMap(m, f, layer)
	if err != nil {
		return 0, err
	}
	d := layer.HeadDim
	centred, mean := slices.Clone(keys), widen(keyMap.Mean)
	for key := range slices.Chunk(centred, d) {
		floats.Sub(key, mean)
	}
	var mapped, unmapped, weighted mat.Dense
	mapped.Mul(rows(centred, d), rows(widen(keyMap.Keys), d))
	errs := storageErrors(mapped.RawMatrix().Data, f, true, d, pageTokens)
	unmapped.Mul(rows(errs, d), rows(widen(keyMap.Queries), d).T())
	weighted.Mul(&unmapped, rows(widen(m.Queries), d))
	return max(floats.Dot(weighted.RawMatrix().Data, unmapped.RawMatrix().Data), 0) / float64(len(errs)/d), nil
}

// valueError is the mean squared distance of the sample's values from what is read back.
func valueError(values []float64, f *kernel.Format, headDim, pageTokens int) float64 {
	errs := storageErrors(values, f, false, headDim, pageTokens)
	return floats.Dot(errs, errs) / float64(len(errs)/headDim)
}

// storageErrors returns what a format adds to the vectors of each whole page.
func storageErrors(vectors []float64, f *kernel.Format, keys bool, d, pageTokens int) []float64 {
	coder, page := codec.New(f, keys, d, pageTokens), make([]float32, pageTokens*d)
	rotate := func(turn func(*codec.Rotation, []float32)) {
		if f.Rotated() {
			rotation := codec.NewRotation(f.Signs, d)
			for vector := range slices.Chunk(page, d) {
				turn(rotation, vector)
			}
		}
	}
	errs := make([]float64, 0, len(vectors))
	for exact := range slices.Chunk(vectors[:len(vectors)/len(page)*len(page)], len(page)) {
		for i, x := range exact {
			page[i] = float32(x)
		}
		rotate((*codec.Rotation).Forward)
		coder.RoundTrip(page, page)
		rotate((*codec.Rotation).Backward)
		for i, x := range exact {
			errs = append(errs, float64(page[i])-x)
		}
	}
	return errs
}

func rows(values []float64, width int) *mat.Dense {
	return mat.NewDense(len(values)/width, width, values)
}
