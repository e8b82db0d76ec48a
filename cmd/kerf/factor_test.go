package main

import (
	"bytes"
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/factor"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

func randomLetters(t *testing.T, seed uint64, count int) string {
	t.Helper()
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, count)
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	return writeFile(t, t.TempDir(), "text.txt", string(text))
}

func factored(t *testing.T, dir, out string, args ...string) factor.Report {
	t.Helper()
	return jsonLines[factor.Report](t, kerf(t, "", append([]string{"factor", dir, "-o", out, "--json"}, args...)...))[0]
}

func fileNames(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestFactorCorrectsLowBitWeights(t *testing.T) {
	dir, out := tinyModel(t), filepath.Join(t.TempDir(), "new", "corrected")
	r := factored(t, dir, out, "--text", randomLetters(t, 1, 2000))
	if r.FitTokens != 10*160 || r.Original.Tokens != 2*159 || r.Trains != 14 || len(r.Ranks) != 5 || r.Alone.Bits != 5 || !r.Written {
		t.Fatalf("the report is %+v", r)
	}
	previous := *r.Alone
	for _, row := range r.Ranks[:4] {
		if !(row.KL < previous.KL) || row.Bytes <= previous.Bytes {
			t.Errorf("rank %d has %+v, after %+v", row.Rank, row, previous)
		}
		previous = row
	}
	// No matrix has a rank above 64, so from there on only the cores' own rounding is left.
	if r.Ranks[3].KL > r.Alone.KL/1000 || r.Ranks[4].KL > r.Alone.KL/1000 {
		t.Errorf("full ranks leave %+v", r.Ranks[3:])
	}
	if got, want := fileNames(t, out), fileNames(t, dir); !slices.Equal(got, want) {
		t.Errorf("the folder has %v, want %v", got, want)
	}
	if got, want := results(t, out, "hello", "--max-tokens=8")[0], results(t, dir, "hello", "--max-tokens=8")[0]; !slices.Equal(got.Tokens, want.Tokens) {
		t.Errorf("it answers %v, and the original %v", got.Tokens, want.Tokens)
	}
	report := jsonLines[engine.Report](t, kerf(t, "", "inspect", out, "--json"))[0]
	if report.Weights != "int4" || report.WeightBytes != r.Ranks[4].Bytes || report.Trains.Correcting != 14 {
		t.Errorf("inspect gives %+v", report)
	}
	for _, other := range []string{"bf16", "int8"} {
		expectFailure(t, kerf(t, "", runArgs(out, "hi", "--weights", other)...), "stores its weights as int4 codes")
	}
	expectFailure(t, kerf(t, "", "factor", out, "-o", t.TempDir()), "factored already")
}

func TestFactorWithoutTextIsSeeded(t *testing.T) {
	dir := tinyModel(t)
	must(t, os.Remove(filepath.Join(dir, "tokenizer.json")))
	weights := func(seed string) []byte {
		out := t.TempDir()
		r := factored(t, dir, out, "--seed", seed, "--context=32", "--ranks=16,4", "--weights=int8", "--layers=1", "--modules=down_proj,v_proj")
		if r.Trains != 2 || r.FitTokens != 16*32 || r.Ranks[0].Rank != 4 {
			t.Errorf("the report is %+v", r)
		}
		data, err := os.ReadFile(filepath.Join(out, safetensors.SingleFile))
		must(t, err)
		return data
	}
	if first := weights("1"); !bytes.Equal(first, weights("1")) || bytes.Equal(first, weights("2")) {
		t.Error("the checkpoint is not a function of the seed")
	}
}

func TestFactorWritesNoRuinedModelUnlessForced(t *testing.T) {
	dir, parent := tinyModel(t), t.TempDir()
	out := filepath.Join(parent, "replaced")
	flags := []string{"--mode=replace", "--ranks=1,2", "--text", randomLetters(t, 1, 200)}
	o := kerf(t, "", append([]string{"factor", dir, "-o", out}, flags...)...)
	if o.status != exitFailure || strings.Count(o.out, "ruined") != 2 || !strings.Contains(o.log, "--force") || fileNames(t, parent) != nil {
		t.Fatalf("got %+v and the files %v", o, fileNames(t, parent))
	}
	if r := factored(t, dir, out, append(flags, "--force")...); !r.Written || r.Alone != nil || r.Ranks[1].Bits > 1 {
		t.Errorf("the report is %+v", r)
	}
	if got := results(t, out, "hello", "--max-tokens=3", "--weights=int8")[0]; len(got.Tokens) != 3 {
		t.Errorf("it answers %+v", got)
	}
}

func TestFactorReplacesExactlyAtFullRank(t *testing.T) {
	r := factored(t, tinyModel(t), t.TempDir(), "--mode=replace", "--ranks=16", "--layers=0-0", "--modules=k_proj",
		"--text", randomLetters(t, 1, 200), "--eval-text", randomLetters(t, 2, 100))
	if r.Trains != 1 || r.Original.Tokens != 99 || r.Ranks[0].KL > 1e-4 {
		t.Errorf("the report is %+v", r)
	}
}

func TestFactorRefusals(t *testing.T) {
	dir, parent, text := tinyModel(t), t.TempDir(), randomLetters(t, 1, 30)
	for want, args := range map[string][]string{
		"a correction is for int4 or int8": {"--weights=bf16"},
		"it must be bf16, int8 or int4":    {"--weights=vq4", "--mode=replace"},
		"--cores is 5":                     {"--cores=5"},
		"3 cores takes 1 to 64":            {"--cores=3", "--ranks=128"},
		"at least one rank":                {"--ranks="},
		`--layers has "1-2"`:               {"--layers=1-2"},
		"--layers is empty":                {"--layers="},
		`--modules has "lm_head"`:          {"--modules=lm_head"},
		"context is 160 tokens":            {"--context=161"},
		"each must be from 1 to 128":       {"--windows=129"},
		"too short to hold a part out":     {"--text", text},
		"the same file as --text":          {"--text", text, "--eval-text", text},
		"missing.txt":                      {"--text", "missing.txt"},
	} {
		expectFailure(t, kerf(t, "", append([]string{"factor", dir, "-o", filepath.Join(parent, "out")}, args...)...), want)
	}
	for _, taken := range []string{dir, text} {
		expectFailure(t, kerf(t, "", "factor", dir, "-o", taken), "is not an empty folder")
	}
	var config map[string]any
	must(t, json.Unmarshal([]byte(tinyConfig), &config))
	config["intermediate_size"], config["hidden_size"] = 1<<19, 1<<17
	huge, err := json.Marshal(config)
	must(t, err)
	writeFile(t, dir, "config.json", string(huge))
	expectFailure(t, kerf(t, "", "factor", dir, "-o", parent), "TiB of memory")
	if names := fileNames(t, parent); names != nil {
		t.Errorf("refusals left %v", names)
	}
}

// cancelAt cancels when it is written a phrase.
type cancelAt struct {
	phrase string
	cancel func()
}

func (c cancelAt) Write(text []byte) (int, error) {
	if bytes.Contains(text, []byte(c.phrase)) {
		c.cancel()
	}
	return len(text), nil
}

func TestInterruptedFactorLeavesNothing(t *testing.T) {
	dir, parent := tinyModel(t), t.TempDir()
	for _, stage := range []string{"Generating", "Fitting", "Judging"} {
		ctx, cancel := context.WithCancel(t.Context())
		args := []string{"factor", dir, "-o", parent, "--mode=replace", "--cores=2", "--ranks=1", "--context=8"}
		if status := execute(ctx, args, &console{log: cancelAt{stage, cancel}}); status != exitInterrupted || fileNames(t, parent) != nil {
			t.Errorf("%s: status %d, and the files %v", stage, status, fileNames(t, parent))
		}
	}
}
