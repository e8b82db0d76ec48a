package page

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"testing"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/runtime/kernel"
)

var update = flag.Bool("update", false, "copy the recorded times from bench/results")

type result struct {
	Batch, Context, Heads, Rows int
	Weights                     string
	GBPerSecond                 float64 `json:"gb_per_second"`
	attentionTime
}

func results(t *testing.T, names ...string) (all []result) {
	for _, name := range names {
		var file struct{ Reports []struct{ Results []result } }
		text, err := os.ReadFile("../../../../bench/results/" + name + ".json")
		must(t, err)
		must(t, json.Unmarshal(text, &file))
		for _, report := range file.Reports {
			all = append(all, report.Results...)
		}
	}
	return all
}

func TestRecordedTimesAreCurrent(t *testing.T) {
	var want recorded
	for _, r := range results(t, "attention", "attention-64", "attention-256", "formats", "matmul") {
		r.Microseconds = math.Round(10*r.Microseconds) / 10
		if r.Rows == 1 {
			want.Matmul = append(want.Matmul, matmulTime{r.Weights, r.Microseconds})
		} else if r.Batch == sequences && r.Context == context && r.Heads == kvHeads*recordedGroup {
			want.Attention = append(want.Attention, r.attentionTime)
		}
	}
	text, err := json.Marshal(want)
	must(t, err)
	text = bytes.ReplaceAll(append(text, '\n'), []byte(`{"`), []byte("\n{\""))[1:]
	if *update {
		must(t, atomicfile.Write("recorded.json", text))
	} else if !bytes.Equal(text, recordedJSON) {
		t.Error("recorded.json is stale; run `go generate ./internal/gen/explain/page`")
	}
}

// The benchmarks count bytes in the runtime's own pools, so they are a second opinion.
func TestTheModelCountsTheBytesThatBenchmarksRead(t *testing.T) {
	model, err := fitModel()
	must(t, err)
	for _, i := range []int{0, 1, len(model.Attention) - 1} {
		r := model.Attention[i]
		m := planned(t, fmt.Sprintf("attention: [{head_dim: %d, group: 4, keys: %s, values: %s, page: {tokens: %d}}]", r.HeadDim, r.Keys, r.Values, r.PageTokens))
		if s := model.attention(&explain.New(m).Attention[0]); s.Bytes != r.Bytes || s.Of("recorded") != r.Microseconds {
			t.Errorf("%+v gives %+v", r, s)
		}
	}
	m := planned(t, "")
	for _, r := range results(t, "matmul") {
		if r.Rows != 1 {
			continue
		}
		s := model.decoder(m, &kernel.Decoder{Weights: r.Weights}, explain.Decoder{}).Speed
		if want := 1e3 * r.GBPerSecond * r.Microseconds; math.Abs(float64(s.Bytes)/want-1) > 1e-6 {
			t.Errorf("%s: %d bytes, want %.0f", r.Weights, s.Bytes, want)
		}
	}
}

func TestTheModelNeverBeatsTheLimit(t *testing.T) {
	model, err := fitModel()
	must(t, err)
	if model.Fixed <= 0 || model.Slope < 1 {
		t.Errorf("time = %g + %g × limit", model.Fixed, model.Slope)
	}
	for _, bytes := range []int{1e7, 1e9, 1e10} {
		if b := model.bar(bytes); b.Low < limit(bytes) || b.Time < b.Low || b.High < b.Time {
			t.Errorf("%d bytes take %+v", bytes, b)
		}
	}
}

func TestNoTimeIsRecordedForAnotherGroup(t *testing.T) {
	model, err := fitModel()
	must(t, err)
	entry := explain.Attention{Keys: "vq4", Values: "vq4", HeadDim: 128, PageTokens: 16, Group: 8}
	if time := model.attention(&entry).Of("recorded"); time != 0 {
		t.Errorf("group 8 has the time %g", time)
	}
}
