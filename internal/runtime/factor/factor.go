// Package factor makes a checkpoint with tensor trains from an ordinary one.
package factor

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// Run fits the trains, judges them and writes the folder. Once the model
// is judged there is a report, even with an error.
func Run(ctx context.Context, o Options) (*Report, error) {
	original, shape, err := o.open(ctx)
	if err != nil {
		return nil, err
	}
	s, err := readSample(ctx, original, &o)
	if err != nil {
		return nil, err
	}
	out, err := newDraft(o.Output)
	if err != nil {
		return nil, err
	}
	defer out.discard()

	if err := s.complete(ctx, original, &o); err != nil {
		return nil, err
	}
	if err := write(ctx, out, original, shape, &o, s.fit); err != nil {
		return nil, err
	}
	// The engines size their caches by what is free.
	debug.FreeOSMemory()
	report := &Report{Mode: o.Mode, Weights: o.Weights, Trains: shape.TrainCount(), FitTokens: len(s.fit) * len(s.fit[0])}
	if err := report.judge(ctx, original, out.dir, &o, s.judge); err != nil {
		return nil, err
	}
	if err := report.checkRuin(); err != nil && !o.Force {
		return report, err
	}
	err = out.publish()
	report.Written = err == nil
	return report, err
}

// open returns the original and the shape to make of it. It finds the mistakes that show in the config alone.
func (o *Options) open(ctx context.Context) (*engine.Model, *model.Shape, error) {
	o.setDefaults()
	if err := o.check(); err != nil {
		return nil, nil, err
	}
	original, err := engine.Open(ctx, engine.Options{Model: o.Model, Device: engine.CPU, Progress: o.Downloads})
	if err != nil {
		return nil, nil, err
	}
	if q := original.Config.Shape.Quantization; q != nil {
		return nil, nil, fmt.Errorf("%s is quantised to %s; start from the original model", o.Model, q.Scheme)
	}
	if s := original.Config.Shape; s.Trains != nil || s.Stored != "" {
		return nil, nil, fmt.Errorf("%s is factored already; start from the original model", o.Model)
	}
	shape, err := o.factored(original.Config.Shape)
	if err != nil {
		return nil, nil, err
	}
	return original, shape, checkMemory(shape, o.Windows*windowTokens(original, o))
}

func write(ctx context.Context, out *draft, original *engine.Model, shape *model.Shape, o *Options, windows [][]int32) (err error) {
	source, err := original.Folder(ctx)
	if err != nil {
		return err
	}
	if err := out.copyCompanions(source); err != nil {
		return err
	}
	checkpoint, err := safetensors.Open(source)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, checkpoint.Close()) }()

	weights, err := model.Load(original.Config.Shape, checkpoint)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	stage := o.Stage(fmt.Sprintf("Fitting to %d × %d tokens", len(windows), len(windows[0])))
	if weights, err = fit(ctx, original, weights, shape, windows, stage); err != nil {
		return err
	}
	return model.Save(out.dir, source, shape, weights)
}
