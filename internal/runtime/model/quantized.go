package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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

// readQuantization looks in text_config if the outer level has none, as transformers does.
func readQuantization(c configs, s *Shape) error {
	var file, text struct {
		Object json.RawMessage `json:"quantization_config"`
		Layout json.RawMessage `json:"kerf"`
	}
	err := cmp.Or(decode(c.file, &file), decode(c.text, &text))
	if isNull(file.Object) {
		file.Object = text.Object
	}
	if err != nil || isNull(file.Object) {
		return err
	}
	var head struct {
		Method string `json:"quant_method"`
		// Older configs of bitsandbytes have these, and no method.
		Eight bool `json:"load_in_8bit"`
		Four  bool `json:"load_in_4bit"`
	}
	switch {
	case file.Object[0] != '{':
		return errors.New(quantizationField + " must be an object")
	case !isNull(file.Layout):
		return fmt.Errorf("%s is set beside %s; a model with trains or stored codes must be made from unquantised weights", quantizationField, layoutField)
	}
	if err = decode(file.Object, &head); head.Eight || head.Four {
		head.Method = "bitsandbytes"
	}
	read := quantizationReaders[head.Method]
	if err == nil && head.Method == "" {
		err = errors.New("quant_method is missing")
	} else if err == nil && read == nil {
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
	case c.Block == nil:
		err = unsupported("weight_block_size", "missing, as with one scale for each tensor", "fp8 in blocks of [128 128]")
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
