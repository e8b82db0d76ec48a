package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// evictOptions has layers with these windows, and a plan with these further lines.
func evictOptions(t *testing.T, plan string, windows ...int) Options {
	t.Helper()
	options := windowOptions(t, windows...)
	options.KV = filepath.Join(t.TempDir(), "plan.yaml")
	if err := os.WriteFile(options.KV, []byte("version: 1\n"+plan), 0o600); err != nil {
		t.Fatal(err)
	}
	return options
}

func drawsOf(t *testing.T, options Options, requests ...batch.Request) ([][]batch.Sampled, Stats) {
	t.Helper()
	all := make([][]batch.Sampled, len(requests))
	stats, err := mustStart(t, options, requests...).Generate(t.Context(), requests, func(event batch.Event) error {
		all[event.ID] = append(all[event.ID], event.Sampled)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all, stats
}

func warm(r batch.Request) batch.Request {
	r.Temperature = 2
	return r
}

const tiersPlan = "tiers: [{tokens: 16, keys: int8, values: int8}, {keys: vq3, values: vq4}]\n"

func TestABudgetThatCoversTheContextEvictsNothing(t *testing.T) {
	r := warm(request(100, 60))
	want, _ := drawsOf(t, evictOptions(t, tiersPlan, 32, 0), r)
	for plan, same := range map[string]bool{"evict: {tokens: 160, every: 16}": true, "evict: {tokens: 112, every: 16}": false} {
		if got, _ := drawsOf(t, evictOptions(t, tiersPlan+plan, 32, 0), r); cmp.Equal(got, want) != same {
			t.Errorf("%s: equal to the dense draws is %t", plan, !same)
		}
	}
}

// In a model of one layer, a key depends on its token and place alone. So the kept tokens, as a prompt with their places, give the same draw.
func TestKeptTokensKeepTheirPlaces(t *testing.T) {
	r := warm(request(150, 50))
	draws, _ := drawsOf(t, evictOptions(t, "evict: {tokens: 96, every: 32, by: recent}", 0), r)
	var kept batch.Request
	var given []batch.Given
	text := slices.Clone(r.Prompt)
	for _, drawn := range draws[0][:49] {
		text = append(text, drawn.Token)
	}
	for place, token := range text {
		if p := int32(place); place < 16 || place >= 192-80 {
			kept.Prompt, given = append(kept.Prompt, token), append(given, batch.Given{Place: [3]int32{p, p, p}})
		}
	}
	var err error
	if kept.Inputs, err = batch.NewInputs(given); err != nil {
		t.Fatal(err)
	}
	kept.MaxTokens, kept.Bias = 1, map[int32]float32{draws[0][49].Token: batch.MaxBias}
	if want, _ := drawsOf(t, evictOptions(t, "", 0), kept); draws[0][49] != want[0][0] {
		t.Errorf("got %v, want %v", draws[0][49], want[0][0])
	}
}

func TestEvictionGivesTheSameBitsHoweverItIsRun(t *testing.T) {
	options := evictOptions(t, tiersPlan+"evict: {tokens: 112, every: 64}", 32, 0)
	requests := []batch.Request{warm(request(130, 150)), warm(request(20, 260)), warm(request(130, 100)), warm(request(60, 220))}
	requests[2].Seed = 1
	var want [][]batch.Sampled
	for _, r := range requests {
		alone, _ := drawsOf(t, options, r)
		want = append(want, alone[0])
	}
	options.Threads, options.PrefixCache, options.KVMemory = 2, true, 150<<10
	got, stats := drawsOf(t, options, requests...)
	if diff := cmp.Diff(want, got); diff != "" || stats.Preemptions == 0 {
		t.Errorf("with %d preemptions: %s", stats.Preemptions, diff)
	}
	// Both ranks have the one KV head, and each must keep what all its query heads want.
	options.KVMemory = 0
	sharded, _ := drawsOf(t, spread(options, 2, 1), request(200, 2))
	whole, _ := drawsOf(t, options, request(200, 2))
	if a, b := sharded[0][1], whole[0][1]; a.Token != b.Token || max(a.LogProb-b.LogProb, b.LogProb-a.LogProb) > 1e-4 {
		t.Errorf("two ranks drew %v, and one %v", a, b)
	}
}

func TestTheCacheIsSizedForWhatEvictionKeeps(t *testing.T) {
	options, r := evictOptions(t, "evict: {tokens: 96, every: 32}", 0), request(40, 450)
	const needed = (96 + 32 + 16) / 16 * 4096
	if e := mustStart(t, options, r); e.CacheBytes != needed || e.CacheTokens() != 490 {
		t.Errorf("%d bytes serve %d tokens", e.CacheBytes, e.CacheTokens())
	}
	if report, err := Inspect(t.Context(), options); err != nil || *report.Evict != (EvictReport{96, 32, "centres", needed}) {
		t.Errorf("got %+v, %v", report, err)
	}
	options.KVMemory = needed
	if draws, _ := drawsOf(t, options, r); len(draws[0]) != 450 {
		t.Errorf("%d tokens were drawn", len(draws[0]))
	}
	options.KVMemory--
	if _, err := start(t, options, r); !errors.Is(err, batch.ErrTooLarge) {
		t.Errorf("a byte less gave %v", err)
	}
}

func TestInspectReportsSelectionAndItsSummaries(t *testing.T) {
	dense, err := Inspect(t.Context(), evictOptions(t, "", 0))
	if err != nil || dense.Select != nil {
		t.Fatalf("got %+v, %v", dense, err)
	}
	report, err := Inspect(t.Context(), evictOptions(t, "select: {tokens: 96, fraction: 0.25, by: random}", 0))
	if err != nil {
		t.Fatal(err)
	}
	want := SelectReport{96, 0.25, "random", dense.KVLayers, report.KVBytesPerToken - dense.KVBytesPerToken}
	if *report.Select != want || want.SummaryBytesPerToken <= 0 {
		t.Errorf("got %+v, want %+v", *report.Select, want)
	}
}
