package main

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/runtime/bench"
)

// TestMain lets the test binary stand in for the server that kerf bench serve starts.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		main()
	}
	m.Run()
}

func TestBenchServeDrivesAnotherProcess(t *testing.T) {
	t.Setenv("KERF_API_KEY", "meant for another server")
	dir := tinyModel(t)
	o := kerf(t, "", "bench", "serve", dir, "--device=cpu", "--kv=vq4", "--kv-memory=8MiB", "--cases=1x8,1x20", "--steps=8", "--json")
	got := jsonLines[benchReport[bench.ServeResult]](t, o)[0].Results
	if len(got) != 2 || got[1].Case != (bench.Case{Batch: 1, Context: 20}) || got[1].Keys != "vq4" || got[1].TokensPerSecond <= 0 {
		t.Errorf("got %+v", got)
	}
	expectFailure(t, kerf(t, "", "bench", "serve", dir, "--device=cpu", "--cases=1x150"), "1x150: a sequence ended before")
	must(t, os.Remove(filepath.Join(dir, "model.safetensors")))
	expectFailure(t, kerf(t, "", "bench", "serve", dir, "--device=cpu"), "safetensors")
}

func TestEveryModelFlagReachesTheServer(t *testing.T) {
	want := modelFlags{
		cacheFlags{"vq4", "-keys", new(tokenCount(64)), new(tokenCount(0)), kernelFlags{"int8", 32, []string{"a,b", "c"}}},
		deviceFlags{"cpu", "none", true, 1, 2, 3, 4, 5 << 30, "lora"},
		rankFlags{-1, rankLadder{2, 4, 8}, rankThresholds{0.1, 2.5}, 4, 2, 1500 * time.Microsecond},
	}
	var got modelFlags
	_, err := kong.Must(&got, kong.NamedMapper("filename", fileName)).Parse(want.arguments())
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
