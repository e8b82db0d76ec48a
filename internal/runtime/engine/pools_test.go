package engine

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// mixedPlan puts the layers on two stacks, one with two levels.
const mixedPlan = `version: 1
recent: 16
tiers: [{tokens: 16, keys: int8, values: int8}, {name: cold, keys: vq4, values: vq4}]
overrides: [{layers: 1, tier: cold, keys: int8, values: int8}]`

// hitThroughHost runs a prompt cold, from the device's cache, and from the host's after others have pushed it out.
func hitThroughHost(t *testing.T, options Options, kv string) {
	t.Helper()
	const tokens = 66
	path := filepath.Join(options.Model, "config.json")
	config, err := os.ReadFile(path)
	if err = errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(config), `layers": 1`, `layers": 3`, 1)), 0o600)); err != nil {
		t.Fatal(err)
	}
	options.KV, options.PrefixCache, options.HostCache = kv, true, 4<<20
	options.Limits = batch.Limits{Rows: 32, Sequences: 1, Context: tokens + 2}
	m, err := Open(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	options.KVMemory = m.footprint().bytes(m.Plan.Geometry.Needs(tokens + 2).Plus(pages.Counts{Exact: 1}))
	s, random := serve(t, options), rand.New(rand.NewPCG(1, 2))
	prompt := func() (r batch.Request) {
		for r.MaxTokens, r.TopLogProbs = 2, 5; len(r.Prompt) < tokens; {
			r.Prompt = append(r.Prompt, random.Int32N(64))
		}
		return r
	}
	r := prompt()
	cold, warm := complete(t, s, r), complete(t, s, r)
	complete(t, s, prompt())
	spilled, back := s.Stats(), complete(t, s, r)
	drain(t, s)
	for format, resident := range spilled.Resident {
		if resident.Host == 0 || resident.Device == 0 {
			t.Errorf("--kv %s has %+v bytes of %s", kv, resident, format)
		}
	}
	if restores := s.Stats().Restores; cold[0].CachedTokens != 0 || back[0].CachedTokens != 64 || restores < 3 {
		t.Errorf("%d tokens were cached, and then %d, with %d restores", cold[0].CachedTokens, back[0].CachedTokens, restores)
	}
	// The cold run's last chunk is the two tokens that a hit computes, so even a GPU rounds them alike.
	for _, hit := range [][]Output{warm, back} {
		if diff := cmp.Diff(answerOf(cold, 0), answerOf(hit, 0)); diff != "" {
			t.Errorf("--kv %s on %s: %s", kv, s.engine.Device, diff)
		}
	}
}

func TestAHitThroughTheHostEqualsAColdRun(t *testing.T) {
	for _, kv := range []string{"f16", "vq4", planFile(t, mixedPlan)} {
		hitThroughHost(t, cpuOptions(t), kv)
	}
	t.Run("simulator", func(t *testing.T) {
		options, _ := simulated(t)
		hitThroughHost(t, options, planFile(t, mixedPlan))
	})
}

func TestAHitThroughTheHostOnAGPU(t *testing.T) {
	device, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	}
	if err != nil || device.Close() != nil {
		t.Fatal(err)
	}
	for _, kv := range []string{"f16", "vq4", planFile(t, mixedPlan)} {
		hitThroughHost(t, Options{Model: configOnly(t, "tiny", 64), Device: CUDA, RandomWeights: true}, kv)
	}
}

func TestTheMemoryShareCoversAllThatTheEngineTakes(t *testing.T) {
	options, device := simulated(t)
	options.KV, options.PrefixCache, options.MemoryShare, options.Limits = "vq4", true, 0.25, batch.Limits{Rows: 16, Context: 64}
	const others = 100 << 20
	if _, err := device.Alloc(others); err != nil {
		t.Fatal(err)
	}
	mustStart(t, options)
	// The arena has some bytes more, to align it.
	if info := device.Info(); math.Abs(float64(info.TotalBytes-info.FreeBytes-others-info.TotalBytes/4)) > 16<<10 {
		t.Errorf("%d of %d bytes are free", info.FreeBytes, info.TotalBytes)
	}
	options, _ = simulated(t)
	options.KV, options.MemoryShare = "vq4", 1e-5
	_, err := start(t, options)
	expectError(t, err, "--gpu-memory-utilization 1e-05 allows 10 KiB, and the weights and buffers take")
}

func TestPoolsForPrefixes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 1500 {
		g := pages.Geometry{PageTokens: 16, Tiers: random.IntN(4), SinkPages: random.IntN(3), RecentPages: random.IntN(4), TierPages: [2]int{3, 1}}
		g = g.WithWindows([][]int{nil, {0, 100}, {100}}[random.IntN(3)])
		b := pages.Budget{
			Bytes: 1 << (12 + random.IntN(18)), ExactPageBytes: 4096, ColdPageBytes: [3]int64{2200, 1100, 600}, SlidingPageBytes: [4]int64{4096, 1100, 600, 300},
			Sequences: 1 + random.IntN(64), Context: 2 + random.IntN(4000), Rows: 64,
		}
		plain, pools := g.Divide(b), divideForPrefixes(g, b)
		if cost := b.Cost(pools); cost > b.Bytes || cost < b.Bytes-16<<10 || min(g.Capacity(pools), b.Context) < min(g.Capacity(plain), b.Context) {
			t.Fatalf("%+v with %+v gives %+v, and with no prefix cache %+v", g, b, pools, plain)
		}
		young := g.PoolOf(pages.ExactPool, g.Window)
		if ample := b.Cost(plain) < b.Bytes/2; ample && (g.RecentPages > 0 && *pools.Of(young) <= *plain.Of(young) || !pools.Covers(plain)) {
			t.Fatalf("%+v with %+v leaves no room for snapshots in %+v", g, b, pools)
		}
	}
}

func TestBadServingOptionsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"--gpu-memory-utilization is NaN": func(o *Options) { o.MemoryShare = math.NaN() },
		"--gpu-memory-utilization is 90":  func(o *Options) { o.MemoryShare = 90 },
		"quota is -1":                     func(o *Options) { o.TenantQuota = -1 },
		"--host-cache is -1":              func(o *Options) { o.HostCache = -1 },
		"which is off":                    func(o *Options) { o.HostCache, o.PrefixCache = 1<<20, false },
		"1.0 PiB, and the machine has":    func(o *Options) { o.HostCache = 1 << 50 },
		"it must be at least 4.0 KiB":     func(o *Options) { o.HostCache = 100 },
	} {
		options := cpuOptions(t)
		options.PrefixCache = true
		change(&options)
		m, err := Open(t.Context(), options)
		if err == nil {
			_, err = m.Start(t.Context(), nil)
		}
		expectError(t, err, want)
	}
}
