package dense

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// What the launches compute, and the order of uploaded weights, is tested by check.Dense.

// h100 loads kernels and runs nothing.
type h100 struct {
	kernel.Device
	loaded []string
}

func (*h100) Info() kernel.DeviceInfo {
	return kernel.DeviceInfo{Multiprocessors: 132, Capability: 90, SharedBytes: 227 << 10}
}

func (d *h100) Load(k *kernel.Kernel, _ []byte) (kernel.Function, error) {
	d.loaded = append(d.loaded, k.Name)
	return d, nil
}

func (*h100) Launch(kernel.Grid, []uint64) error { return nil }

func shipped(t *testing.T) (*kernel.Library, *kernel.Decoder) {
	t.Helper()
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		t.Fatal(err)
	}
	decoder, err := Find(lib, "bf16", Wide)
	if err != nil {
		t.Fatal(err)
	}
	return lib, decoder
}

func mustLoad(t *testing.T, dev kernel.Device, maxRows int) *Kernels {
	t.Helper()
	lib, decoder := shipped(t)
	k, err := Load(dev, lib, decoder, maxRows)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestLoadsOnlyTheTilesNeeded(t *testing.T) {
	dev := &h100{}
	mustLoad(t, dev, 9)
	if names := strings.Join(dev.loaded, " "); !strings.Contains(names, "16x") || strings.Contains(names, "staged32x") {
		t.Errorf("for 9 rows, loaded %s", names)
	}
}

// other is a GPU of another generation.
type other struct {
	h100
	info kernel.DeviceInfo
}

func (d *other) Info() kernel.DeviceInfo { return d.info }

func TestEveryGPUHasATileOfEachHeight(t *testing.T) {
	lib, _ := shipped(t)
	for capability, kibibytes := range map[int]int{80: 163, 86: 99, 89: 99, 100: 227, 120: 99} {
		for i := range lib.Decoders {
			k, err := Load(&other{info: kernel.DeviceInfo{Capability: capability, SharedBytes: kibibytes << 10}}, lib, &lib.Decoders[i], 4096)
			if lib.Decoders[i].Scheme == kernel.W8A8FP8 && capability < 89 {
				if err == nil || !strings.Contains(err.Error(), "FP8 tensor cores") {
					t.Errorf("sm_%d loads FP8 matmuls: %v", capability, err)
				}
				continue
			}
			if err != nil {
				t.Fatal(err)
			}
			want := []int{4, 8, 16, 32, 64, 128}
			if lib.Decoders[i].Scheme != "" {
				want = []int{16, 32, 64, 128}
				if kibibytes < 227 || lib.Decoders[i].Scheme == kernel.W8A8FP8 {
					want = []int{16, 64, 128}
				}
			}
			if got := k.Heights(); !slices.Equal(got, want) {
				t.Errorf("sm_%d has %s tiles of %v rows, want %v", capability, lib.Decoders[i].Weights, got, want)
			}
		}
	}
}

func TestLlama8BOccupiesAnH100(t *testing.T) {
	k := mustLoad(t, &h100{}, 64)
	for _, weights := range []Matrix{{Outputs: 6144, Inputs: 4096}, {Outputs: 4096, Inputs: 4096}, {Outputs: 28672, Inputs: 4096}, {Outputs: 4096, Inputs: 14336}} {
		weights.Bits = Wide
		for rows := 1; rows <= 64; rows++ {
			if s := k.schedule(&Product{Weights: weights, Rows: rows}); s.blocks < 96 {
				t.Errorf("%d rows of %+v get %d blocks", rows, weights, s.blocks)
			}
		}
	}
}

func TestSplitsCoverTheInputsAndFitTheScratch(t *testing.T) {
	k, random := mustLoad(t, &h100{}, 1024), rand.New(rand.NewPCG(1, 2))
	size := func(bits int) int { return 1 + random.IntN(1<<random.IntN(bits+1)) }
	for range 10000 {
		p := Product{Rows: size(10), Weights: Matrix{Outputs: 4 * size(14), Inputs: 8 * size(13), Bits: Wide}}
		s := k.schedule(&p)
		if split := s.splitSlabs * slabInputs; s.splits != intmath.CeilDiv(p.Weights.Inputs, split) {
			t.Fatalf("%+v gets %d splits of %d inputs", p, s.splits, split)
		}
		if bytes := int64(4 * s.splits * p.Rows * p.Weights.Outputs); s.splits > 1 && bytes > k.MatmulScratchBytes() {
			t.Fatalf("%+v needs %d bytes of scratch memory, and gets %d", p, bytes, k.MatmulScratchBytes())
		}
	}
}

func TestDamagedManifests(t *testing.T) {
	set := func(constant string, value int) func(*kernel.Library, *kernel.Decoder) {
		return func(l *kernel.Library, d *kernel.Decoder) {
			for _, name := range d.Kernels {
				if strings.Contains(name, "stream8x") {
					l.Kernel(name).Constants[constant] = value
				}
			}
		}
	}
	for want, damage := range map[string]func(*kernel.Library, *kernel.Decoder){
		"no norm kernel": func(_ *kernel.Library, d *kernel.Decoder) { delete(d.Kernels, "norm") },
		"no matmul": func(_ *kernel.Library, d *kernel.Decoder) {
			maps.DeleteFunc(d.Kernels, func(role, _ string) bool {
				return strings.HasPrefix(role, "matmul") && !strings.Contains(role, "stream4x")
			})
		},
		"no tile_outputs":        set("tile_outputs", 0),
		"has an impossible tile": set("tile_outputs", 16),
		"impossible tile in":     set("height", 9),
	} {
		lib, decoder := shipped(t)
		damage(lib, decoder)
		if _, err := Load(&h100{}, lib, decoder, 8); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
