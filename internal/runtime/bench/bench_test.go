package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestParseCase(t *testing.T) {
	for text, want := range map[string]Case{"32x8k": {32, 8192}, "1X100": {1, 100}, "8 × 32K": {8, 32768}} {
		if got, err := ParseCase(text); err != nil || got != want {
			t.Errorf("ParseCase(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "8", "0x8", "8x-1", "8x9999999k", "99999x1", "8x8x8"} {
		if got, err := ParseCase(text); err == nil {
			t.Errorf("ParseCase(%q) = %v, want an error", text, got)
		}
	}
}

func TestParseMix(t *testing.T) {
	if mix, err := ParseMix("1x128K + 63x1k"); err != nil || mix.String() != "1x128k+63x1k" || mix.Even() != (Case{64, 3056}) {
		t.Errorf("got %v, %v", mix, err)
	}
	for _, text := range []string{"", "+", "1x8+", "1x8+2", "4096x1+1x1"} {
		if got, err := ParseMix(text); err == nil {
			t.Errorf("ParseMix(%q) = %v, want an error", text, got)
		}
	}
}

func tinyShape() *model.Shape {
	return &model.Shape{
		Layers: 2, Hidden: 64, Intermediate: 64, Heads: 2, KVHeads: 1, HeadDim: 32, Vocab: 50, Context: 256,
		NormEps: 1e-5, ScoreScale: 0.2, RopeFrequencies: make([]float32, 16),
	}
}

// countingDevice charges a millisecond for each measurement, and counts launches by family.
type countingDevice struct {
	*sim.Device
	encodedTiles int
}

func (d *countingDevice) Copy(dst, src kernel.Ptr, bytes int64) error {
	data := make([]byte, bytes)
	if err := d.Read(data, src); err != nil {
		return err
	}
	return d.Write(dst, data)
}

func (d *countingDevice) Time(work func() error) (time.Duration, error) {
	return time.Millisecond, work()
}

func (d *countingDevice) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	fn, err := d.Device.Load(k, image)
	if k.Family == "encode" {
		fn = countingEncode{fn, d, k}
	}
	return fn, err
}

type countingEncode struct {
	kernel.Function
	device *countingDevice
	kernel *kernel.Kernel
}

func (c countingEncode) Launch(grid kernel.Grid, args []uint64) error {
	for i, p := range c.kernel.Params {
		if p.Name == "job_count" {
			c.device.encodedTiles += int(args[i]) * grid.Z
		}
	}
	return c.Function.Launch(grid, args)
}

// simulated runs in the simulator, which refuses any read of memory that the benchmark left unfilled.
func simulated(t *testing.T, entry string) (*Attention, *countingDevice) {
	t.Helper()
	s, err := spec.Parse("spec.yaml", []byte("version: 1\nattention: [{group: 2, "+entry+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	unit, err := build.Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	lib, err := unit.Library()
	if err != nil {
		t.Fatal(err)
	}
	device := &countingDevice{Device: sim.New(unit.Kernels, sim.Options{})}
	return &Attention{Device: device, Library: lib, Entry: &lib.Attention[0], Shape: *tinyShape(), PoolBytes: 1 << 30, Repeats: 1}, device
}

func runAttention(t *testing.T, entry string, mix ...Case) (AttentionResult, *countingDevice) {
	t.Helper()
	a, device := simulated(t, entry)
	results, err := a.Run(t.Context(), []Mix{mix})
	if err != nil {
		t.Fatal(err)
	}
	return results[0], device
}

func TestAttentionCountsAllOfTheRuntimesWork(t *testing.T) {
	got, device := runAttention(t, "head_dim: 32, keys: tq4, values: tq4", Case{3, 128})
	const steps, layers, measurements, patternPages = 16, 2, 2, 15
	want := AttentionResult{
		Case: Case{3, 128}, Heads: 2, Keys: "tq4", Values: "tq4", Layers: layers, HeadDim: 32, PageTokens: 16,
		Microseconds: 1000.0 / (steps * layers), Bytes: 3 * (4*2048 + 4*576),
	}
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
	if want := layers * (3*measurements + patternPages); device.encodedTiles != want {
		t.Errorf("%d pages were encoded, want one for each sequence, layer and measurement, and the pattern: %d", device.encodedTiles, want)
	}
}

func TestRaggedAttentionReadsEachSequencesOwnPages(t *testing.T) {
	got, _ := runAttention(t, "head_dim: 32, keys: tq4, values: tq4", Case{1, 160}, Case{2, 16})
	if got.Ragged != "1x160+2x16" || got.Case != (Case{3, 64}) || got.Bytes != 6*2048+6*576 {
		t.Errorf("got %#v", got)
	}
}

func TestAttentionServesOtherFormatsAndShapes(t *testing.T) {
	for entry, calibrated := range map[string]bool{
		"head_dim: 48, keys: split3, values: lut4":                    true,
		"head_dim: 32, keys: page16, values: fp8, page: {tokens: 32}": false,
		"head_dim: 32, keys: bf16, values: bf16":                      false,
	} {
		got, _ := runAttention(t, entry, Case{1, 130})
		if got.IdentityMap != calibrated || strings.Contains(got.String(), "identity key map") != calibrated ||
			!strings.HasPrefix(entry, fmt.Sprint("head_dim: ", got.HeadDim)) {
			t.Errorf("%s: got %#v", entry, got)
		}
	}
}

func TestStepNeedsTheWholeBatchToDecode(t *testing.T) {
	options := engine.Options{Config: &model.Config{Shape: tinyShape()}, RandomWeights: true, Device: engine.CPU, KV: "vq4"}
	run := func(warmUp bool) ([]StepResult, error) {
		m, err := engine.Open(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		result, _, err := Step(t.Context(), m, []Case{{1, 20}, {3, 80}}, 5, warmUp)
		return result, err
	}
	for _, warmUp := range []bool{false, true} {
		options.Limits.Sequences = 0
		if result, err := run(warmUp); err != nil || len(result) != 2 || result[1].Case != (Case{3, 80}) || result[0].Keys != "vq4" {
			t.Errorf("warm-up %t: got %+v, %v", warmUp, result, err)
		}
		options.Limits.Sequences = 2
		if result, err := run(warmUp); err == nil {
			t.Errorf("warm-up %t: a batch of 3 was timed two at a time: %+v", warmUp, result)
		}
	}
}
