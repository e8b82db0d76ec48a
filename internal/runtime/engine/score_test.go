package engine

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// A page of head dim 64 has 4,096 bytes exact, 2,304 as int8 and 1,280 as int4.
const tieredPlan = "version: 1\nrecent: 16\ntiers: [{tokens: 32, keys: int8, values: int8}, {keys: int4, values: int4}]\n"

func planFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "plan.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func tinyEngine(t *testing.T, kv string, rows int) *Engine {
	t.Helper()
	e, err := start(t, Options{
		Model: configOnly(t, "tiny", 64), KV: kv, Device: CPU, RandomWeights: true, Limits: batch.Limits{Rows: rows, Sequences: 1, Context: 128},
	})
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func score(t *testing.T, e *Engine, tokens []int32) (rows [][]float32, usage Usage) {
	t.Helper()
	usage, err := e.Score(t.Context(), tokens, func(position int, logits []float32) error {
		if position != len(rows) {
			t.Fatalf("position %d came after %d others", position, len(rows))
		}
		rows = append(rows, slices.Clone(logits))
		return nil
	})
	if err != nil || len(rows) != len(tokens) {
		t.Fatalf("%d tokens gave %d rows and %v", len(tokens), len(rows), err)
	}
	return rows, usage
}

func TestScoreSeesWhatDecodingSaw(t *testing.T) {
	e, r := tinyEngine(t, planFile(t, tieredPlan), 100), request(3, 125)
	tokens := slices.Clone(r.Prompt)
	var logProbs []float32
	if _, err := e.Generate(t.Context(), []batch.Request{r}, func(event batch.Event) error {
		tokens, logProbs = append(tokens, event.Token), append(logProbs, event.LogProb)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	rows, _ := score(t, e, tokens)
	for i, want := range logProbs {
		sum := 0.0
		for _, logit := range rows[2+i] {
			sum += math.Exp(float64(logit))
		}
		if got := float64(rows[2+i][tokens[3+i]]) - math.Log(sum); math.Abs(got-float64(want)) > 1e-5 {
			t.Fatalf("token %d scores %v, and was drawn at %v", 3+i, got, want)
		}
	}
}

func TestEachTierShowsFromItsAge(t *testing.T) {
	tokens := request(128, 0).Prompt
	tiered, _ := score(t, tinyEngine(t, planFile(t, tieredPlan), 50), tokens)
	// Page 1, the first after the sink, is read as int8 from page 3 on, and as int4 from page 5.
	for kv, same := range map[string]int{"f16": 48, planFile(t, "version: 1\nrecent: 16\nkeys: int8\nvalues: int8"): 80} {
		other, _ := score(t, tinyEngine(t, kv, 7), tokens)
		if !cmp.Equal(tiered[:same], other[:same]) || slices.Equal(tiered[same], other[same]) {
			t.Errorf("--kv %s does not part from the tiered plan at token %d", kv, same)
		}
	}
}

func TestUsageCountsPagesAndTokens(t *testing.T) {
	e := tinyEngine(t, planFile(t, tieredPlan), 50)
	_, got := score(t, e, request(96, 0).Prompt)
	// At the end, pages 0 and 5 are exact, 3 to 5 are int8, and 1 and 2 int4.
	cold := pages.Counts{Cold: [3]int{256 * (1 + 2 + 2), 256}}
	want := Usage{
		Attended:   cold.Plus(pages.Counts{Exact: 96*97/2 - 256*6}),
		Compressed: 256 * 6 / (96 * 97 / 2.0), Bits: (3*9 + 2*5) / 5.0, ResidentBits: (2*16 + 3*9 + 2*5) / 6.0,
	}
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b float64) bool { return math.Abs(a-b) < 1e-12 })); diff != "" {
		t.Error(diff)
	}
	keysOnly, err := (&kvplan.File{Keys: "int4"}).Layout(e.model.Library, e.model.Config.Shape.Attention())
	if err != nil {
		t.Fatal(err)
	}
	if got := e.model.With(keysOnly).Usage(80); got.Bits != 10.5 || got.Compressed != 128/(80*81/2.0) {
		t.Errorf("with exact values: %+v", got)
	}
}

func TestAFailedScoreLeavesTheEngineUsable(t *testing.T) {
	e, stop := tinyEngine(t, "f16", 8), errors.New("stop")
	for want, tokens := range map[error][]int32{batch.ErrEmpty: nil, batch.ErrTooLong: make([]int32, 129), stop: make([]int32, 20)} {
		if _, err := e.Score(t.Context(), tokens, func(int, []float32) error { return stop }); !errors.Is(err, want) {
			t.Errorf("%d tokens gave %v", len(tokens), err)
		}
	}
	if _, usage := score(t, e, make([]int32, 128)); usage.Bits != 16 || usage.ResidentBits != 16 || usage.Compressed != 0 {
		t.Errorf("the exact cache: %+v", usage)
	}
}

func TestTrafficRespectsWindows(t *testing.T) {
	lib, err := OpenLibrary(nil)
	if err != nil {
		t.Fatal(err)
	}
	layers := []model.Attention{{Heads: 2, KVHeads: 1, HeadDim: 64}, {Heads: 2, KVHeads: 2, HeadDim: 64, Window: 40}}
	file, err := kvplan.Load(planFile(t, tieredPlan))
	if err != nil {
		t.Fatal(err)
	}
	plan, err := file.Layout(lib, layers)
	if err != nil {
		t.Fatal(err)
	}
	// Token 100 reads pages 0, 5 and 6 exact, 3 and 4 as int8, and 1 and 2 as int4. The window starts in page 3, and its layer holds none before.
	step := &batch.Step{Chunks: []batch.Chunk{{Start: 100, Tokens: []int32{0}}}}
	want := map[string]Traffic{"f16": {7, 7 * 4096, 7, 7 * 4096}, "int8": {6, 6 * 2304, 9, 9 * 2304}, "int4": {2, 2 * 1280, 2, 2 * 1280}}
	if diff := cmp.Diff(want, newFootprint(lib, layers, plan).traffic(step, plan.Geometry.Held(101))); diff != "" {
		t.Error(diff)
	}
}
