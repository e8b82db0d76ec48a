package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

type specCommand struct {
	Model      string   `arg:"" help:"A model folder or a Hugging Face name. Only its config is read."`
	KV         string   `default:"f16" help:"The cache's format, KEYS/VALUES, or a plan file."`
	PageTokens decimal  `placeholder:"N" help:"The tokens in a page: a multiple of 16 up to 128."`
	Formats    []string `placeholder:"SPEC" sep:"none" help:"A spec that defines formats which --kv names. May be repeated."`
}

func (c *specCommand) Run() error {
	known, err := spec.Load(c.Formats...)
	if err != nil {
		return err
	}
	dir, err := hub.Resolve(context.Background(), c.Model, hub.Config, os.Stderr)
	if err != nil {
		return err
	}
	description, err := model.Describe(dir)
	if err != nil {
		return err
	}
	cache, err := c.layOut(known.Formats, description.KV)
	if err != nil {
		return withOwnFlags(err)
	}
	trains, err := chains(dir)
	if err != nil {
		return err
	}
	text, err := known.Draft(needs(cache, description.KV), trains...)
	if err != nil {
		return err
	}
	_, err = fmt.Print(text)
	return err
}

// layOut reads --kv as kerf does, but without the calibration, which changes no kernel.
func (c *specCommand) layOut(formats []spec.Format, layers []model.Attention) (*kvplan.Plan, error) {
	planned, err := plan.New(&spec.Spec{Formats: formats})
	if err != nil {
		return nil, err
	}
	lib := &kernel.Library{Manifest: kernel.Manifest{Formats: planned.Formats}}
	file, err := kvplan.Flags{KV: c.KV, PageTokens: int(c.PageTokens)}.File(lib)
	if err != nil {
		return nil, err
	}
	return file.Layout(lib, layers)
}

// withOwnFlags turns advice meant for kerf into advice for this command. A kernel
// folder will not do here, since it does not record the seeds of its formats.
func withOwnFlags(err error) error {
	const theirs, ours = "--kernels with a folder that has it", "--formats with a spec that defines it"
	if !strings.Contains(err.Error(), theirs) {
		return err
	}
	return errors.New(strings.ReplaceAll(err.Error(), theirs, ours))
}

// chains returns the model's trains that need kernels of their own.
func chains(dir string) (trains []spec.Train, err error) {
	shape, err := model.FactoredShape(dir)
	if shape == nil {
		return nil, err
	}
	for _, t := range shape.AllTrains() {
		if !t.Plain() {
			trains = append(trains, spec.Train{In: t.In, Out: t.Out, Ranks: shape.Ranks})
		}
	}
	return trains, nil
}

func needs(cache *kvplan.Plan, layers []model.Attention) []spec.Need {
	var list []spec.Need
	for i, pair := range cache.Pairs() {
		layer := layers[i]
		need := spec.Need{
			HeadDim: layer.HeadDim, Group: layer.Heads / layer.KVHeads,
			Keys: pair.Keys.Name, Values: pair.Values.Name, PageTokens: cache.Geometry.PageTokens,
			Window: layer.Window, SoftCap: layer.SoftCap,
		}
		if layer.ScoreScale != float32(1/math.Sqrt(float64(layer.HeadDim))) {
			need.ScoreScale = layer.ScoreScale
		}
		list = append(list, need)
	}
	return list
}
