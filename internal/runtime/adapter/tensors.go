package adapter

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

const (
	// wrapperPrefix is PeftModel's. A model that had its pairs injected saves them without it.
	wrapperPrefix = "base_model.model."
	otherModel    = "the adapter may be for another base model"
	noExperts     = "Kerf does not support pairs on experts or their routers; merge the adapter into its model instead"
)

var (
	inExperts = regexp.MustCompile(`\.(experts|router|(mlp|block_sparse_moe)\.gate)\.`)
	inEncoder = regexp.MustCompile(`^(model\.)?(visual|vision_tower|audio_tower|multi_modal_projector|embed_vision|embed_audio)\.`)
)

// tensors is those of a file that have not been taken yet.
type tensors map[string]safetensors.Tensor

// ofDecoder returns the tensors under their plain names. It drops those of encoders, which text never passes through.
func (f tensors) ofDecoder(shape *model.Shape) (tensors, error) {
	plain := tensors{}
	for _, stored := range slices.Sorted(maps.Keys(f)) {
		name := model.PlainName(strings.TrimPrefix(stored, wrapperPrefix))
		switch _, twice := plain[name]; {
		case shape.HasEncoders() && inEncoder.MatchString(name):
		case inExperts.MatchString(name):
			return nil, fmt.Errorf("it has tensor %.200q, and %s", stored, noExperts)
		case strings.Contains(name, ".per_layer_") || strings.Contains(name, "_per_layer."):
			return nil, fmt.Errorf("it has tensor %.200q, and Kerf does not support pairs on per-layer inputs; merge the adapter into its model instead", stored)
		case twice:
			return nil, fmt.Errorf("it has tensor %.200q under two names", name)
		default:
			plain[name] = f[stored]
		}
	}
	return plain, nil
}

func (f tensors) adapter(targets []target, base Base) (a model.Adapter, err error) {
	if f, err = f.ofDecoder(base.Shape); err != nil {
		return a, err
	}
	if err := cmp.Or(f.takeCopy(embeddingName, base.Weights.Embedding), f.takeCopy(headName, base.Weights.Head)); err != nil {
		return a, err
	}
	a.Layers = make([][model.Modules]model.Pair, base.Shape.Layers)
	for i := range targets {
		if *targets[i].in(&a), err = f.takePair(&targets[i]); err != nil {
			return a, err
		}
	}
	if len(f) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(f)))
		return a, fmt.Errorf("%s and the model leave no place for tensor %.200q (%d in all); %s", ConfigFile, first, len(f), otherModel)
	}
	return a, nil
}

func (f tensors) take(name string) (safetensors.Tensor, bool) {
	name = model.PlainName(name)
	tensor, found := f[name]
	delete(f, name)
	return tensor, found
}

func (f tensors) takePair(t *target) (pair model.Pair, err error) {
	down, up := ".lora_A.weight", ".lora_B.weight"
	if model.PlainName(t.name) == embeddingName {
		down, up = ".lora_embedding_A", ".lora_embedding_B"
	}
	if pair.Down, err = f.takeMatrix(t, t.name+down, t.rank, t.inputs); err != nil {
		return pair, err
	}
	pair.Up, err = f.takeMatrix(t, t.name+up, t.outputs, t.rank)
	pair.Scale = t.scale
	return pair, err
}

func (f tensors) takeMatrix(t *target, name string, rows, cols int) (model.Matrix, error) {
	tensor, found := f.take(name)
	if !found {
		return model.Matrix{}, fmt.Errorf("tensor %s is missing, though %s selects its module; %s", wrapperPrefix+name, ConfigFile, otherModel)
	}
	cause := otherModel
	switch {
	case !slices.Contains(tensor.Shape, t.rank):
		cause = fmt.Sprintf("r and rank_pattern give it rank %d", t.rank)
	case t.layer == noLayer:
		cause += ", or for a resized vocabulary"
	}
	m, err := asMatrix(name, tensor, rows, cols, cause)
	if err == nil && !finite(m) {
		err = fmt.Errorf("tensor %s has values that are not finite", name)
	}
	return m, err
}

func asMatrix(name string, tensor safetensors.Tensor, rows, cols int, cause string) (m model.Matrix, err error) {
	dtype, supported := model.FloatType(tensor.DType)
	switch {
	case !supported:
		return m, fmt.Errorf("tensor %s is %.20q, and Kerf reads F32, F16 and BF16", name, tensor.DType)
	case !slices.Equal(tensor.Shape, []int{rows, cols}):
		return m, fmt.Errorf("tensor %s has shape %.60s, and must have [%d %d]; %s", name, fmt.Sprint(tensor.Shape), rows, cols, cause)
	}
	return model.Matrix{Rows: rows, Cols: cols, DType: dtype, Data: tensor.Data}, nil
}

// takeCopy checks the embedding or head that PEFT saves beside their pairs, and would load over the model's own.
func (f tensors) takeCopy(module string, own model.Matrix) error {
	for _, name := range []string{module + ".base_layer.weight", module + ".weight"} {
		tensor, found := f.take(name)
		if !found {
			continue
		}
		saved, err := asMatrix(name, tensor, own.Rows, own.Cols, "a resized vocabulary is not supported, nor another base model")
		if err != nil {
			return err
		}
		if !isCopy(saved, own) {
			return fmt.Errorf("tensor %s differs from the model's, and replacing it is not supported; %s", name, otherModel)
		}
	}
	return nil
}

// isCopy allows for the rounding of a model that was loaded in another type.
func isCopy(saved, own model.Matrix) bool {
	if saved.DType == own.DType && bytes.Equal(saved.Data, own.Data) {
		return true
	}
	got, want := make([]float32, own.Cols), make([]float32, own.Cols)
	for row := range own.Rows {
		vec.Widen(got, saved.Band(row, 1).Data, saved.DType)
		vec.Widen(want, own.Band(row, 1).Data, own.DType)
		for i, x := range want {
			if got[i] != x && got[i] != half.FromF16(half.F16(x)) && got[i] != half.FromBF16(half.BF16(x)) {
				return false
			}
		}
	}
	return true
}

func finite(m model.Matrix) bool {
	values := make([]float32, m.Cols)
	for row := range m.Rows {
		vec.Widen(values, m.Band(row, 1).Data, m.DType)
		for _, x := range values {
			if valid := math.Abs(float64(x)) <= math.MaxFloat32; !valid {
				return false
			}
		}
	}
	return true
}
