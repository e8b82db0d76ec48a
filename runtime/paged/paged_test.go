package paged_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/device"
	"github.com/kerf/kerf/runtime/kernel"
	"github.com/kerf/kerf/runtime/paged"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func simulate(entry string, options sim.Options) (kernel.Device, *kernel.Library) {
	unit := must(build.Compile(must(spec.Parse("spec.yaml", []byte("version: 1\nattention: [{"+entry+"}]")))))
	options.InTurn = true
	return sim.New(unit.Kernels, options), must(unit.Library())
}

func configOf(entry *kernel.Attention) paged.Config {
	return paged.Config{Entry: entry, Layers: 2, KVHeads: 2, Blocks: 24, Seats: 3, MaxLength: 120, MaxRows: 100}
}

// turn is a chunk of some tokens in a seat. A fresh one begins a sequence.
type turn struct {
	seat, tokens int
	fresh        bool
}

// script has chunks that end pages and straddle them, decode steps that fill pages and push
// others out of the seat, and a seat that is used again.
var script = [][]turn{
	{{2, 62, true}, {0, 3, true}},
	{{0, 1, false}, {2, 1, false}},
	{{0, 1, false}, {2, 1, false}},
	{{2, 1, false}},
	{{1, 1, true}, {2, 46, false}, {0, 12, false}},
	{{0, 1, false}, {1, 1, false}, {2, 1, false}},
	{{2, 1, false}, {0, 1, true}},
	{{2, 2, true}},
}

// play runs the script from a graph for each shape of step, and returns the worst error of a vector.
func play(t *testing.T, dev kernel.Device, lib *kernel.Library, config paged.Config) (worst float64) {
	cache := must(paged.New(dev, lib, config))
	defer func() { must(0, cache.Close()) }()
	random, heads, dim := rand.New(rand.NewPCG(1, 2)), config.KVHeads*config.Entry.Group, config.Entry.HeadDim
	rowNumbers := (heads + 2*config.KVHeads) * dim
	qkv, out := must(dev.Alloc(int64(4*config.MaxRows*rowNumbers))), must(dev.Alloc(int64(2*config.MaxRows*heads*dim)))
	var blocks []int32
	for _, block := range random.Perm(config.Blocks) {
		blocks = append(blocks, int32(block))
	}
	history, graphs := map[[2]int][][]float32{}, map[[3]int]kernel.Graph{}
	for _, turns := range script {
		var chunks []paged.Chunk
		for _, turn := range turns {
			chunk := paged.Chunk{Seat: turn.seat, Tokens: turn.tokens, Blocks: blocks[8*turn.seat:][:8]}
			if !turn.fresh {
				chunk.Start = len(history[[2]int{0, turn.seat}])
			}
			chunks = append(chunks, chunk)
		}
		must(0, cache.Prepare(chunks))
		for layer := range config.Layers {
			var numbers []float32
			var want [][]float64
			for _, chunk := range chunks {
				rows := history[[2]int{layer, chunk.Seat}][:chunk.Start]
				for range chunk.Tokens {
					for range rowNumbers {
						numbers = append(numbers, float32(random.NormFloat64()))
					}
					rows = append(rows, numbers[len(numbers)-rowNumbers:])
					for head := range heads {
						want = append(want, reference(&config, rows, head))
					}
				}
				history[[2]int{layer, chunk.Seat}] = rows
			}
			shape := [3]int{layer, len(chunks), len(want)}
			if graphs[shape] == nil {
				graphs[shape] = must(dev.Capture(func() error { return cache.Attend(layer, qkv, out) }))
			}
			got, bytes := make([]uint16, len(want)*dim), make([]byte, 2*len(want)*dim)
			if err := errors.Join(dev.Write(qkv, must(binary.Append(nil, binary.LittleEndian, numbers))), graphs[shape].Launch(), dev.Read(bytes, out)); err != nil {
				t.Fatal(err)
			}
			must(binary.Decode(bytes, binary.LittleEndian, got))
			for i := range want {
				worst = max(worst, relativeError(got[i*dim:], want[i]))
			}
		}
	}
	return worst
}

// The bounds allow for bfloat16 results, and for 8-bit codes.
const (
	floatBound = 0.006
	int8Bound  = 0.02
)

func TestAttendsAsTheReferenceDoes(t *testing.T) {
	for _, c := range []struct {
		entry   string
		options sim.Options
		rope    int
		bound   float64
	}{
		{"head_dim: 32, group: 2, keys: int8, values: int8", sim.Options{}, 16, int8Bound},
		{"head_dim: 32, group: 1, keys: f16, values: f16, page: {tokens: 32, align: 4096}", sim.Options{Capability: 80}, 0, floatBound},
		{"head_dim: 48, group: 1, keys: int8, values: f16, window: 70, softcap: 2, scale: 0.2", sim.Options{Multiprocessors: 1}, 8, int8Bound},
	} {
		t.Run(c.entry, func(t *testing.T) {
			t.Parallel()
			dev, lib := simulate(c.entry, c.options)
			config := configOf(&lib.Attention[0])
			for i := range c.rope {
				config.RopeFrequencies = append(config.RopeFrequencies, float32(math.Pow(0.6, float64(i))))
			}
			if worst := play(t, dev, lib, config); !(worst < c.bound) {
				t.Errorf("the worst error is %g", worst)
			}
		})
	}
}

func TestAttendsOnTheGPU(t *testing.T) {
	dev, err := device.Open(0)
	if errors.Is(err, device.ErrNoGPU) {
		t.Skip(err)
	}
	defer must(dev, err).Close()
	lib := must(kernel.Open(generated.Files))
	for format, bound := range map[string]float64{"f16": floatBound, "int8": int8Bound} {
		i := slices.IndexFunc(lib.Attention, func(a kernel.Attention) bool { return a.HeadDim == 128 && a.Keys == format && a.Values == format })
		worst := play(t, dev, lib, configOf(&lib.Attention[i]))
		if t.Logf("%s: the worst error is %.4f", format, worst); !(worst < bound) {
			t.Fail()
		}
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

const plain = "head_dim: 32, group: 1, keys: f16, values: f16"

func TestRefusesConfigs(t *testing.T) {
	dev, lib := simulate(plain, sim.Options{MemoryBytes: 16 << 20})
	free := dev.Info().FreeBytes
	for want, change := range map[string]func(*paged.Config){
		"has no Entry":          func(c *paged.Config) { c.Entry = nil },
		"not from this library": func(c *paged.Config) { c.Entry = &kernel.Attention{Keys: "other"} },
		"KVHeads is 0":          func(c *paged.Config) { c.KVHeads = 0 },
		"Blocks is 9223372":     func(c *paged.Config) { c.Blocks = math.MaxInt },
		"the kernels count":     func(c *paged.Config) { c.Seats, c.MaxLength = 1<<10, 1<<20 },
		"6 RopeFrequencies":     func(c *paged.Config) { c.RopeFrequencies = make([]float32, 6) },
		"20 RopeFrequencies":    func(c *paged.Config) { c.RopeFrequencies = make([]float32, 20) },
		"KV cache: ":            func(c *paged.Config) { c.MaxRows = 1 << 17 },
	} {
		config := configOf(&lib.Attention[0])
		change(&config)
		_, err := paged.New(dev, lib, config)
		wantError(t, err, want)
	}
	if leaked := free - dev.Info().FreeBytes; leaked != 0 {
		t.Errorf("%d bytes were not freed", leaked)
	}
	dev, lib = simulate("head_dim: 64, group: 1, keys: pca32, values: f16", sim.Options{})
	_, err := paged.New(dev, lib, configOf(&lib.Attention[0]))
	wantError(t, err, "needs calibration")
}

// idle is a device that copies and launches nothing.
type idle struct{ kernel.Device }

func (d idle) Load(*kernel.Kernel, []byte) (kernel.Function, error) { return d, nil }
func (idle) Launch(kernel.Grid, []uint64) error                     { return nil }
func (idle) Write(kernel.Ptr, []byte) error                         { return nil }

func TestRefusesStepsAndAllocatesNothing(t *testing.T) {
	dev, lib := simulate(plain, sim.Options{})
	cache, blocks := must(paged.New(idle{dev}, lib, configOf(&lib.Attention[0]))), []int32{0, 1, 2, 3, 4, 5, 6, 7}
	wantError(t, cache.Attend(0, 16, 16), "no step is prepared")
	must(0, cache.Prepare([]paged.Chunk{{Tokens: 5, Blocks: blocks}}))
	for want, other := range map[string]paged.Chunk{
		"no seat 3":            {Seat: 3, Tokens: 1, Blocks: blocks},
		"has seat 0 too":       {Tokens: 1, Blocks: blocks},
		"seat 1 holds 0":       {Seat: 1, Start: 5, Tokens: 1, Blocks: blocks},
		"it has 0 tokens":      {Seat: 1, Blocks: blocks},
		"a MaxLength of 120":   {Seat: 1, Tokens: math.MaxInt, Blocks: blocks},
		"1 blocks for 2 pages": {Seat: 1, Tokens: 17, Blocks: blocks[:1]},
		"no block 24":          {Seat: 1, Tokens: 1, Blocks: []int32{24}},
		"step has 101 tokens":  {Seat: 1, Tokens: 100, Blocks: blocks},
	} {
		wantError(t, cache.Prepare([]paged.Chunk{{Start: 5, Tokens: 1, Blocks: blocks}, other}), want)
	}
	wantError(t, cache.Prepare(nil), "step has 0 tokens")
	wantError(t, cache.Attend(2, 16, 16), "no layer 2")
	wantError(t, cache.Attend(0, 16, 24), "aligned")

	next := []paged.Chunk{{Start: 5, Tokens: 1, Blocks: blocks}}
	if n := testing.AllocsPerRun(20, func() {
		must(0, errors.Join(cache.Prepare(next), cache.Attend(0, 16, 16)))
		next[0].Start++
	}); n != 0 {
		t.Errorf("a decode step allocates %v times", n)
	}
	must(0, cache.Close())
	wantError(t, cache.Prepare(next), "closed")
	wantError(t, cache.Attend(0, 16, 16), "closed")
}
