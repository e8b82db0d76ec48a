package bench

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/tokenizer"
)

func TestRatesCountOnlyTheWholeBatch(t *testing.T) {
	at := func(ms, tokens int) arrival { return arrival{time.UnixMilli(int64(ms)), tokens} }
	// The first stream is faster while alone. From 100 ms, both get a token every 10 ms, the first in pairs.
	early := []arrival{at(1, 1), at(4, 4), at(50, 50), at(105, 60), at(125, 62), at(145, 64)}
	late := []arrival{at(70, 1), at(90, 3), at(100, 4), at(110, 5), at(120, 6), at(130, 7), at(140, 8)}
	got, err := rate([][]arrival{early, late})
	if err != nil || math.Abs(got-200) > 1e-9 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := rate([][]arrival{{at(1, 4), at(2, 9)}, {at(10, 4), at(20, 9)}}); err == nil {
		t.Error("streams that never overlap were given a rate")
	}
}

func TestAStreamThatGoesWrongIsNoFigure(t *testing.T) {
	for want, answer := range map[string]struct {
		status int
		body   string
	}{
		"429 Too Many Requests: full": {429, "full\n"},
		"the server failed: fault":    {200, "data: {\"error\": {\"message\": \"fault\"}}\n\n"},
		"ended before":                {200, "data: {\"usage\": {\"completion_tokens\": 1}}\n\ndata: [DONE]\n\n"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(answer.status)
			_, _ = fmt.Fprint(w, answer.body)
		}))
		load := Load{Client: server.Client(), URL: server.URL}
		if err := load.stream(t.Context(), nil, func(int) error { return nil }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		server.Close()
	}
}

func TestAFolderHasItsShapeAndAWordForEachToken(t *testing.T) {
	dir, shape := t.TempDir(), model.Qwen3Small()
	shape.Vocab = 300
	if err := WriteFolder(dir, shape); err != nil {
		t.Fatal(err)
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	// These change the numbers, and not the work.
	config.Shape.RopeFrequencies, config.Shape.NormEps = shape.RopeFrequencies, shape.NormEps
	for i := range shape.Blocks {
		config.Shape.Blocks[i].RopeFrequencies = shape.RopeFrequencies
	}
	if got, want := fmt.Sprint(*config.Shape), fmt.Sprint(*shape); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	words, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if got := words.Decode([]int32{0, 299}, true); got != " 000000 00012b" {
		t.Errorf("got %q", got)
	}
}
