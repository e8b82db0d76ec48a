package main

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func evalWith(t *testing.T, dir, text string, flags ...string) outcome {
	t.Helper()
	return kerf(t, "", slices.Concat([]string{"eval", dir, "--device=cpu", "--text", text}, flags)...)
}

func evalLines(t *testing.T, dir, text string, flags ...string) []evaluation {
	t.Helper()
	return jsonLines[evaluation](t, evalWith(t, dir, text, append(slices.Clip(flags), "--json")...))
}

// sparsePlans has each method at 80 tokens of a context of 160.
func sparsePlans(t *testing.T) map[string]string {
	t.Helper()
	return map[string]string{
		"select": writeFile(t, t.TempDir(), "select.yaml", "version: 1\nselect: {tokens: 80}\n"),
		"evict":  writeFile(t, t.TempDir(), "evict.yaml", "version: 1\nevict: {tokens: 80, every: 16, recent: 32, by: random}\n"),
	}
}

func TestEvalMeasuresSparseDecoding(t *testing.T) {
	const generated = 40
	dir, prompt := tinyModel(t), strings.Repeat("the quick brown fox ", 5)+"jumps"
	for method, plan := range sparsePlans(t) {
		var answer result
		for seed := 0; len(strings.TrimRight(spell(answer.Tokens), " ")) < generated; seed++ {
			answer = results(t, dir, prompt, "--raw", "--kv", plan, "--max-tokens", strconv.Itoa(generated), "--temperature=0.3", "--seed", strconv.Itoa(seed))[0]
		}
		surprise := 0.0
		for _, logProb := range answer.LogProbs[1:] {
			surprise -= float64(logProb)
		}
		got := evalLines(t, dir, writeFile(t, dir, "answer.txt", prompt+spell(answer.Tokens)), "--kv", plan, "--decode", strconv.Itoa(generated-1))[0]
		if want := math.Exp(surprise / (generated - 1)); math.Abs(got.Perplexity/want-1) > 1e-5 || got.KL == 0 || got.Name != method {
			t.Errorf("%s: got %+v, want perplexity %g", method, got, want)
		}
	}
}

func TestASweepGivesWhatEachBudgetDoesAlone(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 330)
	all := evalLines(t, dir, text, "--kv=f16", "--kv=vq4", "--select=0,80,160", "--baselines")
	if len(all) != 14 {
		t.Fatalf("got %d lines", len(all))
	}
	for i, kv := range []string{"f16", "vq4"} {
		lines := all[7*i:][:7]
		dense := evalLines(t, dir, text, "--kv", kv, "--decode=40")[0]
		if lines[0] != dense || dense.Tokens != 2*40 || (dense.KL == 0) != (kv == "f16") || dense.ReadShare != 1 {
			t.Errorf("%s: with no budget got %+v, and alone %+v", kv, lines[0], dense)
		}
		if alone := evalLines(t, dir, text, "--kv", kv, "--select=80")[0]; lines[1] != alone || alone.Bits <= dense.Bits {
			t.Errorf("%s: got %+v, and alone %+v", kv, lines[1], alone)
		}
		if l := lines[1:4]; l[1].By != "recent" || l[2].By != "random" || l[0].KL == l[1].KL || l[1].KL == l[2].KL || l[0].ReadShare != l[2].ReadShare {
			t.Errorf("%s: the rules give %+v", kv, l)
		}
		for _, l := range lines[4:] {
			if l.Quality != dense.Quality || l.ReadShare != 1 {
				t.Errorf("%s: a budget that covers the context gives %+v", kv, l)
			}
		}
	}
}

func TestEvalCountsWhatIsReadAndKept(t *testing.T) {
	dir, text, plans := tinyModel(t), gibberish(t, 1, 160), sparsePlans(t)
	// The rows are at positions 119 to 158. Selection reads four pages and the token's own. Eviction
	// keeps five full pages, or for the first round four beside the one that the prompt ends in.
	var whole, selected float64
	for position := 119; position < 159; position++ {
		whole, selected = whole+float64(position+1), selected+float64(64+position%16+1)
	}
	lines := evalLines(t, dir, text, "--kv", plans["select"], "--kv", plans["evict"])
	if l := lines[0]; l.ReadShare != selected/whole || l.KeptShare != 1 || l.ResidentBits < 16 {
		t.Errorf("selection gives %+v, want a share of %g", l, selected/whole)
	}
	if l := lines[1]; l.KeptShare != 95.0/159 || math.Abs(l.ResidentBits-16*96.0/159) > 1e-9 || l.ReadShare > 96*40/whole {
		t.Errorf("eviction gives %+v", l)
	}
	if swept := evalLines(t, dir, text, "--kv", plans["evict"], "--evict=96,80", "--baselines"); len(swept) != 4 || !reflect.DeepEqual(swept[2], lines[1]) {
		t.Errorf("a sweep gives %+v, and alone %+v", swept, lines[1])
	}
}

func TestEvalAsksForNeedles(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 330)
	if got := evalLines(t, dir, text, "--needles=1")[0]; got.Needles != 2 || got.Found != got.ExactFound || got.Tokens != 2*40 {
		t.Errorf("got %+v with %+v", got, got.Retrieval)
	}
	if table := evalWith(t, dir, text, "--needles=1", "--select=80").out; !strings.Contains(table, "select 80 by bounds") || !strings.Contains(table, "/2\n") {
		t.Errorf("got %s", table)
	}
}

func TestEvalRefusesWhatItCannotDecode(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 160)
	for want, flags := range map[string][]string{
		"--select is -1":             {"--select=80,-1"},
		"use at least 80":            {"--select=16"},
		"cannot both select":         {"--select=80", "--kv", sparsePlans(t)["evict"]},
		"--baselines needs a budget": {"--baselines"},
		"--decode is 0":              {"--decode=0"},
		"lower --decode":             {"--decode=159"},
		"--needles is 65":            {"--needles=65"},
		"or --needles":               {"--needles=8"},
	} {
		expectFailure(t, evalWith(t, dir, text, flags...), want)
	}
	if o := evalWith(t, dir, text, "--select=80", "--baselines", "--max-num-seqs=3"); o.status != 1 || !strings.Contains(o.log, "--max-num-seqs of 4") {
		t.Errorf("a batch that is too small gives %+v", o)
	}
}

func TestEvictionSparesHalfOfEachBudgetInASweep(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 160)
	plan := func(recent string) string {
		return writeFile(t, t.TempDir(), "plan.yaml", "version: 1\nrecent: 0\nevict: {tokens: 96, every: 16"+recent+"}\n")
	}
	swept := evalLines(t, dir, text, "--random-weights", "--kv", plan(""), "--evict=64,96")
	alone := evalLines(t, dir, text, "--random-weights", "--kv", plan(", recent: 32"), "--kv", plan(", recent: 16"))
	if swept[1].By != "centres" || swept[1].Result != alone[0].Result || swept[1].KL == alone[1].KL {
		t.Errorf("a sweep gives %+v, and 32 and 16 recent tokens %+v", swept, alone)
	}
}
