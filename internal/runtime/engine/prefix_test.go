package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

const threeTiers = `version: 1
recent: 16
tiers: [{tokens: 16, keys: int8, values: int8}, {tokens: 32, keys: vq4, values: vq4}, {keys: vq3, values: vq3}]`

// Chats go on, branch and repeat in pools too small for them, a step ahead. From the second
// layer on, keys depend on the form in which each earlier page was read, so a page that was
// computed again from other forms would show.
func TestChatsGiveTheSameBitsWithAndWithoutThePrefixCache(t *testing.T) {
	for name, c := range map[string]struct {
		kv      string
		windows []int
	}{
		"f16": {kv: "f16"}, "vq4": {kv: "vq4"}, "lut4": {kv: "lut4"}, "three tiers": {kv: planFile(t, threeTiers)},
		"no exact pages": {kv: planFile(t, "{version: 1, sink: 0, recent: 0, keys: tq3, values: fp8}")},
		"a window":       {planFile(t, threeTiers), []int{50, 0}}, "windows alone": {"f16", []int{40, 40}},
	} {
		t.Run(name, func(t *testing.T) {
			cold, cached := chatEngines(t, c.kv, c.windows)
			random, chats := rand.New(rand.NewPCG(1, 2)), make([][]int32, 5)
			for range 6 {
				requests := nextTurns(random, chats)
				want, got := generate(t, cold, requests...).Events, generate(t, cached, requests...).Events
				if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(batch.Event{}, "CachedTokens")); diff != "" {
					t.Fatal(diff)
				}
				for i := range chats {
					chats[i] = slices.Clone(requests[i].Prompt)
					for _, event := range want[i] {
						chats[i] = append(chats[i], event.Token)
					}
				}
			}
			stats := cached.batcher.Stats()
			t.Logf("%d of %d tokens hit, with %d restores and %d preemptions", stats.PrefixHits, stats.PrefixQueries, stats.Restores, stats.Preemptions)
			if stats.PrefixHits < stats.PrefixQueries/2 || stats.Restores == 0 || stats.InUse != (pages.Counts{}) {
				t.Errorf("too few hits, or pages left in use: %+v", stats)
			}
		})
	}
}

func chatEngines(t *testing.T, kv string, windows []int) (cold, cached *Engine) {
	t.Helper()
	options := cpuOptions(t)
	config, err := model.ReadConfig(options.Model)
	if err != nil {
		t.Fatal(err)
	}
	config.Shape.Layers, config.Shape.Windows = 2, windows
	options.Config, options.KV, options.Limits = config, kv, batch.Limits{Rows: 40, Sequences: 3, Context: 256}
	cold = mustStart(t, options)
	options.PrefixCache, options.HostCache = true, 2<<20
	options.KVMemory = cold.model.footprint().bytes(cold.model.Plan.Geometry.Needs(256)) * 3 / 2
	return cold, mustStart(t, new(queuedCPU).options(options))
}

// nextTurns continues each chat, or a part of it. The first is asked for two answers.
func nextTurns(random *rand.Rand, chats [][]int32) (requests []batch.Request) {
	for _, chat := range chats {
		if len(chat) > 180 || random.IntN(4) == 0 {
			chat = chat[:len(chat)*2/3]
		}
		r := batch.Request{Prompt: slices.Clone(chat), MaxTokens: 8 + random.IntN(16), Seed: random.Uint64(), Stop: []int32{0}}
		for range 10 + random.IntN(36) {
			r.Prompt = append(r.Prompt, random.Int32N(64))
		}
		r.Temperature, r.TopLogProbs = 1, 3
		requests = append(requests, r)
	}
	again := requests[0]
	again.Seed++
	return append(requests, again)
}
