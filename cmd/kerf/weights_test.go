package main

import (
	"slices"
	"strings"
	"testing"
)

func TestEvalRanksWeights(t *testing.T) {
	dir, text := tinyModel(t), gibberish(t, 1, 170)
	with := func(weights string) []evaluation {
		return jsonLines[evaluation](t, kerf(t, "", "eval", dir, "--device", "cpu", "--text", text, "--json", "--weights", weights, "--kv", "f16", "--kv", "vq2"))
	}
	wide, int8s, int4s := with("bf16"), with("int8"), with("int4")
	if !(wide[0].KL == 0 && 0 < int8s[0].KL && int8s[0].KL < int4s[0].KL && int8s[0].KL < int8s[1].KL) {
		t.Errorf("KL does not rise as bits fall: %+v, %+v, %+v", wide, int8s, int4s)
	}
	for _, l := range slices.Concat(wide, int8s, int4s) {
		if l.ExactPerplexity != wide[0].Perplexity || l.WeightBits != map[string]float64{"bf16": 16, "int8": 9, "int4": 5}[l.Weights] {
			t.Errorf("got %+v", l)
		}
	}
}

func TestInspectSizesTheWeights(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", `{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64,
		"intermediate_size": 40, "num_attention_heads": 1, "vocab_size": 10, "max_position_embeddings": 64, "tie_word_embeddings": true}`)
	// Rows of 64 and of 40 both have two groups. The rest is the embedding and five norms.
	const weights, rows, rest = 2 * (4*64*64 + 3*64*40), 2 * (5*64 + 2*40), 2 * (10 + 5) * 64
	for name, layers := range map[string]float64{"bf16": 2 * weights, "int8": weights + 8*rows, "int4": weights/2 + 8*rows} {
		if got := inspect(t, dir, "--weights", name); got["weights"] != name || got["weight_bytes"] != layers+rest || got["weight_bits"] != 8*layers/weights {
			t.Errorf("--weights %s gave %v", name, got)
		}
	}
}

func TestBadWeightsAreRefusedBeforeTheModelIsRead(t *testing.T) {
	for name, want := range map[string]string{"": "is empty", "int5": `no format is named "int5"; give one of bf16, int8, int4`, "fp8": "its code is e4m3"} {
		for _, command := range [][]string{{"run", t.TempDir(), "hi"}, {"inspect", t.TempDir()}, {"bench", "step", t.TempDir()}} {
			if o := kerf(t, "", append(command, "--weights", name)...); o.status == 0 || !strings.Contains(o.log, want) {
				t.Errorf("%s --weights %q said %q", command[0], name, o.log)
			}
		}
	}
}

func TestAnEightBitCheckpointKeepsItsScheme(t *testing.T) {
	const quantised = "../../internal/runtime/parity/testdata/llama-int8-dynamic"
	// Each of two layers has 42,240 weights in 784 rows. The rest is the embedding, the head and five norms.
	if got := inspect(t, quantised); got["weights"] != "w8a8-int8" || got["weight_bytes"] != float64(2*(42240+4*784)+2*(2*64+5)*40) {
		t.Errorf("got %v", got)
	}
	for _, c := range [][3]string{
		{quantised, "bf16", "stores its weights as w8a8-int8"},
		{quantised, "w8a8-fp8", "stores its weights as w8a8-int8"},
		{tinyModel(t), "w8a8-int8", "for a checkpoint that was quantised so"},
	} {
		if o := kerf(t, "", "run", c[0], "hi", "--weights", c[1]); o.status == 0 || !strings.Contains(o.log, c[2]) {
			t.Errorf("--weights %s said %q", c[1], o.log)
		}
	}
}
