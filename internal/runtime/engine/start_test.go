package engine

import (
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

type sizedBackend struct {
	stubBackend
	memory backend.Memory
}

func (b *sizedBackend) Memory() backend.Memory { return b.memory }

// reserve8B sizes the pools of the 8B shape for the GPU kernels' pages, with no weights.
func reserve8B(t *testing.T, kv string, bytes int64) *Engine {
	t.Helper()
	m, err := Open(t.Context(), Options{Config: &model.Config{Shape: model.Llama8B()}, KV: kv, Limits: batch.Limits{Context: 32 << 10}})
	if err != nil {
		t.Fatal(err)
	}
	f := m.footprint()
	memory := backend.Memory{ExactPageBytes: f.bytes(pages.Counts{Exact: 1}), FreeBytes: bytes}
	memory.ColdPageBytes[0] = f.bytes(pages.Counts{Cold: [pages.MaxTiers]int{1}})
	e := &Engine{model: m, Limits: m.limits(defaultGPURows, nil), backend: &sizedBackend{memory: memory}}
	if err := e.reserve(nil, e.backend.Memory().FreeBytes); err != nil || e.CacheBytes > bytes {
		t.Fatalf("%d of %d bytes were reserved: %v", e.CacheBytes, bytes, err)
	}
	return e
}

func TestVQ4HoldsFarMoreTokensThanBF16(t *testing.T) {
	for _, gib := range []int64{4, 7, 24, 62, 124} {
		exact, compressed := reserve8B(t, "bf16", gib<<30).CacheTokens(), reserve8B(t, "vq4", gib<<30).CacheTokens()
		ratio := float64(compressed) / float64(exact)
		if t.Logf("%d GiB hold %d tokens against %d: %.3f", gib, compressed, exact, ratio); int64(exact) != gib<<13 || ratio < 3.6 {
			t.Errorf("want %d exact tokens, and 3.6 times as many with vq4", gib<<13)
		}
	}
}

func TestTheBatcherReachesTheTokensThatTheCacheHolds(t *testing.T) {
	e := reserve8B(t, "vq4", 7<<30)
	const answer = 200
	whole := e.CacheTokens() / e.Limits.Context
	for id := range whole {
		if err := e.batcher.Add(id, batch.Request{Prompt: make([]int32, e.Limits.Context-answer), MaxTokens: answer}); err != nil {
			t.Fatal(err)
		}
	}
	most := 0
	for step := e.batcher.Next(); step != nil; step = e.batcher.Next() {
		most = max(most, len(step.Chunks))
		sampled, _ := e.backend.Step(step)
		if _, err := e.batcher.Commit(sampled); err != nil {
			t.Fatal(err)
		}
	}
	if most != whole || whole != 6 || e.batcher.Preemptions() > 0 {
		t.Errorf("%d of %d sequences ran at once, with %d preemptions", most, whole, e.batcher.Preemptions())
	}
}

type closeCounter struct {
	kernel.Device
	closed *int
}

func (c closeCounter) Close() error {
	*c.closed++
	return c.Device.Close()
}

func TestAWokenGPUIsOpenedAndClosedOnce(t *testing.T) {
	for _, starts := range []bool{false, true} {
		options, device := simulated(t)
		var opened, closed int
		options.KV, options.OpenGPU = "vq4", func() (kernel.Device, error) {
			opened++
			return closeCounter{device, &closed}, nil
		}
		m, err := Open(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		release := m.WakeGPU()
		if starts {
			e, err := m.Start(t.Context(), []batch.Request{request(1, 1)})
			if err != nil || e.Close() != nil {
				t.Fatal(err)
			}
		}
		if release(); opened != 1 || closed != 1 {
			t.Errorf("started %t: opened %d times and closed %d", starts, opened, closed)
		}
	}
}
