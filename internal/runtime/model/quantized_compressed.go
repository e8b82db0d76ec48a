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
