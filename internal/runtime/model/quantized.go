package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// Quantization is how a checkpoint holds the matrices of its layers and experts in 8 bits.
type Quantization struct {
	Scheme kernel.Scheme
	// Static says that each matrix has one scale for its activations, and PerTensor that it has one for its weights.
	Static, PerTensor bool
	// Floats has Kerf's names for the tensors of those that are left as they were.
	Floats map[string]bool
}

const quantizationField = "quantization_config"

// covers reports whether a tensor is in 8 bits. q may be nil.
func (q *Quantization) covers(t *slot) bool {
	return q != nil && t.role == projection && !q.Floats[t.name]
}

func readQuantization(config []byte, s *Shape) error {
	var file struct {
		Object json.RawMessage `json:"quantization_config"`
		Layout json.RawMessage `json:"kerf"`
	}
	if err := decode(config, &file); err != nil || isNull(file.Object) {
		return err
	}
	var head struct {
		Method string `json:"quant_method"`
	}
	switch {
	case file.Object[0] != '{':
		return errors.New(quantizationField + " must be an object")
	case !isNull(file.Layout):
		return fmt.Errorf("%s is set beside %s; a model with trains or stored codes must be made from unquantised weights", quantizationField, layoutField)
	}
	err := decode(file.Object, &head)
	read := quantizationReaders[head.Method]
	if err == nil && read == nil {
		err = unsupported("quant_method", fmt.Sprintf("%q", head.Method), "compressed-tensors with 8-bit weights and activations, and fp8 in blocks")
	}
	var chosen *moduleChoice
	if err == nil {
		s.Quantization, chosen, err = read(file.Object)
	}
	if err != nil {
		return fmt.Errorf("%s.%w", quantizationField, err)
	}
	if err := s.findFloats(chosen); err != nil {
		return fmt.Errorf("%s %w", quantizationField, err)
	}
	return nil
}

// A quantizationReader starts each error with the name of a field.
type quantizationReader func(object []byte) (*Quantization, *moduleChoice, error)

var quantizationReaders = map[string]quantizationReader{"compressed-tensors": readCompressedTensors, "fp8": readBlockFP8}

func readBlockFP8(object []byte) (*Quantization, *moduleChoice, error) {
	c := struct {
		Activations string   `json:"activation_scheme"`
		Format      string   `json:"fmt"`
		Block       []int    `json:"weight_block_size"`
		Skipped     []string `json:"modules_to_not_convert"`
		Ignored     []string `json:"ignored_layers"`
		Further     []string `json:"modules_to_convert"`
	}{Activations: "dynamic", Format: "e4m3"}
	err := decode(object, &c)
	switch {
	case err != nil:
	case !slices.Equal(c.Block, []int{scaleBlock, scaleBlock}):
		err = unsupported("weight_block_size", c.Block, "fp8 in blocks of [128 128]")
	case c.Activations != "dynamic":
		err = unsupported("activation_scheme", fmt.Sprintf("%q", c.Activations), "fp8 without stored scales for activations, which is dynamic")
	case c.Format != "e4m3" && c.Format != "float8_e4m3fn":
		err = unsupported("fmt", fmt.Sprintf("%q", c.Format), "e4m3")
	case len(c.Further) > 0:
		err = unsupported("modules_to_convert", "set", "fp8 in the layers' and experts' projections alone")
	}
	if err != nil {
		return nil, nil, err
	}
	chosen := &moduleChoice{targets: moduleList{all: true}}
	chosen.ignored, err = listParts("modules_to_not_convert", slices.Concat(c.Skipped, c.Ignored))
	return &Quantization{Scheme: kernel.BlockFP8}, chosen, err
}

type compressedConfig struct {
	Groups     map[string]compressedGroup `json:"config_groups"`
	Format     string                     `json:"format"`
	Ignore     []string                   `json:"ignore"`
	Cache      json.RawMessage            `json:"kv_cache_scheme"`
	Sparsity   map[string]any             `json:"sparsity_config"`
	Experts    json.RawMessage            `json:"moe_sparsity_config"`
	Transforms map[string]any             `json:"transform_config"`
}

type compressedGroup struct {
	Targets []string       `json:"targets"`
	Format  string         `json:"format"`
	Weights *roundingRules `json:"weights"`
	Inputs  *roundingRules `json:"input_activations"`
	Outputs *roundingRules `json:"output_activations"`
}

// roundingRules has nil or nothing for a field that is left out.
type roundingRules struct {
	Bits      *int   `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric *bool  `json:"symmetric"`
	Strategy  string `json:"strategy"`
	GroupSize int    `json:"group_size"`
	Dynamic   any    `json:"dynamic"`
}

func readCompressedTensors(object []byte) (q *Quantization, chosen *moduleChoice, err error) {
	var c compressedConfig
	if err := cmp.Or(decode(object, &c), c.check()); err != nil {
		return nil, nil, err
	}
	var targets []string
	names := slices.Sorted(maps.Keys(c.Groups))
	for _, name := range names {
		group := c.Groups[name]
		own, err := group.quantization()
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("config_groups.%s.%w", name, err)
		case q != nil && (q.Scheme != own.Scheme || q.Static != own.Static || q.PerTensor != own.PerTensor):
			return nil, nil, unsupported("config_groups."+name, "another scheme than "+names[0], "one scheme in a model")
		}
		if err := checkStorage(cmp.Or(group.Format, c.Format)); err != nil {
			return nil, nil, err
		}
		q, targets = own, append(targets, group.Targets...)
	}
	chosen = &moduleChoice{}
	if chosen.targets, err = listNames("config_groups", targets); err == nil {
		chosen.ignored, err = listNames("ignore", c.Ignore)
	}
	return q, chosen, err
}

func (c *compressedConfig) check() error {
	switch {
	case !isNull(c.Cache):
		return unsupported("kv_cache_scheme", "set", "its own cache formats, which --kv chooses")
	case len(c.Sparsity) > 0 && c.Sparsity["format"] != "dense":
		return unsupported("sparsity_config.format", c.Sparsity["format"], "matrices that are stored dense")
	case !isNull(c.Experts):
		return unsupported("moe_sparsity_config", "set", "models with all their experts")
	case len(c.Transforms) > 0:
		return unsupported("transform_config", "set", "matrices without transforms")
	case len(c.Groups) == 0:
		return errors.New("config_groups is missing or empty")
	}
	return nil
}

func checkStorage(format string) error {
	if !slices.Contains([]string{"int-quantized", "float-quantized", "naive-quantized"}, format) {
		return unsupported("format", fmt.Sprintf("%q", format), "int-quantized, float-quantized and naive-quantized")
	}
	return nil
}

func (g *compressedGroup) quantization() (*Quantization, error) {
	if err := cmp.Or(g.Weights.check("weights"), g.Inputs.check("input_activations")); err != nil {
		return nil, err
	}
	w, x := g.Weights, g.Inputs
	q := &Quantization{Scheme: kernel.W8A8Int8, Static: !x.dynamic(), PerTensor: w.strategy() == "tensor"}
	if w.kind() == "float" {
		q.Scheme = kernel.W8A8FP8
	}
	const inputScales = "static scales by tensor, and dynamic ones by token"
	switch {
	case g.Outputs != nil:
		return nil, unsupported("output_activations", "set", "matmuls whose results are not rounded to 8 bits")
	case w.dynamic():
		return nil, unsupported("weights.dynamic", w.Dynamic, "weights with stored scales")
	case !q.PerTensor && w.strategy() != "channel":
		return nil, unsupported("weights.strategy", fmt.Sprintf("%q", w.strategy()), "scales by tensor and by channel")
	case x.kind() != w.kind():
		return nil, unsupported("input_activations.type", fmt.Sprintf("%q", x.kind()), "activations of the weights' type")
	case q.Static && x.strategy() != "tensor":
		return nil, unsupported("input_activations.strategy", fmt.Sprintf("%q and static", x.strategy()), inputScales)
	case !q.Static && (x.strategy() != "token" || x.Dynamic != true):
		return nil, unsupported("input_activations.strategy", fmt.Sprintf("%q with dynamic %v", x.strategy(), x.Dynamic), inputScales)
	}
	return q, nil
}

func (r *roundingRules) check(field string) error {
	const both = "8-bit weights with 8-bit activations"
	switch {
	case r == nil:
		return unsupported(field, "null", both)
	case r.Bits != nil && *r.Bits != 8:
		return unsupported(field+".num_bits", *r.Bits, both)
	case r.kind() != "int" && r.kind() != "float":
		return unsupported(field+".type", fmt.Sprintf("%q", r.Type), "int and float")
	case r.Symmetric != nil && !*r.Symmetric:
		return unsupported(field+".symmetric", false, "scales without zero points")
	case r.GroupSize > 0:
		return unsupported(field+".group_size", r.GroupSize, "scales for whole rows")
	}
	return nil
}

func (r *roundingRules) kind() string { return cmp.Or(r.Type, "int") }

func (r *roundingRules) dynamic() bool { return r.Dynamic != nil && r.Dynamic != false }

func (r *roundingRules) strategy() string {
	if r.GroupSize < 0 {
		return cmp.Or(r.Strategy, "channel")
	}
	return cmp.Or(r.Strategy, "tensor")
}
