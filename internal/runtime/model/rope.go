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

// The types of RoPE.
const (
	unscaled     = "default"
	linear       = "linear"
	llama3       = "llama3"
	yarn         = "yarn"
	proportional = "proportional"
)

const (
	wholeHead    = "this architecture with RoPE over the whole head"
	pairedHalves = "RoPE that pairs the two halves of a head"
)

type ropeObject = map[string]json.RawMessage

// rope is a config's rope_parameters, or its rope_scaling with rope_theta.
type rope struct {
	Theta           float64 `json:"rope_theta"`
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Factor          float64 `json:"factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
	Partial         float64 `json:"partial_rotary_factor"`

	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`

	AttentionFactor *float64 `json:"attention_factor"`
	MScale          float64  `json:"mscale"`
	MScaleAll       float64  `json:"mscale_all_dim"`
	BetaFast        float64  `json:"beta_fast"`
	BetaSlow        float64  `json:"beta_slow"`
	Truncate        *bool    `json:"truncate"`

	// Sections is how many frequencies take each axis. It is nil in a family without axes.
	Sections    []int `json:"mrope_section"`
	Interleaved *bool `json:"mrope_interleaved"`

	// channels, unless zero, is how many of a head turn.
	channels int
}

// ropeFamily is the defaults of a family whose layers all have one RoPE.
type ropeFamily struct {
	// partial is zero if the family always turns the whole head.
	theta, partial float64
	sections       []int
}

// addTo follows transformers: rope_scaling wins over rope_parameters, and a
// value inside either wins over one beside it, the original context excepted.
func (f ropeFamily) addTo(s *Shape, config []byte) error {
	outer := struct {
		Theta           float64    `json:"rope_theta"`
		Partial         float64    `json:"partial_rotary_factor"`
		RotaryDim       *int       `json:"rotary_dim"`
		Interleaved     bool       `json:"rope_interleaved"`
		OriginalContext float64    `json:"original_max_position_embeddings"`
		Scaling         ropeObject `json:"rope_scaling"`
		Parameters      ropeObject `json:"rope_parameters"`
	}{Theta: f.theta, Partial: cmp.Or(f.partial, 1)}
	if err := decode(config, &outer); err != nil {
		return err
	}
	if outer.Interleaved {
		return unsupported("rope_interleaved", true, pairedHalves)
	}
	field, inner := "rope_parameters", outer.Parameters
	if len(outer.Scaling) > 0 {
		field, inner = "rope_scaling", outer.Scaling
	}
	r := &rope{Theta: outer.Theta, Partial: outer.Partial, OriginalContext: float64(s.Context), Sections: slices.Clone(f.sections)}
	if err := r.read(field, inner); err != nil {
		return err
	}
	r.OriginalContext = cmp.Or(outer.OriginalContext, r.OriginalContext)
	if err := cmp.Or(r.check(field, s.Context), r.setChannels(s.Blocks[0].HeadDim, outer.RotaryDim, f.partial != 0)); err != nil {
		return err
	}
	r.apply(s, func(*Block) bool { return true })
	return nil
}

// addLayerRope gives the layers of one type the RoPE that an object describes, over the defaults in r.
func (s *Shape) addLayerRope(layerType, field string, inner ropeObject, r rope) error {
	ofType := func(b Block) bool { return (b.Window > 0) == (layerType == slidingAttention) }
	first := slices.IndexFunc(s.Blocks, ofType)
	if first < 0 {
		return nil
	}
	r.Partial, r.OriginalContext = cmp.Or(r.Partial, 1), float64(s.Context)
	if err := r.read(field, inner); err != nil {
		return err
	}
	if err := cmp.Or(r.check(field, s.Context), r.setChannels(s.Blocks[first].HeadDim, nil, false)); err != nil {
		return err
	}
	r.apply(s, func(b *Block) bool { return ofType(*b) })
	return nil
}

func (r *rope) read(field string, inner ropeObject) error {
	hasAxes := r.Sections != nil
	for _, key := range slices.Sorted(maps.Keys(inner)) {
		if strings.HasPrefix(key, "mrope_") && !hasAxes || inner[key][0] == '{' {
			return unsupported(field+"."+key, "set", "this architecture with one RoPE for every layer and channel")
		}
	}
	data, err := json.Marshal(inner)
	if err != nil {
		return err
	}
	if err := decode(data, r); err != nil {
		return fmt.Errorf("%s.%w", field, err)
	}
	r.Type = cmp.Or(r.Type, r.OldType, unscaled)
	switch {
	case hasAxes && (len(r.Sections) != 3 || slices.Min(r.Sections) < 0):
		return fmt.Errorf("%s.mrope_section must be three counts of frequencies", field)
	case r.Interleaved != nil && !*r.Interleaved:
		return unsupported(field+".mrope_interleaved", false, "interleaved axes")
	}
	return nil
}

// check also fills in a factor that may be left out.
func (r *rope) check(field string, context int) error {
	switch {
	case r.Type == unscaled && r.Factor != 0 && r.Factor != 1:
		return fmt.Errorf("%s.factor is %v, and rope_type is default or missing, which scales nothing; name a type, such as yarn", field, r.Factor)
	case r.Factor == 0 && r.Type == yarn:
		r.Factor = float64(context) / r.OriginalContext
	case r.Factor == 0 && r.Type == proportional, r.Type == unscaled:
		r.Factor = 1
	}
	switch {
	case !slices.Contains([]string{unscaled, linear, llama3, yarn, proportional}, r.Type):
		return unsupported(field+".rope_type", fmt.Sprintf("%q", r.Type), "default, linear, llama3, yarn and proportional")
	case r.Theta < 1 || r.Theta > math.MaxFloat32 || r.Theta == 1 && r.Type == yarn:
		return errors.New("rope_theta must be at least 1, above it for YaRN, and fit a float32")
	case (r.Type == llama3 || r.Type == yarn) && r.OriginalContext < 1:
		return errors.New("original_max_position_embeddings must be positive")
	case r.Factor < 1 || r.Factor > maxContext:
		return fmt.Errorf("%s.factor must be given, and from 1 to %d", field, maxContext)
	case r.Type == llama3 && (r.LowFactor <= 0 || r.HighFactor <= r.LowFactor):
		return fmt.Errorf("%s needs 0 < low_freq_factor < high_freq_factor", field)
	case r.Type == yarn && (min(r.BetaFast, r.BetaSlow) < 0 || !(r.yarnScale() > 0 && r.yarnScale() < maxRopeScale)):
		return fmt.Errorf("%s needs a positive beta_fast and beta_slow, and an attention_factor between 0 and %d", field, maxRopeScale)
	case r.Partial <= 0 || r.Partial > 1:
		return fmt.Errorf("partial_rotary_factor is %v; it must be above 0 and at most 1", r.Partial)
	}
	return nil
}

// setChannels takes rotary_dim at its word, as the checkpoints that have it were trained so. Transformers ignores it.
func (r *rope) setChannels(headDim int, rotaryDim *int, mayBePartial bool) error {
	share := int(float64(headDim) * r.Partial)
	if r.Type == proportional {
		share = headDim
	}
	switch channels := valueOr(rotaryDim, share); {
	case !mayBePartial && share != headDim:
		return unsupported("partial_rotary_factor", r.Partial, wholeHead)
	case !mayBePartial && channels != headDim:
		return unsupported("rotary_dim", channels, wholeHead)
	case channels != share && r.Partial != 1:
		return fmt.Errorf("rotary_dim is %d, and partial_rotary_factor turns %d channels", channels, share)
	case channels < 2 || channels > headDim || channels%2 != 0:
		return fmt.Errorf("rotary_dim or partial_rotary_factor turns %d channels; it must be an even number from 2 to %d", channels, headDim)
	case channels != headDim:
		r.channels = channels
	}
	return nil
}

func (r *rope) apply(s *Shape, picked func(*Block) bool) {
	byChannels := map[int][]float32{}
	for i := range s.Blocks {
		b := &s.Blocks[i]
		if !picked(b) {
			continue
		}
		channels := cmp.Or(r.channels, b.HeadDim)
		if byChannels[channels] == nil {
			byChannels[channels] = r.frequencies(channels)
		}
		b.RopeFrequencies, b.RopeAxes = byChannels[channels], r.axes(channels/2)
		if r.Type == yarn {
			b.RopeScale = float32(r.yarnScale())
		}
	}
}
