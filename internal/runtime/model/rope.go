package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// rope is a config's rope_parameters, or its rope_scaling with rope_theta.
type rope struct {
	Theta           float64 `json:"rope_theta"`
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Factor          float64 `json:"factor"`
	LowFactor       float64 `json:"low_freq_factor"`
	HighFactor      float64 `json:"high_freq_factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
	Partial         float64 `json:"partial_rotary_factor"`
}

// readRope follows transformers: rope_scaling wins over rope_parameters, and a
// value inside either wins over one beside it, the original context excepted.
func readRope(config []byte, s *Shape) (*rope, error) {
	outer := struct {
		Theta           float64                    `json:"rope_theta"`
		Partial         float64                    `json:"partial_rotary_factor"`
		RotaryDim       int                        `json:"rotary_dim"`
		Interleaved     bool                       `json:"rope_interleaved"`
		OriginalContext float64                    `json:"original_max_position_embeddings"`
		Scaling         map[string]json.RawMessage `json:"rope_scaling"`
		Parameters      map[string]json.RawMessage `json:"rope_parameters"`
	}{Theta: 10000, Partial: 1, RotaryDim: s.HeadDim}
	if err := decode(config, &outer); err != nil {
		return nil, err
	}
	if outer.Interleaved {
		return nil, unsupported("rope_interleaved", true, "RoPE that pairs the two halves of a head")
	}
	if outer.RotaryDim != s.HeadDim {
		return nil, unsupported("rotary_dim", outer.RotaryDim, "RoPE over the whole head")
	}

	field, inner := "rope_parameters", outer.Parameters
	if len(outer.Scaling) > 0 {
		field, inner = "rope_scaling", outer.Scaling
	}
	r := &rope{Theta: outer.Theta, Partial: outer.Partial, OriginalContext: float64(s.Context)}
	if err := r.read(field, inner); err != nil {
		return nil, err
	}
	r.OriginalContext = cmp.Or(outer.OriginalContext, r.OriginalContext)
	return r, r.check(field)
}

func (r *rope) read(field string, inner map[string]json.RawMessage) error {
	for _, key := range slices.Sorted(maps.Keys(inner)) {
		if strings.HasPrefix(key, "mrope_") || inner[key][0] == '{' {
			return unsupported(field+"."+key, "set", "one RoPE for every layer and channel")
		}
	}
	data, err := json.Marshal(inner)
	if err != nil {
		return err
	}
	if err := decode(data, r); err != nil {
		return fmt.Errorf("%s.%w", field, err)
	}
	r.Type = cmp.Or(r.Type, r.OldType, "default")
	return nil
}

func (r *rope) check(field string) error {
	switch {
	case r.Type != "default" && r.Type != "linear" && r.Type != "llama3":
		return unsupported(field+".rope_type", fmt.Sprintf("%q", r.Type), "default, linear and llama3")
	case r.Partial != 1:
		return unsupported("partial_rotary_factor", r.Partial, "RoPE over the whole head")
	case r.Theta < 1 || r.Theta > math.MaxFloat32:
		return errors.New("rope_theta must be at least 1, and fit a float32")
	case r.Type != "default" && r.Factor < 1:
		return fmt.Errorf("%s.factor must be given, and at least 1", field)
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor <= r.LowFactor):
		return fmt.Errorf("%s needs 0 < low_freq_factor < high_freq_factor", field)
	case r.Type == "llama3" && r.OriginalContext < 1:
		return errors.New("original_max_position_embeddings must be positive")
	}
	return nil
}

// frequencies rounds to float32 wherever transformers does: at long positions
// the last bit of a frequency shows in the angle.
func (r *rope) frequencies(headDim int) []float32 {
	out := make([]float32, headDim/2)
	for i := range out {
		exponent := float32(2*i) / float32(headDim)
		frequency := 1 / float32(math.Pow(float64(float32(r.Theta)), float64(exponent)))
		switch r.Type {
		case "linear":
			frequency /= float32(r.Factor)
		case "llama3":
			frequency = r.llama3(frequency)
		}
		out[i] = frequency
	}
	return out
}

// llama3 slows long waves by the factor, keeps short ones, and blends between.
// Torch divides a number by a tensor through the reciprocal; the conversions
// keep Go from fusing a product into a sum.
func (r *rope) llama3(frequency float32) float32 {
	factor := float32(r.Factor)
	wavelength := 1 / frequency * (2 * math.Pi)
	switch {
	case wavelength > float32(r.OriginalContext/r.LowFactor):
		return frequency / factor
	case wavelength < float32(r.OriginalContext/r.HighFactor):
		return frequency
	}
	turns := float32(1 / wavelength * float32(r.OriginalContext))
	blend := (turns - float32(r.LowFactor)) / float32(r.HighFactor-r.LowFactor)
	return (1-blend)*frequency/factor + float32(blend*frequency)
}
