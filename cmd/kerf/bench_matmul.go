package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/engine"
)

const maxMatmulRows = 16384

type benchMatmul struct {
	benchFlags
	Weights formatName `placeholder:"FORMAT" help:"Format of the matrices: bf16, int8, int4, w8a8-int8, w8a8-fp8 or fp8-block."`
	Rows    []int      `default:"1,2,4,8,16,32,64,256,1024,4096" help:"Rows of activations, separated by commas."`
	Kernels []string   `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	Repeats int        `default:"9" help:"Measurements to take the median of."`
}

func checkRows(counts []int, repeats int) error {
	if len(counts) == 0 {
		return errors.New("--rows is empty; give a list such as 1,16,4096")
	}
	for _, rows := range counts {
		if rows < 1 || rows > maxMatmulRows {
			return fmt.Errorf("--rows has %d; each must be from 1 to %d", rows, maxMatmulRows)
		}
	}
	return checkCount("--repeats", repeats, len(counts))
}

func (b *benchMatmul) Run(ctx context.Context, c *console) error {
	if err := checkRows(b.Rows, b.Repeats); err != nil {
		return err
	}
	m, err := b.open(ctx, engine.Options{Weights: string(b.Weights), Kernels: b.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	bits := dense.Wide
	if m.WeightFormat != nil {
		bits = int(m.WeightFormat.Bits)
	}
	decoder, err := dense.Find(m.Library, m.WeightsName(), bits)
	if err != nil {
		return err
	}
	return benchOnGPU(c, b.benchFlags, func(device bench.TimedDevice) (results []bench.MatmulResult, err error) {
		kernels, err := dense.Load(device, m.Library, decoder, slices.Max(b.Rows))
		if q := m.Config.Shape.Quantization; q != nil && err == nil {
			err = kernels.LoadScheme(device, m.Library, q.Scheme, slices.Max(b.Rows))
		}
		if err != nil {
			return nil, err
		}
		matmuls, err := bench.NewMatmuls(device, *m.Config.Shape, bits, slices.Max(b.Rows))
		if err != nil {
			return nil, err
		}
		for _, rows := range b.Rows {
			result, err := matmuls.Time(kernels, rows, b.Repeats)
			if err = errors.Join(err, ctx.Err()); err != nil {
				return nil, err
			}
			result.Weights = m.WeightsName()
			results = append(results, result)
		}
		return results, nil
	})
}
