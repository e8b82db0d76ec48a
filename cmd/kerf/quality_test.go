package main

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// gibberish writes a text of so many tokens.
func gibberish(t *testing.T, seed uint64, tokens int) string {
	t.Helper()
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, tokens)
	for i := range text {
		text[i] = letters[random.IntN(len(letters))]
	}
	text[tokens-1] = letters[0] // a last space would be dropped
	return writeFile(t, t.TempDir(), "book.txt", string(text))
}

func evaluate(t *testing.T, dir, text string, caches ...string) []evaluation {
	t.Helper()
	args := []string{"eval", dir, "--device", "cpu", "--text", text, "--json"}
	for _, kv := range caches {
		args = append(args, "--kv", kv)
	}
	return jsonLines[evaluation](t, kerf(t, "", args...))
}

func calibrated(t *testing.T, dir string, args ...string) string {
	t.Helper()
	plan := filepath.Join(t.TempDir(), "plan.yaml")
	if o := kerf(t, "", append([]string{"calibrate", dir, "-o", plan}, args...)...); o.status != 0 {
		t.Fatal(o.log)
	}
	return plan
}

func TestEvalRanksFormats(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 330)
	all := evaluate(t, dir, text, "f16", "int8", "vq4", "vq2")
	exact, vq4 := all[0], all[2]
	if exact.KL != 0 || exact.Top1 != 1 || exact.Perplexity != exact.ExactPerplexity || exact.Bits != 16 || exact.CompressedShare != 0 {
		t.Errorf("the exact cache differs from itself: %+v", exact)
	}
	if !(0 < all[1].KL && all[1].KL < vq4.KL && vq4.KL < all[3].KL) {
		t.Errorf("KL does not rise as bits fall: %+v", all)
	}
	if vq4.Tokens != 2*159 || vq4.SecondHalf.Tokens != 2*79 || vq4.Bits != 4.25 || vq4.ResidentBits <= vq4.Bits {
		t.Errorf("got %+v", vq4)
	}
	compressed := 0
	for position := range 159 {
		compressed += 16 * max(position/16-3, 0)
	}
	if want := float64(compressed) / (159 * 160 / 2); math.Abs(vq4.CompressedShare-want) > 1e-9 {
		t.Errorf("the compressed share is %g, want %g", vq4.CompressedShare, want)
	}
	if alone := evaluate(t, dir, text, "vq4")[0]; alone != vq4 {
		t.Errorf("alone %+v, with others %+v", alone, vq4)
	}
}

func TestEvalSaysWhenNothingIsCompressed(t *testing.T) {
	o := kerf(t, "", "eval", tinyModel(t), "--device", "cpu", "--text", gibberish(t, 1, 65), "--kv", "int4", "--json")
	if got := jsonLines[evaluation](t, o)[0]; got.KL != 0 || got.CompressedShare != 0 || !strings.Contains(o.log, "which takes 66") {
		t.Errorf("got %+v", o)
	}
}

func TestEvalOfManyCachesKeepsTheirOrder(t *testing.T) {
	all := evaluate(t, tinyModel(t), gibberish(t, 1, 70), slices.Repeat([]string{"int4", "f16", "tq2", "int8", "fp8"}, 3)...)
	if len(all) != 15 || !slices.Equal(all[:5], all[10:]) || all[10].KL == all[12].KL {
		t.Errorf("got %+v", all)
	}
}

// What eval predicts for a text is what decoding gave as it wrote that text.
func TestEvalMeasuresDecoding(t *testing.T) {
	dir := tinyModel(t)
	var answer result
	for seed := 0; len(strings.TrimRight(spell(answer.Tokens), " ")) < 90; seed++ {
		answer = results(t, dir, "a", "--raw", "--kv", "vq2", "--max-tokens", "90", "--temperature", "0.3", "--seed", strconv.Itoa(seed))[0]
	}
	surprise := 0.0
	for _, logProb := range answer.LogProbs {
		surprise -= float64(logProb)
	}
	got := evaluate(t, dir, writeFile(t, dir, "answer.txt", "a"+spell(answer.Tokens)), "vq2")[0]
	if want := math.Exp(surprise / 90); math.Abs(got.Perplexity/want-1) > 1e-5 || got.Perplexity == got.ExactPerplexity {
		t.Errorf("got %+v, want perplexity %g", got, want)
	}
}

// biasedModel has the same large number in the slowest channel of every key in layer 0,
// as Qwen2.5 has from its key bias. It comes from a constant channel of the embedding.
func biasedModel(t *testing.T) string {
	t.Helper()
	dir := tinyModel(t)
	config, err := model.ReadConfig(dir)
	must(t, err)
	w := model.Random(config.Shape, 7)
	set := func(m model.Matrix, row, column int, value float32) {
		binary.LittleEndian.PutUint16(m.Data[2*(row*m.Cols+column):], uint16(math.Float32bits(value)>>16))
	}
	for token := range w.Embedding.Rows {
		random := rand.New(rand.NewPCG(uint64(token), 1))
		for channel := range w.Embedding.Cols {
			set(w.Embedding, token, channel, float32(2*random.IntN(2)-1))
		}
		set(w.Embedding, token, 0, 1)
	}
	set(w.Layers[0].Key, 31, 0, 200)
	must(t, safetensors.Write(filepath.Join(dir, safetensors.SingleFile), tensors(w)))
	return dir
}

func TestCalibrationRescuesBiasedKeys(t *testing.T) {
	dir := biasedModel(t)
	plan := calibrated(t, dir, "--text", gibberish(t, 1, 1300), "--bits", "4.25")
	text := gibberish(t, 2, 320)
	all := evaluate(t, dir, text, plan, "int4", "tq4", "vq4")
	lent := jsonLines[evaluation](t, kerf(t, "", "eval", dir, "--device", "cpu", "--text", text, "--json",
		"--calibration", plan, "--kv", plan, "--kv", "int4"))
	if lent[0] != all[0] || lent[1].KL > all[1].KL/20 {
		t.Errorf("with --calibration, got %+v", lent)
	}
	for _, uniform := range all[1:] {
		t.Logf("KL is %.2g with the plan and %.2g with %s", all[0].KL, uniform.KL, uniform.KV)
		if all[0].KL > uniform.KL/20 || all[0].Bits > 4.25 {
			t.Errorf("the plan gives %+v, and %+v", all[0], uniform)
		}
	}
}

func TestCalibrateKeepsToBudgetsAndKernels(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 330)
	low := calibrated(t, dir, "--text", text, "--bits", "3")
	high := calibrated(t, dir, "--reuse", low, "--bits", "5.1")
	free := calibrated(t, dir, "--reuse", high, "--bits", "5.1", "--any-kernels")
	all := evaluate(t, dir, gibberish(t, 2, 160), low, high, free)
	if all[0].Bits > 3 || all[1].Bits > 5.1 || all[2].Bits > 5.1 || max(all[1].KL, all[2].KL) > all[0].KL/2 {
		t.Errorf("got %+v", all)
	}
	for _, plan := range []string{low, high} {
		m, err := engine.Open(t.Context(), engine.Options{Model: dir, KV: plan})
		must(t, err)
		must(t, attend.Missing(m.Library, m.Config.Shape.Attention(), m.Plan))
	}
	direct, err := os.ReadFile(calibrated(t, dir, "--text", text, "--bits", "5.1"))
	must(t, err)
	if reused, _ := os.ReadFile(high); string(reused) != string(direct) {
		t.Errorf("measuring again gives\n%s\nand --reuse\n%s", direct, reused)
	}

	sensitivity := strings.TrimSuffix(low, "yaml") + "sensitivity.json"
	for content, want := range map[string]string{"{": "is damaged", `{"version": 2}`: "has version 2", `{"version": 1}`: "another calibration"} {
		must(t, os.WriteFile(sensitivity, []byte(content), 0o600))
		expectFailure(t, kerf(t, "", "calibrate", dir, "--reuse", low, "--bits", "4", "-o", high), want)
	}
}

func TestEvalAndCalibrateRefuseBadInput(t *testing.T) {
	dir, text, short := tinyModel(t), gibberish(t, 1, 200), gibberish(t, 1, 40)
	plan := filepath.Join(t.TempDir(), "plan.yaml")
	for want, args := range map[string][]string{
		"too few for 2 × 160":         {"eval", "--text", text, "--windows", "2"},
		"context is 160 tokens":       {"eval", "--text", text, "--context", "161"},
		"--context is 0":              {"eval", "--text", text, "--context", "0"},
		"--windows is 0":              {"eval", "--text", text, "--windows", "0"},
		"--kv is empty":               {"eval", "--text", text, "--kv", ""},
		"needs calibration":           {"eval", "--text", text, "--kv", "pca32/f16"},
		"is --bits 2.25,":             {"calibrate", "--text", text, "--bits", "2", "-o", plan},
		"--bits is NaN":               {"calibrate", "--text", text, "--bits", "NaN", "-o", plan},
		"give one of --text":          {"calibrate", "--bits", "4", "-o", plan},
		"give more text":              {"calibrate", "--text", short, "--bits", "4", "-o", plan},
		"would replace the text":      {"calibrate", "--text", text, "--bits", "4", "-o", text},
		"give a file":                 {"calibrate", "--text", text, "--bits", "4", "-o", dir},
		"plan.yaml/x: no such file":   {"calibrate", "--text", text, "--bits", "4", "-o", filepath.Join(plan, "x")},
		"no GPU kernels at hand":      {"calibrate", "--text", text, "--bits", "4", "-o", plan, "--page-tokens", "48"},
		"calibration runs on the CPU": {"calibrate", "--text", text, "--bits", "4", "-o", plan, "--device", "cuda"},
	} {
		expectFailure(t, kerf(t, "", append(args, dir)...), want)
	}
	if left, _ := os.ReadDir(filepath.Dir(plan)); len(left) > 0 {
		t.Errorf("failures left %v", left)
	}
}
