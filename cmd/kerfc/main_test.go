package main

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/runtime/kernel"
)

// TestMain lets the test binary stand in for kerfc.
func TestMain(m *testing.M) {
	if os.Getenv("KERFC_TEST_AS_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

const (
	smallSpec = "version: 1\nattention: [{head_dim: 32, group: 2, keys: f16, values: f16}]\n"

	llamaConfig = `{"architectures": ["LlamaForCausalLM"], "hidden_size": 576, "intermediate_size": 64,
		"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": 256,
		"max_position_embeddings": 128, "rms_norm_eps": 1e-5}`

	// fakeLLC answers as llc does, and "compiles" by copying.
	fakeLLC = "#!/bin/sh\nif [ \"$1\" = --version ]; then echo 'LLVM version 19.1.0 nvptx64'; else cat; fi\n"
)

// enter moves to a new folder that holds the files.
func enter(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o700))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func kerfc(t *testing.T, line string) (stdout, stderr string, status int) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	var out, messages strings.Builder
	cmd := exec.Command(self, strings.Fields(line)...)
	cmd.Env = append(os.Environ(), "KERFC_TEST_AS_MAIN=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE="+t.TempDir(), "CUDA_VISIBLE_DEVICES=-1")
	cmd.Stdout, cmd.Stderr = &out, &messages
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), messages.String(), cmd.ProcessState.ExitCode()
}

func succeed(t *testing.T, line string) string {
	t.Helper()
	stdout, stderr, status := kerfc(t, line)
	if status != 0 {
		t.Fatalf("kerfc %s: status %d\n%s%s", line, status, stdout, stderr)
	}
	return stdout
}

func TestSpecThenBuildServesTheModel(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for llc is a shell script")
	}
	enter(t, map[string]string{"model/config.json": llamaConfig, "llc": fakeLLC})
	t.Setenv("KERF_LLC", "./llc")
	must(t, os.WriteFile("spec.yaml", []byte(succeed(t, "spec model --kv vq4/tq3")), 0o600))
	succeed(t, "build spec.yaml -o out")

	lib, err := kernel.Open(os.DirFS("out"))
	must(t, err)
	if a := lib.Attention[0]; a.HeadDim != 96 || a.Group != 3 || a.Keys != "vq4" || a.Values != "tq3" || len(lib.Decoders) != 1 {
		t.Errorf("the folder serves %s and %d decoders", a.Name, len(lib.Decoders))
	}
	for _, k := range lib.Kernels {
		for _, name := range []string{k.Name + ".cu", k.Name + ".ptx", "kernels.go"} {
			if text, err := os.ReadFile(filepath.Join("out", name)); !strings.Contains(string(text), k.Name) {
				t.Errorf("%s does not hold %s (%v)", name, k.Name, err)
			}
		}
	}
}

func TestExplain(t *testing.T) {
	enter(t, map[string]string{"small.yaml": smallSpec, "more.yaml": `version: 1
attention:
  - {head_dim: 128, group: 4, keys: tq4, values: tq4}
  - {head_dim: 128, group: 4, keys: tq4, values: f16, page: {tokens: 32, align: pow2}}
`})
	var report struct{ Attention []map[string]any }
	must(t, json.Unmarshal([]byte(succeed(t, "explain small.yaml more.yaml --json")), &report))
	for i, want := range []map[string]float64{
		{"page_bytes": 2048, "padding_bytes": 0, "bits_per_value": 16, "key_mse": 4.3e-8},
		{"page_bytes": 2112, "padding_bytes": 0, "bits_per_value": 4.125, "key_mse": .0093, "value_mse": .0092, "key_slope": 1},
		{"page_bytes": 16384, "padding_bytes": 6080, "alignment_bytes": 6080, "bits_per_value": 16, "key_mse": .0093, "value_mse": 4.3e-8},
	} {
		for name, figure := range want {
			tolerance := 0.0
			if strings.HasPrefix(name, "key_") || strings.HasPrefix(name, "value_") {
				tolerance = 0.02 * figure
			}
			if got, ok := report.Attention[i][name].(float64); !ok || math.Abs(got-figure) > tolerance {
				t.Errorf("entry %d: %s is %v, want %g", i, name, report.Attention[i][name], figure)
			}
		}
	}
	if text := succeed(t, "explain small.yaml"); !strings.Contains(text, "16 tokens in 2048 bytes") {
		t.Errorf("the text is\n%s", text)
	}
}

func TestCheck(t *testing.T) {
	enter(t, map[string]string{"small.yaml": smallSpec})
	var results []check.Result
	must(t, json.Unmarshal([]byte(succeed(t, "check small.yaml --json")), &results))
	if len(results) != 17 {
		t.Fatalf("got %+v, want append, encode, restore, decode, two prefills, merge, six for long contexts and four for block tables", results)
	}
	for _, r := range results {
		if !r.OK || r.Kernel == "" || r.Error > 0.01 {
			t.Errorf("got %+v", r)
		}
	}
	text := succeed(t, "check small.yaml --only decode_ --seed 5 --pool 5GiB")
	if fields := strings.Fields(text); len(fields) != 3 || fields[0] != "ok" || !strings.HasPrefix(fields[2], "decode") {
		t.Errorf("the text is\n%s", text)
	}
}

func TestOneFailedKernelFailsTheCheck(t *testing.T) {
	results := []check.Result{{Kernel: "good", OK: true}, {Kernel: "bad", Error: 0.5, Detail: "row 3"}}
	if err := verdict(results); err == nil || err.Error() != "1 of 2 kernels failed, the first being bad" {
		t.Errorf("got %v", err)
	}
	if table := resultTable(results); !strings.Contains(table, "FAIL  5.00e-01  bad: row 3\n") {
		t.Errorf("the table is\n%s", table)
	}
}

func TestFailuresGiveOneLine(t *testing.T) {
	enter(t, map[string]string{
		"small.yaml":        smallSpec,
		"bad.yaml":          strings.Replace(smallSpec, "32", "33", 1),
		"plan.yaml":         "version: 1\nkeys: vq4\noverrides: []\n",
		"bare.yaml":         "version: 1\n",
		"model/config.json": llamaConfig,
		"odd/config.json":   strings.Replace(llamaConfig, "576", "432", 1),
	})
	t.Setenv("KERF_LLC", "./absent")
	for line, want := range map[string]string{
		"compile":                                     "kerfc --help",
		"schema":                                      "see `kerfc schema --help`",
		"check small.yaml --seed 0x10":                "not a whole number",
		"build small.yaml":                            "give -o DIR",
		"build small.yaml -o out":                     "install LLVM",
		"build small.yaml -o bare.yaml":               "not a directory",
		"build bad.yaml -o out":                       "\nbad.yaml:2:24: head_dim cannot be 33; ",
		"build bare.yaml -o out":                      "no kernel is asked for",
		"explain absent.yaml":                         "absent.yaml",
		"explain model":                               "model",
		"check small.yaml --device tpu":               `"sim","cuda"`,
		"check small.yaml --device cuda":              "use --device sim",
		"check small.yaml --from cuda":                "--from needs --device cuda",
		"check small.yaml --kernels model":            "--kernels needs --device cuda",
		"check small.yaml --pool lots":                "such as 5GiB",
		"check small.yaml --pool 1EiB":                "up to 256 GiB",
		"check small.yaml --only conv":                `no kernel has "conv"`,
		"spec model --kv int5":                        "--formats with a spec that defines it",
		"spec model --kv pca32":                       "kerfc: format pca32 has a basis",
		"build plan.yaml -o out":                      "\nplan.yaml:1:1: this is a plan",
		"spec model --kv absent.yaml":                 "no plan file",
		"spec model --page-tokens 24":                 "--page-tokens is 24",
		"spec model --kv page16/f16 --page-tokens 16": "raise --page-tokens",
		"spec odd":                                    "head dim is 72",
		"spec nobody/nothing":                         "HF_HUB_OFFLINE",
	} {
		stdout, stderr, status := kerfc(t, line)
		if status == 0 || stdout != "" || strings.Count(stderr, "\n")-strings.Count(stderr, "\n  ") != 1 || !strings.Contains("\n"+stderr, want) {
			t.Errorf("kerfc %s: status %d, output %q, message %q; want %q", line, status, stdout, stderr, want)
		}
	}
	if _, err := os.Stat("out"); err == nil {
		t.Error("a failed build left a folder")
	}
}

func TestHelpListsTheCommands(t *testing.T) {
	if _, _, status := kerfc(t, "--nothing"); status != exitUsage || !strings.HasPrefix(succeed(t, "--version"), "kerfc ") {
		t.Errorf("an unknown flag gives status %d, or --version no version", status)
	}
	help := succeed(t, "")
	for _, command := range []string{"build", "check", "explain", "spec"} {
		if !strings.Contains(help, "\n  "+command+" ") {
			t.Errorf("no %s in\n%s", command, help)
		}
	}
}
