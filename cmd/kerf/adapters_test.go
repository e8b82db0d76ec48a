package main

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	llamaFolder    = "../../internal/runtime/cpu/testdata/llama"
	adaptersFolder = "../../internal/runtime/adapter/testdata/"
)

func TestABatchLineNamesItsAdapter(t *testing.T) {
	run := func(folders []string, flags ...string) []result {
		var lines strings.Builder
		for _, folder := range folders {
			fmt.Fprintf(&lines, "{\"adapter\": %s, \"prompt\": [5, 6, 7]}\n", folder)
		}
		return results(t, llamaFolder, append(flags, "--temperature=0", "--max-tokens=4", "--batch", writeFile(t, t.TempDir(), "b.jsonl", lines.String()))...)
	}
	all, patterns := `"`+adaptersFolder+`all"`, `"`+adaptersFolder+`patterns"`
	mixed := run([]string{"null", all, patterns, all})
	got := run([]string{"null", all}, "--adapter", adaptersFolder+"patterns")
	if !reflect.DeepEqual(got, []result{mixed[2], mixed[3]}) || reflect.DeepEqual(mixed[0], mixed[1]) || reflect.DeepEqual(mixed[1], mixed[2]) {
		t.Errorf("got %+v and %+v", mixed, got)
	}
	expectFailure(t, kerf(t, "", runArgs(adaptersFolder+"all", "a")...), "is an adapter; give its base model")
	for line, want := range map[string]string{
		`{"prompt": [1], "adapter": "absent"}`:            `:1: adapter "absent": cannot read adapter_config.json`,
		`{"prompt": [1], "adapter": ""}`:                  "path of a folder",
		`{"prompt": [1], "adapter": "a", "adapter": "b"}`: "twice",
	} {
		expectFailure(t, kerf(t, "", runArgs(llamaFolder, "--batch", writeFile(t, t.TempDir(), "b.jsonl", line))...), want)
	}
}

func TestServeNamesItsStartingAdapters(t *testing.T) {
	url, _ := serveInBackground(t, llamaFolder, "--served-model-name=base", "--kv-memory=1MiB", "--enable-lora",
		"--adapter", adaptersFolder+"ends/", "--lora-modules", "sql="+adaptersFolder+"patterns", "--pin-lora=sql",
		"--lora-modules", `{"name": "a=b", "path": "`+adaptersFolder+`all", "base_model_name": "base"}`)
	for asked, want := range map[string]string{"null": "ends", `"ends"`: "ends", `"sql"`: "sql", `"a=b"`: "a=b", `"base"`: "base"} {
		if got := postJSON(t, url+"/v1/completions", `{"prompt": [1], "max_tokens": 1, "model": `+asked+`}`).Model; got != want {
			t.Errorf("%s is answered by %s", asked, got)
		}
	}
	all := "--lora-modules=a=" + adaptersFolder + "all"
	for want, flags := range map[string][]string{
		"NAME=DIR":                   {"--lora-modules=a"},
		"unknown field":              {`--lora-modules={"name": "a", "dir": "b"}`},
		"repeat --lora-modules":      {"--lora-modules", "a=b", "c=d"},
		"has that name":              {all, all},
		"--max-lora-rank is 2":       {all, "--max-lora-rank=2"},
		"at least --max-loras":       {all, "--max-loras=2", "--max-cpu-loras=1"},
		"neither":                    {all, "--pin-lora=b"},
		"leaves no slot":             {all, "--pin-lora=a", "--max-loras=1", "--adapters=."},
		"is not a folder":            {"--adapters=absent"},
		"--adapter-admin needs":      {"--adapters=.", "--adapter-admin=ops"},
		"cannot read adapter_config": {"--adapter=."},
	} {
		o := kerf(t, "", append([]string{"serve", llamaFolder, "--device=cpu", "--port=0", "--kv-memory=1MiB"}, flags...)...)
		if o.status == 0 || !strings.Contains(o.log, want) {
			t.Errorf("%v: got %+v, want %q", flags, o, want)
		}
	}
}

func TestRunReportsRanks(t *testing.T) {
	dir := tinyModel(t)
	expectFailure(t, kerf(t, "", runArgs(dir, "a", "--rank=auto")...), "no tensor trains")
	writeFile(t, dir, "config.json", `{"kerf": {"version": 1, "ranks": [2, 4, 8], "trains":
		{"model.layers.0.mlp.up_proj": {"in": [8, 8], "out": [8, 12], "replaces": true}}},`+tinyConfig[1:])
	for _, flag := range []string{"--rank-ladder=2,4,8", "--rank-thresholds=1,2", "--prompt-rank=2", "--hot-rank=2", "--latency-budget=1s"} {
		expectFailure(t, kerf(t, "", runArgs(dir, "a", "--random-weights", flag)...), "add --rank auto")
	}
	for flags, want := range map[string][]int{
		"": {8, 8, 8}, "--rank=3": {3, 3, 3}, "--rank=auto --rank-ladder=2,5 --rank-thresholds=99 --prompt-rank=6": {6, 2, 2},
	} {
		if got := results(t, dir, append(strings.Fields(flags), "a", "--random-weights", "--max-tokens=3", "--ignore-eos")...)[0].Ranks; !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", flags, got, want)
		}
	}
}
