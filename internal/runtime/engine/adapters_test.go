package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// writeAdapter returns a PEFT folder for the model of cpuOptions.
func writeAdapter(t *testing.T, seed uint64, rank int) string {
	t.Helper()
	const module = "base_model.model.model.layers.0.self_attn.v_proj"
	dir, pair := t.TempDir(), modeltest.Pair(rand.New(rand.NewPCG(seed, 0)), 64, 64, rank)
	config := fmt.Sprintf(`{"peft_type": "LORA", "r": %d, "lora_alpha": 2, "target_modules": ["v_proj"]}`, rank)
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, adapter.ConfigFile), []byte(config), 0o600),
		safetensors.Write(filepath.Join(dir, adapter.TensorsFile), map[string]safetensors.Tensor{
			module + ".lora_A.weight": {DType: "BF16", Shape: []int{rank, 64}, Data: pair.Down.Data},
			module + ".lora_B.weight": {DType: "BF16", Shape: []int{64, rank}, Data: pair.Up.Data},
		})); err != nil {
		t.Fatal(err)
	}
	return dir
}

func withSlots(options Options, count int) Options {
	options.AdapterSlots = backend.AdapterSlots{Count: count, Rank: 4}
	return options
}

func load(t *testing.T, e *Engine, name, folder string) *adapter.Lease {
	t.Helper()
	if err := e.Adapters.Replace(name, adapter.Folder{Path: folder}); err != nil {
		t.Fatal(err)
	}
	lease, err := e.Adapters.Use(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func using(a batch.Adapter, r batch.Request) batch.Request {
	r.Adapter = a
	return r
}

func TestAnotherAdapterUnderTheSameNameFindsNoPages(t *testing.T) {
	options := withSlots(cpuOptions(t), 1)
	options.PrefixCache = true
	e, first, second := mustStart(t, options), writeAdapter(t, 1, 4), writeAdapter(t, 2, 4)
	s := e.Serve(ServiceOptions{})
	var cached []int
	var logProbs []float32
	for _, folder := range []string{first, second, first} {
		lease := load(t, e, "name", folder)
		output := complete(t, s, using(lease, request(40, 1)))[0]
		cached, logProbs = append(cached, output.CachedTokens), append(logProbs, output.LogProb)
		lease.Release()
	}
	if !slices.Equal(cached, []int{0, 0, 32}) || logProbs[0] == logProbs[1] || logProbs[0] != logProbs[2] {
		t.Errorf("the hits are %v, and the log-probabilities %v", cached, logProbs)
	}
}

func TestTheDefaultAdapterScoresAndKeepsASlotOfItsOwn(t *testing.T) {
	r, options := request(9, 1), withSlots(cpuOptions(t), 1)
	likeliest := func(e *Engine) (peak float32) {
		if _, err := e.Score(t.Context(), r.Prompt, func(_ int, logits []float32) error {
			peak = slices.Max(logits)
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		return peak
	}
	base := likeliest(mustStart(t, options))
	options.Adapter = writeAdapter(t, 1, 6) // above the manager's rank
	e := mustStart(t, options)
	before := likeliest(e)
	events := generate(t, e, r, using(load(t, e, "other", writeAdapter(t, 2, 4)), r)).Events
	if after := likeliest(e); before == base || after != before || events[0][0].LogProb == events[1][0].LogProb {
		t.Errorf("the peak logit is %v with no adapter, %v with the default, and %v after another ran", base, before, after)
	}
}

func TestBadAdapterOptionsShowBeforeAnyWeights(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"--max-loras is -1":      func(o *Options) { o.AdapterSlots.Count = -1 },
		"--max-lora-rank is 257": func(o *Options) { o.AdapterSlots.Rank = 257 },
		"--max-cpu-loras is 1":   func(o *Options) { o.HostAdapters = 1 },
		adapter.ConfigFile:       func(o *Options) { o.Adapter = t.TempDir() },
	} {
		options := withSlots(cpuOptions(t), 2)
		change(&options)
		_, err := Open(t.Context(), options)
		expectError(t, err, want)
	}
}

// countedAdapter is the model alone, and counts its references and the takers of its slot.
type countedAdapter struct {
	fixedAdapter
	references, takers atomic.Int32
	err                error
}

func (a *countedAdapter) Retain() {
	a.references.Add(1)
}

func (a *countedAdapter) Release()   { a.references.Add(-1) }
func (a *countedAdapter) LeaveSlot() { a.takers.Add(-1) }

func (a *countedAdapter) TakeSlot() (int, error) {
	if a.err != nil {
		return 0, a.err
	}
	a.takers.Add(1)
	return 1, nil
}

// anySlot runs chunks of any slot with no adapter.
type anySlot struct{ backend.Backend }

func (b anySlot) Step(step *batch.Step) ([]batch.Sampled, error) {
	for i := range step.Chunks {
		step.Chunks[i].Adapter = 0
	}
	return b.Backend.Step(step)
}

func TestEveryEndOfARequestReleasesItsAdapter(t *testing.T) {
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	for name, end := range map[string]func(*Service, *gatedCPU, *Stream){
		"its length": func(*Service, *gatedCPU, *Stream) {},
		"a cancel":   func(_ *Service, _ *gatedCPU, stream *Stream) { stream.Cancel(0) },
		"a close":    func(_ *Service, _ *gatedCPU, stream *Stream) { stream.Close() },
		"a deadline": func(s *Service, _ *gatedCPU, _ *Stream) { go func() { _ = s.Drain(expired) }() },
		"a fault":    func(_ *Service, g *gatedCPU, _ *Stream) { g.gate <- func() error { return errPlanted } },
		"a panic":    func(_ *Service, g *gatedCPU, _ *Stream) { g.gate <- func() error { panic(errPlanted) } },
	} {
		s, g, _ := serveGated(t, ServiceOptions{})
		g.Backend = anySlot{g.Backend}
		a := new(countedAdapter)
		r := using(a, request(20, 9))
		if _, err := s.Submit(t.Context(), []batch.Request{r, {Adapter: a}}); !errors.Is(err, batch.ErrEmpty) || a.references.Load() != 0 {
			t.Fatalf("a refused sibling gave %v, and left %d references", err, a.references.Load())
		}
		// Some run, some wait in the batcher, and one is still in the mail.
		stream := submit(t, s, r, r, r, r)
		g.pass()
		submit(t, s, r)
		if a.takers.Load() != 2 || a.references.Load() != 5 {
			t.Fatalf("under way, there are %d takers and %d references", a.takers.Load(), a.references.Load())
		}
		end(s, g, stream)
		close(g.gate)
		if err := s.Drain(t.Context()); err != nil || a.takers.Load() != 0 || a.references.Load() != 0 {
			t.Errorf("%s leaves %d takers, %d references and %v", name, a.takers.Load(), a.references.Load(), err)
		}
	}
}

func TestAFailedActivationFailsItsRequestsAlone(t *testing.T) {
	e, broken := mustStart(t, cpuOptions(t)), &countedAdapter{err: errPlanted}
	bad := using(broken, request(5, 3))
	_, err := e.Generate(t.Context(), []batch.Request{request(4, 3), bad}, func(batch.Event) error { return nil })
	if own, ok := errors.AsType[*RequestError](err); !ok || own.Index != 1 || !errors.Is(err, errPlanted) {
		t.Errorf("Generate gave %v", err)
	}
	s := e.Serve(ServiceOptions{})
	for _, others := range []int{0, 1} { // with none, the batcher has no step to give
		var other *Stream
		if others > 0 {
			other = submit(t, s, request(4, 50))
		}
		if _, err := readAll(submit(t, s, bad, bad)); !errors.Is(err, ErrActivation) || !errors.Is(err, errPlanted) {
			t.Errorf("the stream ended with %v", err)
		}
		if other != nil {
			if outputs, err := readAll(other); err != nil || len(outputs) != 50 {
				t.Errorf("another stream has %d tokens, and %v", len(outputs), err)
			}
		}
	}
	if drain(t, s); broken.references.Load() != 0 {
		t.Errorf("%d references are left", broken.references.Load())
	}
}
