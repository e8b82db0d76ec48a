package parity

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// With 8-bit activations, the least change can tip one over to the next level and so move all later
// logits, which makes the bound for a whole sequence wide. The tests here are sharp all the same.
const (
	// exactLogits is for the CPU, whose float32 arithmetic seldom tips anything.
	exactLogits = 1e-3
	// guidedDrift is two roundings to bf16, and guidedLogits one of a logit of 8.
	guidedDrift, guidedLogits = 0x1p-7, 0x1p-5
)

func eightBitFixtures(t *testing.T) []fixture {
	return slices.DeleteFunc(fixtures(t), func(f fixture) bool { return !f.Cases[0].Tips })
}

// sharply returns how a device's run of a fixture compares with transformers, and whether that is near enough.
func (d *device) sharply(t *testing.T, f *fixture, r run) (figures string, near bool) {
	options := d.options(t, f)
	if options.Device == engine.CPU {
		distance := f.distance(t, options, &f.Cases[0], r)
		return fmt.Sprintf("logits within %.4f", distance), distance <= exactLogits
	}
	g := newGuide(t, f, &options)
	distance := f.distance(t, options, &f.Cases[0], r)
	figures = fmt.Sprintf("logits within %.4f, a drift of %.4f, %d roundings missed", distance, g.drift, g.missed())
	return figures, distance <= guidedLogits && g.drift <= guidedDrift && g.missed() == 0
}

func eachEightBitFixture(t *testing.T, test func(*testing.T, *device, *fixture)) {
	all := eightBitFixtures(t)
	for _, d := range devices {
		for _, f := range all {
			t.Run(d.name+"/"+f.name, func(t *testing.T) { test(t, &d, &f) })
		}
	}
}

func TestEightBitLayersMatchTransformers(t *testing.T) {
	eachEightBitFixture(t, func(t *testing.T, d *device, f *fixture) {
		runs := []run{{guidedTokens, guidedTokens - 1}, {guidedTokens, 6}}
		if d.name == simulator && !*simulateAll {
			runs = runs[:1]
		}
		for _, r := range runs {
			if figures, near := d.sharply(t, f, r); near {
				t.Logf("in steps of %d rows: %s", r.rows, figures)
			} else {
				t.Errorf("in steps of %d rows: %s", r.rows, figures)
			}
		}
	})
}

// checkpoint is a fixture's files, to plant a fault in.
type checkpoint struct {
	config  string
	tensors map[string]safetensors.Tensor
}

// eightBitFaults each touch the second layer alone, and report whether it has what they need.
var eightBitFaults = map[string]func(c *checkpoint) bool{
	"a static scale 2% high":     func(c *checkpoint) bool { return c.raise("self_attn.o_proj.input_scale") },
	"the same in one expert":     func(c *checkpoint) bool { return c.raise("mlp.experts.1.down_proj.input_scale") },
	"the values' scales 2% high": func(c *checkpoint) bool { return c.raise("self_attn.v_proj.weight_scale") },
	"k and v swap scales":        func(c *checkpoint) bool { return c.swap("self_attn.k_proj", "self_attn.v_proj") },
	"gate and up swap scales":    func(c *checkpoint) bool { return c.swap("mlp.gate_proj", "mlp.up_proj") },
	"two experts swap scales":    func(c *checkpoint) bool { return c.swap("mlp.experts.0.up_proj", "mlp.experts.1.up_proj") },
	"a rounding skipped":         func(c *checkpoint) bool { return c.widen("self_attn.o_proj") },
}

const faultyLayer = "model.layers.1."

func (c *checkpoint) raise(name string) bool {
	scales, present := c.tensors[faultyLayer+name]
	for scale := range slices.Chunk(scales.Data, 2) {
		binary.LittleEndian.PutUint16(scale, half.BF16(1.02*half.FromBF16(binary.LittleEndian.Uint16(scale))))
	}
	return present
}

func (c *checkpoint) swap(first, second string) (present bool) {
	first, second = faultyLayer+first+".weight_scale", faultyLayer+second+".weight_scale"
	if _, present = c.tensors[first]; present {
		c.tensors[first], c.tensors[second] = c.tensors[second], c.tensors[first]
	}
	return present
}

// widen stores a module's weights as floats, whose inputs are not rounded.
func (c *checkpoint) widen(module string) bool {
	module = faultyLayer + module
	codes, scales := c.tensors[module+".weight"], c.tensors[module+".weight_scale"].Data
	dtype := map[safetensors.DType]model.DType{safetensors.I8: model.Int8, safetensors.E4M3: model.FP8}[codes.DType]
	weights := make([]float32, len(codes.Data))
	for i, code := range codes.Data {
		weights[i] = dtype.Level(code) * half.FromBF16(binary.LittleEndian.Uint16(scales[2*(i/codes.Shape[1])%len(scales):]))
	}
	data, err := binary.Append(nil, binary.LittleEndian, weights)
	c.tensors[module+".weight"] = safetensors.Tensor{DType: safetensors.F32, Shape: codes.Shape, Data: data}
	delete(c.tensors, module+".weight_scale")
	delete(c.tensors, module+".input_scale")
	c.config = strings.Replace(c.config, `"ignore": [`, fmt.Sprintf(`"ignore": [%q,`, module), 1)
	return err == nil
}

// with returns a copy of the fixture with a fault, or nil if it has no place for that.
func (f fixture) with(t *testing.T, plant func(*checkpoint) bool) *fixture {
	config, err := os.ReadFile(filepath.Join(f.folder, "config.json"))
	must(t, err)
	file, err := os.ReadFile(filepath.Join(f.folder, "model.safetensors"))
	must(t, err)
	c := &checkpoint{config: string(config)}
	c.tensors, err = safetensors.Parse(file)
	if must(t, err); !plant(c) {
		return nil
	}
	f.folder = t.TempDir()
	must(t, os.WriteFile(filepath.Join(f.folder, "config.json"), []byte(c.config), 0o600))
	must(t, safetensors.Write(filepath.Join(f.folder, "model.safetensors"), c.tensors))
	return &f
}

func TestEightBitFaultsShow(t *testing.T) {
	eachEightBitFixture(t, func(t *testing.T, d *device, f *fixture) {
		if d.name == simulator && !*simulateAll {
			t.Skip("needs -simulate")
		}
		for name, plant := range eightBitFaults {
			faulty := f.with(t, plant)
			if faulty == nil {
				continue
			}
			if figures, near := d.sharply(t, faulty, run{guidedTokens, guidedTokens}); near {
				t.Errorf("with %s: %s", name, figures)
			} else {
				t.Logf("with %s: %s", name, figures)
			}
		}
	})
}
