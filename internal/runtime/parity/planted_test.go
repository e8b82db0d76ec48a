package parity

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/model"
)

// Each fault alone must show even under the loosest tolerance, a GPU's.
func TestADroppedNormBiasOrScaleShows(t *testing.T) {
	planted := 0
	for _, f := range fixtures(t) {
		config, err := model.ReadConfig(f.folder)
		must(t, err)
		// These repeat the others' blocks, and their tokens are picked so that no small change moves a router.
		if config.Shape.Quantization != nil {
			continue
		}
		text, options := &f.Cases[0], onCPU(t, &f)
		for _, name := range slices.Sorted(maps.Keys(faults(config.Shape, config.Shape.Outline()))) {
			options.NewCPU = func(c backend.Config) (backend.Backend, error) {
				faults(c.Shape, c.Weights)[name]()
				return cpu.New(c, 1)
			}
			if distance := f.distance(t, options, text, run{56, 56}); distance <= bf16Rounding(text) {
				t.Errorf("%s without %s is off by only %.4f", f.name, name, distance)
			}
			planted++
		}
	}
	t.Logf("%d faults were planted", planted)
}

// plans has, by name, functions that each make one thing neutral in all layers.
type plans map[string]func()

func (p plans) add(name string, present bool, drop func()) {
	if earlier := p[name]; present {
		p[name] = func() {
			if drop(); earlier != nil {
				earlier()
			}
		}
	}
}

func (p plans) vectors(neutral float32, vectors map[string]*model.Matrix) {
	for name, m := range vectors {
		p.add(name, m.Cols > 0, func() {
			m.DType, m.Data = model.F32, slices.Repeat(binary.LittleEndian.AppendUint32(nil, math.Float32bits(neutral)), m.Cols)
		})
	}
}

func (p plans) number(name string, x *float32, neutral float32) {
	p.add(name, *x != 0 && *x != neutral, func() { *x = neutral })
}

func faults(s *model.Shape, w *model.Weights) plans {
	p := plans{}
	p.vectors(1, map[string]*model.Matrix{"the final norm": &w.Norm})
	p.number("the embedding's scale", &s.EmbeddingScale, 1)
	p.number("the logits' cap", &s.LogitCap, 0)
	p.number("the experts' scale", &s.Routing.Scale, 1)
	// A norm of the experts' sum undoes any common factor.
	p.add("normalised scores", s.Routing.Normalized && !s.Parts.ExpertsApart, func() { s.Routing.Normalized = false })
	p.add("groups of experts", s.Routing.Groups > 1, func() { s.Routing.GroupsChosen = s.Routing.Groups })
	if in := w.LayerInputs; in != nil {
		p.vectors(1, map[string]*model.Matrix{"the layer inputs' norm": &in.Norm})
		p.number("the layer embeddings' scale", &in.EmbeddingScale, 1)
	}
	for i := range s.Blocks {
		b := &s.Blocks[i]
		p.number("RoPE's scale", &b.RopeScale, 1)
		p.add("the values' norm", b.NormValues, func() { b.NormValues = false })
	}
	for i := range w.Layers {
		p.layer(&w.Layers[i])
	}
	return p
}

func (p plans) layer(l *model.Layer) {
	gains := map[string]*model.Matrix{
		"AttentionNorm": &l.AttentionNorm, "MLPNorm": &l.MLPNorm, "QueryNorm": &l.QueryNorm, "KeyNorm": &l.KeyNorm,
		"AttentionOutNorm": &l.AttentionOutNorm, "MLPOutNorm": &l.MLPOutNorm, "Scale": &l.Scale,
	}
	biases := map[string]*model.Matrix{}
	for module, m := range []*model.Matrix{&l.QueryBias, &l.KeyBias, &l.ValueBias, &l.OutputBias} {
		biases[fmt.Sprintf("the bias of %s", model.Module(module))] = m
	}
	if l.InputGate != nil {
		gains["the input gate's norm"] = &l.InputGate.Norm
	}
	if e := l.Experts; e != nil {
		biases["the router's bias"], gains["each expert's scale"] = &e.Bias, &e.Scales
		if a := e.Apart; a != nil {
			maps.Copy(gains, map[string]*model.Matrix{
				"the router's norm": &a.Router, "the experts' input norm": &a.Input,
				"the experts' output norm": &a.Output, "the own MLP's norm": &a.OwnOutput,
			})
		}
	}
	p.vectors(1, gains)
	p.vectors(0, biases)
}
