package main

import "testing"

func TestBenchAttentionRefusesBeforeItNeedsAGPU(t *testing.T) {
	plan := writeFile(t, t.TempDir(), "plan.yaml", "version: 1\nkeys: vq4\nvalues: vq4\n")
	for want, args := range map[string][]string{
		"--head-dim is 100":     {"--head-dim", "100"},
		"--page-tokens is 20":   {"--page-tokens", "20"},
		"no format is named":    {"--kv", "vq5"},
		"--kv is a plan":        {"--kv", plan},
		"which only keys can":   {"--kv", "pca32"},
		"{head_dim: 48, group:": {"--kv", "pca32/vq4", "--head-dim", "48"},
	} {
		expectFailure(t, kerf(t, "", append([]string{"bench", "attention"}, args...)...), want)
	}
}

func TestBenchStepRefusesAnUnclearShape(t *testing.T) {
	expectFailure(t, kerf(t, "", "bench", "step", "--shape", "qwen"), "it must be llama-3.1-8b or qwen3-0.6b")
	expectFailure(t, kerf(t, "", "bench", "step", t.TempDir(), "--shape", "qwen3-0.6b"), "a MODEL or --shape, not both")
	expectFailure(t, kerf(t, "", "bench", "step", "--shape", "Qwen3-0.6B", "--cases", "1x64k"), "a context of 40960")
}
