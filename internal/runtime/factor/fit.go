package factor

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
)

// gcPercent keeps garbage from doubling a heap that is mostly the finished weights.
const gcPercent = 20

// fitter makes the weights of a shape with trains from those of the original.
type fitter struct {
	shape            *model.Shape
	original, result *model.Weights
}

// fit returns weights that share with the original's what they keep of them.
func fit(ctx context.Context, m *engine.Model, original *model.Weights, shape *model.Shape, windows [][]int32, progress eval.Progress) (*model.Weights, error) {
	defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	result := *original
	result.Layers = slices.Clone(result.Layers)
	f := &fitter{shape, original, &result}
	done, total := 0, shape.TrainCount()
	progress(done, total)
	if err := f.storeMatrices(ctx); err != nil {
		return nil, err
	}
	var failure error
	err := observe(m, original, windows, func(layer int, modules []model.Module, inputs blas32.General) bool {
		modules = slices.DeleteFunc(slices.Clone(modules), func(module model.Module) bool { return shape.Trains[layer][module] == nil })
		if failure = ctx.Err(); failure == nil && len(modules) > 0 {
			failure = f.fitModules(layer, modules, moments(inputs))
			done += len(modules)
			progress(done, total)
		}
		return failure == nil && done < total
	})
	if failure != nil {
		return nil, failure
	}
	return f.result, err
}

// storeMatrices drops those that are replaced, and rounds the others if the shape has codes.
func (f *fitter) storeMatrices(ctx context.Context) error {
	bits := model.StoredBits(f.shape.Stored)
	for layer := range f.result.Layers {
		var group errgroup.Group
		for module, m := range f.result.Layers[layer].Matrices() {
			if f.shape.Replaced(layer, model.Module(module)) {
				m.Data = nil
			} else if bits > 0 && m.Rows > 0 {
				group.Go(func() error {
					*m = quant.Store(*m, bits)
					return ctx.Err()
				})
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// fitModules fits those that share their inputs side by side, since parts of a fit use one core.
func (f *fitter) fitModules(layer int, modules []model.Module, c matrix) error {
	var group errgroup.Group
	for _, module := range modules {
		group.Go(func() error {
			if err := f.fitModule(layer, module, c); err != nil {
				return fmt.Errorf("%s: %w", f.shape.Path(layer, module), err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (f *fitter) fitModule(layer int, module model.Module, c matrix) (err error) {
	train := &model.Train{TrainShape: *f.shape.Trains[layer][module], Rank: f.shape.TopRank()}
	var cores []matrix
	if target := f.target(layer, module); train.Plain() {
		cores, err = fitPlain(target, c, train.Rank)
	} else {
		cores, err = fitChain(target, c, &train.TrainShape, f.shape.Ranks)
	}
	for _, core := range cores {
		train.Cores = append(train.Cores, core.bf16())
	}
	f.result.Layers[layer].Trains[module] = train
	return err
}

// target returns the matrix that a module's train should be.
func (f *fitter) target(layer int, module model.Module) matrix {
	weights := *f.original.Layers[layer].Matrices()[module]
	if f.shape.Replaced(layer, module) {
		return widen(weights)
	}
	return roundingError(weights, *f.result.Layers[layer].Matrices()[module])
}
