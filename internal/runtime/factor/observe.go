package factor

import (
	"errors"
	"runtime"
	"sync"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// readers has, for each module that the back end shows the inputs of, all that multiply those inputs.
var readers = map[model.Module][]model.Module{
	model.Query:  {model.Query, model.Key, model.Value},
	model.Output: {model.Output},
	model.Gate:   {model.Gate, model.Up},
	model.Down:   {model.Down},
}

// observe runs all windows as one step, so that visit sees each module's inputs once and whole, and
// no moments outlive their fit. The step ends as soon as visit returns false.
func observe(m *engine.Model, weights *model.Weights, windows [][]int32, visit func(layer int, modules []model.Module, inputs blas32.General) bool) error {
	device, err := cpu.New(backend.Config{
		Shape: m.Config.Shape, Weights: weights, Plan: m.Plan.WithWindows(nil),
		Limits: batch.Limits{Rows: len(windows) * len(windows[0]), Sequences: len(windows), Context: len(windows[0])},
		ObserveInputs: func(layer int, module model.Module, inputs blas32.General) {
			if !visit(layer, readers[module], inputs) {
				runtime.Goexit() // the back end is between two jobs, and is only closed after this
			}
		},
	}, 0)
	if err != nil {
		return err
	}
	step, used := wholeStep(windows, m.Plan.Geometry)
	if err = device.Reserve(pages.Counts{Exact: used}); err == nil {
		var running sync.WaitGroup
		running.Go(func() { _, err = device.Step(step) })
		running.Wait()
	}
	return errors.Join(err, device.Close())
}

func wholeStep(windows [][]int32, g pages.Geometry) (step *batch.Step, pagesUsed int) {
	step = &batch.Step{}
	for id, window := range windows {
		chunk := batch.Chunk{ID: id, Tokens: window}
		for token := 0; token < len(window); token += g.PageTokens {
			chunk.Exact = append(chunk.Exact, int32(pagesUsed))
			pagesUsed++
		}
		step.Chunks = append(step.Chunks, chunk)
	}
	return step, pagesUsed
}
