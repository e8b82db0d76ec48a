package model

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// The checks here refuse settings that ask for other mathematics in a place where the family does not look for them.

// refuseWindows takes a window that covers the context for none.
func (c *attentionConfig) refuseWindows(runs string) error {
	if window := valueOr(c.SlidingWindow, c.Context); window < c.Context {
		return unsupported("sliding_window", window, runs)
	}
	return c.refuseLayerTypesBut(fullAttention, runs)
}

func (c *attentionConfig) refuseLayerTypesBut(kind, runs string) error {
	if i := slices.IndexFunc(c.LayerTypes, func(given string) bool { return given != kind }); i >= 0 {
		return unsupported(fmt.Sprintf("layer_types[%d]", i), fmt.Sprintf("%q", c.LayerTypes[i]), runs)
	}
	return nil
}

// refuseSet refuses each of some fields that is there and not null.
func refuseSet(config []byte, runs string, fields ...string) error {
	var object map[string]json.RawMessage
	if err := decode(config, &object); err != nil {
		return err
	}
	for _, field := range fields {
		if !isNull(object[field]) {
			return unsupported(field, "set", runs)
		}
	}
	return nil
}

// checkLayerRopes is for a family with a RoPE for each type of layer.
func checkLayerRopes(config []byte) error {
	c := struct {
		Partial     float64    `json:"partial_rotary_factor"`
		Interleaved bool       `json:"rope_interleaved"`
		Parameters  ropeObject `json:"rope_parameters"`
	}{Partial: 1}
	const runs = "this architecture with RoPE's settings under rope_parameters." + fullAttention + " and rope_parameters." + slidingAttention
	if err := decode(config, &c); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(c.Parameters)) {
		if key != fullAttention && key != slidingAttention {
			return unsupported("rope_parameters", fmt.Sprintf("an object with %.40q", key), runs)
		}
	}
	switch {
	case c.Partial != 1:
		return unsupported("partial_rotary_factor", c.Partial, runs)
	case c.Interleaved:
		return unsupported("rope_interleaved", true, pairedHalves)
	}
	return refuseSet(config, wholeHead, "rotary_dim")
}

// checkOuterRope refuses scaling that is added beside text_config, unless it repeats what is inside.
func (c configs) checkOuterRope() error {
	var outer, inner struct {
		Scaling    any `json:"rope_scaling"`
		Parameters any `json:"rope_parameters"`
	}
	if decode(c.file, &outer) != nil || decode(c.text, &inner) != nil {
		return nil // the family's reader has named the fault
	}
	for i, given := range []any{outer.Scaling, outer.Parameters} {
		if given != nil && !reflect.DeepEqual(given, inner.Scaling) && !reflect.DeepEqual(given, inner.Parameters) {
			return fmt.Errorf("%s is set outside text_config, where it has no effect; move it inside", []string{"rope_scaling", "rope_parameters"}[i])
		}
	}
	return nil
}

// checkPerLayer allows only what layerHeads holds, and only for layers that exist.
func checkPerLayer(config []byte, layers int) error {
	var c struct {
		PerLayer map[int]map[string]json.RawMessage `json:"per_layer_config"`
	}
	if err := decode(config, &c); err != nil {
		return err
	}
	for _, layer := range slices.Sorted(maps.Keys(c.PerLayer)) {
		if layer < 0 || layer >= layers {
			return fmt.Errorf("per_layer_config has layer %d, and num_hidden_layers is %d", layer, layers)
		}
		for _, key := range slices.Sorted(maps.Keys(c.PerLayer[layer])) {
			if key != "head_dim" && key != "num_key_value_heads" {
				return unsupported(fmt.Sprintf("per_layer_config.%d", layer), fmt.Sprintf("an object with %.40q", key),
					"layers that differ in head_dim and num_key_value_heads")
			}
		}
	}
	return nil
}
