package main

import (
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// Of the tiny model's entropies, some lie on each side of each threshold.
var autoFlags = []string{"--rank=auto", "--rank-thresholds=2.8,2.95"}

// tinyTrainsConfig is a model with trains, for --random-weights.
func tinyTrainsConfig(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "tokenizer.json", tinyTokenizer())
	writeFile(t, dir, "config.json", strings.TrimSuffix(tinyConfig, "}")+`, "kerf": {"version": 1, "ranks": [1, 2, 4, 8], "trains": {
		"model.layers.0.self_attn.v_proj": {"in": [4, 4, 4], "out": [4, 4, 4], "replaces": true},
		"model.layers.1.mlp.down_proj": {"in": [8, 12], "out": [8, 8], "replaces": true}}}}`)
	return dir
}

func evalTrains(t *testing.T, dir, text string, flags ...string) outcome {
	t.Helper()
	return kerf(t, "", slices.Concat([]string{"eval", dir, "--random-weights", "--device=cpu", "--text", text}, flags)...)
}

func evalTrainsLine(t *testing.T, dir, text string, flags ...string) evaluation {
	t.Helper()
	return jsonLines[evaluation](t, evalTrains(t, dir, text, append(slices.Clip(flags), "--json")...))[0]
}

func TestEvalHoldsRanksToTheTopOne(t *testing.T) {
	dir, text := tinyTrainsConfig(t), gibberish(t, 1, 100)
	top, half, one := evalTrainsLine(t, dir, text), evalTrainsLine(t, dir, text, "--rank=4"), evalTrainsLine(t, dir, text, "--rank=1")
	if top.KL != 0 || top.MeanRank != 8 || !(0 < half.KL && half.KL < one.KL) || one.ExactPerplexity != top.Perplexity || half.RankShares[4] != 1 {
		t.Errorf("got %+v, %+v and %+v", top, half, one)
	}
	table := evalTrains(t, dir, text, "--rank=4").out
	if !strings.Contains(table, "at its top rank, 8,") || !strings.Contains(table, "mean rank 4.00; 100.0% at 4") {
		t.Errorf("got %s", table)
	}
	expectFailure(t, evalTrains(t, dir, text, "--rank=9"), "ranks are 1 to 8")
	expectFailure(t, evalTrains(t, dir, text, "--rank=auto", "--latency-budget=1ms"), "no effect")
	expectFailure(t, evalTrains(t, dir, text, "--prompt-rank=2"), "add --rank auto")
	expectFailure(t, evalTrains(t, tinyModel(t), text, "--rank=auto"), batch.ErrNoTrains.Error())
}

func TestEvalMeasuresDecodingAtAutoRanks(t *testing.T) {
	const length = 60
	dir := tinyTrainsConfig(t)
	var answer result
	for seed := 0; len(strings.TrimRight(spell(answer.Tokens), " ")) < length; seed++ {
		answer = results(t, dir, slices.Concat(autoFlags, []string{
			"a", "--raw", "--random-weights", "--max-tokens", strconv.Itoa(length), "--temperature=1", "--seed", strconv.Itoa(seed),
		})...)[0]
	}
	surprise := 0.0
	for _, logProb := range answer.LogProbs {
		surprise -= float64(logProb)
	}
	got := evalTrainsLine(t, dir, writeFile(t, dir, "answer.txt", "a"+spell(answer.Tokens)), autoFlags...)
	if want := math.Exp(surprise / length); math.Abs(got.Perplexity/want-1) > 1e-5 || len(got.RankShares) != 3 {
		t.Errorf("got %+v at ranks %v, want perplexity %g", got, got.RankShares, want)
	}
}

func TestAutoEvalDoesNotDependOnTheBatch(t *testing.T) {
	dir, text := tinyTrainsConfig(t), gibberish(t, 1, 5*80)
	flags := slices.Concat(autoFlags, []string{"--context=80", "--kv=vq4"})
	want := evalTrainsLine(t, dir, text, flags...)
	for _, limit := range []string{"--max-num-seqs=2", "--max-num-batched-tokens=3", "--kv-memory=100KiB"} {
		got := evalTrainsLine(t, dir, text, append(flags, limit)...)
		if got.Tokens != 5*79 || math.Abs(got.KL/want.KL-1) > 1e-9 || !reflect.DeepEqual(got.RankUse, want.RankUse) {
			t.Errorf("%s: got %+v, want %+v", limit, got, want)
		}
	}
}

func TestEvalGivesBothSidesTheAdapter(t *testing.T) {
	dir, text := t.TempDir(), gibberish(t, 1, 50)
	runtime := filepath.Join("..", "..", "internal", "runtime")
	writeFile(t, dir, "tokenizer.json", tinyTokenizer())
	writeFile(t, dir, "config.json", readFile(t, filepath.Join(runtime, "cpu", "testdata", "llama", "config.json")))
	base, adapted := evalTrainsLine(t, dir, text), evalTrainsLine(t, dir, text, "--adapter", filepath.Join(runtime, "adapter", "testdata", "all"))
	if adapted.KL != 0 || adapted.Perplexity == base.Perplexity || base.RankUse != nil {
		t.Errorf("got %+v without, and %+v with", base, adapted)
	}
}
