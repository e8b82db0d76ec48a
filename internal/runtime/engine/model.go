package engine

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/ranks"
	"github.com/kerf/kerf/runtime/kernel"
)

// Model is a model's config with a choice of cache. It holds no resources, but for WakeGPU.
type Model struct {
	Config  *model.Config
	Library *kernel.Library
	Plan    *kvplan.Plan
	// WeightFormat is as in backend.Config.
	WeightFormat *kernel.Format
	// Ranks is the options' settings, with the defaults for this model.
	Ranks ranks.Settings

	options Options
	// slots is the back end's.
	slots backend.AdapterSlots
	// source is the folder, or the name pinned to the commit of the config.
	source string
	// waking waits for the GPU that WakeGPU opens, and is nil once that is taken.
	waking func() (kernel.Device, error)
}

// Open checks the options and reads the plan and the model's config, and nothing else of it.
func Open(ctx context.Context, options Options) (*Model, error) {
	lib, file, err := options.prepare()
	if err != nil {
		return nil, err
	}
	m := &Model{Library: lib, options: options}
	if _, err := weightFormat(lib, options.Weights); err != nil {
		return nil, err
	}
	if err := m.readConfig(ctx); err != nil {
		return nil, err
	}
	m.seedScheme()
	if m.WeightFormat, err = formatFor(m.Config.Shape, lib, options.Weights); err != nil {
		return nil, err
	}
	if err := options.Parallel.split().Check(m.Config.Shape, m.WeightFormat); err != nil {
		return nil, err
	}
	if asked, most := options.Limits.Context, m.Config.Shape.Context; asked > most {
		return nil, fmt.Errorf("--max-model-len is %d, and the model's context is %d tokens", asked, most)
	}
	if m.Ranks, err = options.Ranks.For(m.Config.Shape.Ranks); err != nil {
		return nil, err
	}
	if m.slots, err = m.sizeSlots(); err != nil {
		return nil, err
	}
	layers := m.Config.Shape.Attention()
	calibration, err := file.Moments(layers)
	if err != nil {
		return nil, err
	}
	file.SeededCentres = options.RandomWeights
	if m.Plan, err = file.Resolve(lib, layers, calibration); err != nil {
		return nil, err
	}
	return m, nil
}

// With returns the same model with another plan.
func (m *Model) With(plan *kvplan.Plan) *Model {
	other := *m
	other.Plan, other.options.KV = plan, ""
	return &other
}

func (m *Model) readConfig(ctx context.Context) error {
	if m.Config = m.options.Config; m.Config != nil {
		return nil
	}
	dir, err := hub.Resolve(ctx, m.options.Model, hub.Config, m.options.Progress)
	if err != nil {
		return err
	}
	m.source = pin(m.options.Model, dir)
	m.Config, err = model.ReadConfig(dir)
	return err
}

// pin keeps all parts of a model to one commit, which names its cache folder.
func pin(name, dir string) string {
	if name == dir {
		return dir
	}
	repository, _, _ := strings.Cut(name, "@")
	return repository + "@" + filepath.Base(dir)
}

// fetch returns the folder that holds a part of the model.
func (m *Model) fetch(ctx context.Context, part hub.Want) (string, error) {
	return hub.Resolve(ctx, m.source, part, m.options.Progress)
}

// Folder returns the folder that holds all parts of the model.
func (m *Model) Folder(ctx context.Context) (string, error) {
	return m.fetch(ctx, hub.Config|hub.Tokenizer|hub.Weights)
}

// Context returns the most tokens in a sequence.
func (m *Model) Context() int { return cmp.Or(m.options.Limits.Context, m.Config.Shape.Context) }

func (m *Model) footprint() *footprint {
	return newFootprint(m.Library, m.Config.Shape.Attention(), m.Plan)
}

// RequestError says which of several requests is at fault.
type RequestError struct {
	Index int
	Err   error
}

func (e *RequestError) Error() string { return e.Err.Error() }
func (e *RequestError) Unwrap() error { return e.Err }

// check refuses what the config alone shows cannot run.
func (m *Model) check(requests []batch.Request) error {
	for i := range requests {
		if err := m.checkRequest(&requests[i]); err != nil {
			return &RequestError{Index: i, Err: err}
		}
	}
	return nil
}

func (m *Model) checkRequest(r *batch.Request) error {
	if err := cmp.Or(r.Check(m.Context()), batch.CheckRank(r.Rank, m.Config.Shape.TopRank())); err != nil {
		return err
	}
	if err := r.CheckSparsity(m.Plan.Geometry, &m.Plan.Sparsity); err != nil {
		return err
	}
	if s := r.Sparsity; s != nil && s.Evict.On() && s.Evict.Rule == pages.Scored && !m.Plan.Scores() {
		return kvplan.ErrNoCentres
	}
	for _, token := range r.Prompt {
		if vocab := m.Config.Shape.Vocab; token < 0 || int(token) >= vocab {
			return fmt.Errorf("token id %d is out of range; the model's ids are 0 to %d", token, vocab-1)
		}
	}
	if s := m.Config.Shape; r.Inputs != nil {
		if err := r.Inputs.Fits(s.Hidden, s.Deepstack, s.Block(0).RopeAxes != nil); err != nil {
			return err
		}
	}
	return r.CheckFor(m.Config.Shape.Vocab)
}
