package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
)

type benchTrain struct {
	In      []int    `default:"16,16,16" help:"Modes of the input, separated by commas."`
	Out     []int    `default:"16,28,32" help:"Modes of the output, separated by commas."`
	Ranks   []int    `default:"16" help:"The rows' rank, or several that are dealt to the rows in turn."`
	Rows    []int    `default:"1,2,4,8,16,32,64,256,2048" help:"Rows of activations, separated by commas."`
	Kernels []string `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	Repeats int      `default:"9" help:"Measurements to take the median of."`
	JSON    bool     `name:"json" help:"Print the figures as a JSON object."`
}

func (b *benchTrain) check(shape *model.TrainShape) error {
	switch {
	case len(b.In) < 2 || len(b.In) != len(b.Out):
		return fmt.Errorf("--in has %d modes and --out has %d; give both one for each core, such as 16,16,16", len(b.In), len(b.Out))
	case shape.Plain():
		return errors.New("these modes make a plain pair of matrices, which runs no chain kernel; time a model that has it with `kerf bench step`")
	case len(b.Ranks) == 0 || slices.Min(b.Ranks) < 1:
		return errors.New("--ranks needs ranks of 1 or more, such as 16 or 4,8,16")
	}
	return checkRows(b.Rows, b.Repeats)
}

func (b *benchTrain) Run(ctx context.Context, c *console) error {
	shape := &model.TrainShape{In: b.In, Out: b.Out}
	if err := b.check(shape); err != nil {
		return err
	}
	lib, err := engine.OpenLibrary(b.Kernels)
	if err != nil {
		return err
	}
	entry, err := chain.Find(lib, shape, slices.Max(b.Ranks))
	if err != nil {
		return err
	}
	return benchOnGPU(c, benchFlags{Model: entry.String(), JSON: b.JSON}, func(device bench.TimedDevice) (results []bench.TrainResult, err error) {
		k, err := chain.Load(device, lib, shape, entry.TopRank())
		if err != nil {
			return nil, err
		}
		for _, rows := range b.Rows {
			batch := bench.TrainCase{Shape: *shape, TopRank: entry.TopRank(), Rows: rows, Ranks: b.Ranks}
			result, err := bench.Train(device, k, batch, bench.TrainLayers, b.Repeats)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			results = append(results, result)
		}
		return results, nil
	})
}
