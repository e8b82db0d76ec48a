package main

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestParallelRunsGiveTheSameTokens(t *testing.T) {
	lines := `{"prompt": [5, 6, 7]}` + "\n" + strings.Repeat(`{"prompt": [8, 9], "adapter": "`+adaptersFolder+`all"}`+"\n", 2)
	flags := []string{"--temperature=0", "--max-tokens=4", "--batch", writeFile(t, t.TempDir(), "b.jsonl", lines)}
	want, got := results(t, llamaFolder, flags...), results(t, llamaFolder, append(flags, "--tensor-parallel-size=2", "--data-parallel-size=2")...)
	if len(want) != 3 || !slices.EqualFunc(got, want, func(a, b result) bool { return slices.Equal(a.Tokens, b.Tokens) }) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	for flag, want := range map[string]string{
		"--tensor-parallel-size=0":         "from 1 up",
		"--devices=0,":                     "not a list of GPU numbers",
		"--devices=0":                      "--device is cpu",
		"--enable-expert-parallel":         "has none",
		"--data-parallel-size=2 --trace=t": "--trace follows one batch",
	} {
		expectFailure(t, kerf(t, "", runArgs(llamaFolder, append(strings.Fields(flag), "a")...)...), want)
	}
}

func TestOneServerStandsForItsReplicas(t *testing.T) {
	url, _ := serveInBackground(t, llamaFolder, "--served-model-name=base", "--kv-memory=1MiB", "--tensor-parallel-size=2", "--data-parallel-size=2",
		"--lora-modules", "sql="+adaptersFolder+"patterns")
	for _, name := range []string{"base", "sql"} {
		if got := postJSON(t, url+"/v1/completions", `{"prompt": [1], "max_tokens": 3, "ignore_eos": true, "model": "`+name+`"}`).Model; got != name {
			t.Errorf("%s is answered by %s", name, got)
		}
	}
	response, err := http.Get(url + "/metrics")
	must(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	if must(t, err); !strings.Contains(string(metrics), `vllm:generation_tokens_total{engine="0",model_name="base"} 6`) {
		t.Errorf("the metrics are %s", metrics)
	}
}
