package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// configOnly returns a model folder that has no weights.
func configOnly(t testing.TB, name string, headDim int) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	config := fmt.Sprintf(`{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1, "hidden_size": 64, "head_dim": %d,
		"intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 64}`, headDim)
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func start(t testing.TB, options Options, requests ...batch.Request) (*Engine, error) {
	t.Helper()
	m, err := Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	e, err := m.Start(t.Context(), requests)
	if err == nil {
		t.Cleanup(func() {
			if err := e.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	return e, err
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func request(prompt, maxTokens int) batch.Request {
	r := batch.Request{MaxTokens: maxTokens}
	for i := range prompt {
		r.Prompt = append(r.Prompt, int32((i*i+prompt)%64))
	}
	return r
}

// stubBackend draws the same thing every time.
type stubBackend struct {
	limits batch.Limits
	pools  pages.Counts
	free   int64
	drawn  batch.Sampled
}

func (b *stubBackend) options(t testing.TB) Options {
	return Options{
		Model: configOnly(t, "tiny", 64), Device: CPU, RandomWeights: true,
		NewCPU: func(config backend.Config) (backend.Backend, error) {
			b.limits = config.Limits
			return b, nil
		},
	}
}

func (b *stubBackend) Memory() backend.Memory {
	return backend.Memory{ExactPageBytes: 4096, FreeBytes: b.free}
}

func (b *stubBackend) Reserve(pools pages.Counts) error {
	b.pools = pools
	return nil
}

func (b *stubBackend) Step(step *batch.Step) (sampled []batch.Sampled, _ error) {
	for _, chunk := range step.Chunks {
		if chunk.Sample {
			sampled = append(sampled, b.drawn)
		}
	}
	return sampled, nil
}

func (b *stubBackend) Logits(int, []float32) error { return errors.ErrUnsupported }

func (b *stubBackend) Close() error { return nil }

func TestStartReservesWhatTheRequestsNeed(t *testing.T) {
	b := &stubBackend{free: 1 << 40}
	if _, err := start(t, b.options(t), request(10, 5), request(40, 8)); err != nil {
		t.Fatal(err)
	}
	if b.limits != (batch.Limits{Rows: 96, Sequences: 2, Context: 48}) || b.pools != (pages.Counts{Exact: 6}) {
		t.Errorf("limits %+v and pools %+v", b.limits, b.pools)
	}
}

func TestTooLittleFreeMemoryNamesTheRequest(t *testing.T) {
	b := &stubBackend{free: 2 * 4096}
	_, err := start(t, b.options(t), request(10, 5), request(40, 8))
	expectError(t, err, "47 tokens of prompt and answer need at least 12 KiB of memory, and the device has 8.0 KiB free")
	if at, ok := errors.AsType[*RequestError](err); !ok || at.Index != 1 || !errors.Is(err, batch.ErrTooLarge) {
		t.Errorf("got %#v", err)
	}
	_, err = start(t, b.options(t), batch.Request{Prompt: make([]int32, 40), PromptOnly: true})
	expectError(t, err, "free some memory or lower --context")
}

func TestCancellingLeavesTheEngineUsable(t *testing.T) {
	b := &stubBackend{free: 2 * 4096}
	e, err := start(t, b.options(t))
	if err != nil {
		t.Fatal(err)
	}
	requests := []batch.Request{request(20, 10), request(20, 10)}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stats, err := e.Generate(ctx, requests, func(batch.Event) error { cancel(); return nil })
	if !errors.Is(err, context.Canceled) || stats.Tokens != 1 {
		t.Errorf("a cancelled run drew %d tokens and gave %v", stats.Tokens, err)
	}
	stats, err = e.Generate(t.Context(), requests, func(batch.Event) error { return nil })
	if err != nil || stats.Tokens != 20 {
		t.Errorf("the next run drew %d tokens and gave %v", stats.Tokens, err)
	}
}

func TestImpossibleDrawsAreAnError(t *testing.T) {
	for _, drawn := range []batch.Sampled{{LogProb: float32(math.NaN())}, {Token: 64}, {Token: -1}} {
		b := &stubBackend{free: 1 << 20, drawn: drawn}
		e, err := start(t, b.options(t))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := e.Generate(t.Context(), []batch.Request{request(1, 1)}, nil); !errors.Is(err, ErrNotFinite) {
			t.Errorf("%+v gave %v", drawn, err)
		}
	}
}

func TestOnlyAnAbsentGPUFallsToTheCPU(t *testing.T) {
	broken := errors.New("the driver failed")
	for _, c := range []struct {
		device     string
		fail, want error
	}{{Auto, cuda.ErrNoGPU, nil}, {Auto, broken, broken}, {CUDA, cuda.ErrNoGPU, cuda.ErrNoGPU}, {CPU, broken, nil}} {
		options := (&stubBackend{free: 1 << 20}).options(t)
		options.Device, options.OpenGPU = c.device, func() (kernel.Device, error) { return nil, c.fail }
		if _, err := start(t, options); !errors.Is(err, c.want) {
			t.Errorf("--device %s with %q gave %v", c.device, c.fail, err)
		}
	}
}

// These folders have no weights, so each error also shows that none were read.
func TestFailuresComeBeforeTheWeights(t *testing.T) {
	gpu := func() (kernel.Device, error) { return sim.New(nil, sim.Options{MemoryBytes: 4096}), nil }
	odd, usual := configOnly(t, "my model; it's", 80), configOnly(t, "tiny", 64)

	_, err := start(t, Options{Model: odd, KV: "vq4/tq3", OpenGPU: gpu})
	expectError(t, err, "\n  kerfc spec '"+filepath.Dir(odd)+`/my model; it'"'"'s' --kv vq4/tq3 > d80_vq4_tq3.yaml`+
		"\n  kerfc build d80_vq4_tq3.yaml -o kernels/d80_vq4_tq3\nand run again with --kernels kernels/d80_vq4_tq3")
	_, err = start(t, Options{Model: odd, KV: planFile(t, tieredPlan), PageTokens: 32, OpenGPU: gpu})
	expectError(t, err, "plan.yaml --page-tokens 32 > d80_int8_int8_")
	own := &kernel.Library{Manifest: kernel.Manifest{Formats: []kernel.Format{{Name: "mine", Coding: kernel.Coding{Code: kernel.E4M3, Bits: 8}}}}}
	_, err = start(t, Options{Model: odd, KV: "mine", Library: own, OpenGPU: gpu})
	expectError(t, err, "\n  - {head_dim: 80, group: 2, keys: mine, values: mine, page: {tokens: 16}}\nthen run\n  kerfc build SPEC")
	_, err = start(t, Options{Model: usual, OpenGPU: gpu})
	expectError(t, err, "too little memory: the weights take")
	_, err = start(t, Options{Model: usual, OpenGPU: gpu}, request(2048, 1))
	expectError(t, err, "the prompt is too long")
	_, err = start(t, Options{Model: usual, OpenGPU: gpu, KVMemory: 1000}, request(20, 1))
	expectError(t, err, "--kv-memory allows 1000 B")
}

func TestPinKeepsTheCommit(t *testing.T) {
	for _, c := range [][3]string{{"a/b", "a/b", "a/b"}, {"a/b", "/c/snapshots/12fd", "a/b@12fd"}, {"a/b@v2", "/c/snapshots/12fd", "a/b@12fd"}} {
		if got := pin(c[0], c[1]); got != c[2] {
			t.Errorf("pin(%q, %q) = %q", c[0], c[1], got)
		}
	}
}

var compiled = sync.OnceValues(func() (*build.Unit, error) {
	parsed, err := spec.Parse("tiny.yaml", []byte(
		"version: 1\nattention:\n  - {head_dim: 64, group: 2, keys: vq4, values: vq4}\n"+
			"  - {head_dim: 64, group: 2, keys: int8, values: int8}\ndecoder:\n  - {weights: bf16}\n"))
	if err != nil {
		return nil, err
	}
	return build.Compile(parsed)
})

// simulated returns the options of a tiny model on the simulator.
func simulated(t *testing.T) (Options, *spy) {
	t.Helper()
	if testing.Short() {
		t.Skip("the simulator is slow")
	}
	unit, err := compiled()
	if err != nil {
		t.Fatal(err)
	}
	device := &spy{Device: sim.New(unit.Kernels, sim.Options{})}
	options := Options{Model: configOnly(t, "tiny", 64), RandomWeights: true, OpenGPU: func() (kernel.Device, error) { return device, nil }}
	if options.Library, err = unit.Library(); err != nil {
		t.Fatal(err)
	}
	return options, device
}

// onBothDevices runs a test on the CPU and on the simulator.
func onBothDevices(t *testing.T, test func(*testing.T, Options)) {
	t.Helper()
	t.Run("cpu", func(t *testing.T) { test(t, cpuOptions(t)) })
	t.Run("simulator", func(t *testing.T) {
		options, _ := simulated(t)
		test(t, options)
	})
}

func TestTheSimulatedGPUAgreesWithTheCPU(t *testing.T) {
	options, _ := simulated(t)
	options.KV = planFile(t, "version: 1\nrecent: 16\ntiers: [{tokens: 16, keys: int8, values: int8}, {keys: vq4, values: vq4}]")
	options.Limits.Rows = 48
	run := func(device string) (events []batch.Event) {
		options.Device = device
		requests := []batch.Request{request(5, 4), request(78, 4)}
		e, err := start(t, options, requests...)
		if err == nil {
			_, err = e.Generate(t.Context(), requests, func(event batch.Event) error {
				events = append(events, event)
				return nil
			})
		}
		if err != nil || len(events) != 8 {
			t.Fatalf("%s drew %d tokens and gave %v", device, len(events), err)
		}
		return events
	}
	near := cmp.Comparer(func(a, b float32) bool { return math.Abs(float64(a-b)) < 0.05 })
	if diff := cmp.Diff(run(CPU), run(CUDA), near); diff != "" {
		t.Error(diff)
	}
}
