package factor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/model"
)

// The modes.
const (
	Correct = "correct"
	Replace = "replace"
)

const (
	defaultContext     = 512
	defaultWindows     = 16
	defaultEvalWindows = 4
	defaultCores       = 3
	// maxTokens bounds each of the two sets of windows.
	maxTokens = 1 << 16
)

// Options says what to make of a model. Zero values are defaults, and errors name the fields by their flags.
type Options struct {
	// Model is a folder or a Hugging Face name, and Output the folder to write.
	Model, Output string
	Mode          string
	// Weights is the format of the matrices that are kept.
	Weights string
	Cores   int
	Ranks   []int
	// Layers has numbers and ranges, such as 0-3, and Modules names such as q_proj. Nil is all.
	Layers, Modules []string

	// Text is fitted to and EvalText judged on. Without EvalText, part of Text is
	// held out. Without Text, the model writes its own from Seed.
	Text, EvalText                string
	Seed                          uint64
	Context, Windows, EvalWindows int

	// Force writes a ruined model too.
	Force bool
	// Downloads is shown the progress of any, and Stage is called as each long part begins.
	Downloads io.Writer
	Stage     func(name string) eval.Progress
}

func (o *Options) setDefaults() {
	if o.Mode = cmp.Or(o.Mode, Correct); o.Mode == Correct {
		o.Weights, o.Cores = cmp.Or(o.Weights, "int4"), cmp.Or(o.Cores, model.MinCores)
	} else {
		o.Weights, o.Cores = cmp.Or(o.Weights, engine.DefaultWeights), cmp.Or(o.Cores, defaultCores)
	}
	switch {
	case o.Ranks != nil:
		o.Ranks = slices.Compact(slices.Sorted(slices.Values(o.Ranks)))
	case o.Cores == model.MinCores:
		o.Ranks = []int{8, 16, 32, 64, 128}
	default:
		o.Ranks = []int{1, 2, 4, 8, 16}
	}
	o.Windows, o.EvalWindows = cmp.Or(o.Windows, defaultWindows), cmp.Or(o.EvalWindows, defaultEvalWindows)
	if o.Stage == nil {
		o.Stage = func(string) eval.Progress { return func(int, int) {} }
	}
}

func (o *Options) check() error {
	coded, context := model.StoredBits(o.Weights) > 0, cmp.Or(o.Context, defaultContext)
	switch {
	case o.Mode != Correct && o.Mode != Replace:
		return fmt.Errorf("--mode is %q; it must be %s or %s", o.Mode, Correct, Replace)
	case o.Mode == Correct && !coded:
		return fmt.Errorf("--weights is %q; a correction is for int4 or int8", o.Weights)
	case !coded && o.Weights != engine.DefaultWeights:
		return fmt.Errorf("--weights is %q; it must be bf16, int8 or int4", o.Weights)
	case o.Cores < model.MinCores || o.Cores > model.MaxCores:
		return fmt.Errorf("--cores is %d; it must be from %d to %d", o.Cores, model.MinCores, model.MaxCores)
	case context < minContext || context > maxTokens:
		return fmt.Errorf("--context is %d; it must be from %d to %d", context, minContext, maxTokens)
	case min(o.Windows, o.EvalWindows) < 1 || max(o.Windows, o.EvalWindows) > maxTokens/context:
		return fmt.Errorf("--windows is %d and --eval-windows %d; with --context %d, each must be from 1 to %d",
			o.Windows, o.EvalWindows, context, maxTokens/context)
	}
	if err := model.CheckRanks(o.Ranks, o.Cores); err != nil {
		return fmt.Errorf("--ranks: %w", err)
	}
	return nil
}

// factored returns the shape of the model to write.
func (o *Options) factored(original *model.Shape) (*model.Shape, error) {
	layers, err := parseLayers(o.Layers, original.Layers)
	if err != nil {
		return nil, err
	}
	modules, err := parseModules(o.Modules)
	if err != nil {
		return nil, err
	}
	shape := *original
	shape.Ranks, shape.Trains = o.Ranks, make([][model.Modules]*model.TrainShape, shape.Layers)
	if o.Weights != engine.DefaultWeights {
		shape.Stored = o.Weights
	}
	for layer := range shape.Trains {
		for module := range model.Modules {
			if outputs, inputs := shape.Sizes(layer, module); outputs > 0 && layers[layer] && modules[module] {
				shape.Trains[layer][module] = trainShape(outputs, inputs, o.Cores, o.Mode == Replace)
			}
		}
	}
	return &shape, checkFactored(&shape)
}

func checkFactored(shape *model.Shape) error {
	if shape.RoutedLayers() > 0 && shape.Stored != "" {
		return fmt.Errorf("--weights is %s, and a checkpoint cannot store experts as codes; only --mode replace with --weights bf16 takes a model with experts", shape.Stored)
	}
	if shape.TrainCount() > 0 {
		return nil
	}
	return errors.New("the chosen --layers have none of the chosen --modules; experts cannot have trains, and a layer that borrows a cache has no k_proj or v_proj")
}

func parseLayers(items []string, count int) ([]bool, error) {
	chosen := slices.Repeat([]bool{items == nil}, count)
	for _, item := range items {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(strings.TrimSpace(from))
		last, errLast := strconv.Atoi(strings.TrimSpace(to))
		if errFirst != nil || errLast != nil || first > last || last >= count {
			return nil, fmt.Errorf("--layers has %q; give layers from 0 to %d, as numbers or ranges such as 0-%[2]d", item, count-1)
		}
		for layer := first; layer <= last; layer++ {
			chosen[layer] = true
		}
	}
	if !slices.Contains(chosen, true) {
		return nil, errors.New("--layers is empty; leave it out for all layers")
	}
	return chosen, nil
}

func parseModules(items []string) ([]bool, error) {
	var names []string
	for module := range model.Modules {
		names = append(names, module.String())
	}
	chosen := slices.Repeat([]bool{items == nil}, len(names))
	for _, item := range items {
		module := slices.Index(names, strings.TrimSpace(item))
		if strings.Contains(item, "experts") {
			return nil, fmt.Errorf("--modules has %q, and experts cannot have trains", item)
		}
		if module < 0 {
			return nil, fmt.Errorf("--modules has %q; give some of %s", item, strings.Join(names, ", "))
		}
		chosen[module] = true
	}
	if !slices.Contains(chosen, true) {
		return nil, errors.New("--modules is empty; leave it out for all modules")
	}
	return chosen, nil
}
