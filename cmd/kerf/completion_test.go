package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/cmdline/cmdlinetest"
)

func TestExamples(t *testing.T) {
	cmdlinetest.Examples(t, examples, func() *kong.Kong { return newParser(t.Context(), &console{}, os.Exit) })
	if o := kerf(t, "", "bench", "train", "--help"); !strings.HasSuffix(o.out, "\nExamples:\n  "+examples["kerf bench train"][0]+"\n") {
		t.Errorf("got %+v", o)
	}
}

func TestCompletion(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	t.Setenv("COMP_POINT", "")
	t.Chdir(t.TempDir())
	must(t, os.Mkdir(filepath.Join(cache, "models--org--small"), 0o700))
	must(t, os.Mkdir("kernels", 0o700))
	writeFile(t, "kernels", "manifest.json", `{"version": 1, "formats": [{"name": "mine", "code": "f16", "bits": 16, "dims": 1, "scale": "none"}]}`)
	writeFile(t, ".", "key-plan.yaml", "")
	fromHome, err := filepath.Rel(kong.ExpandPath("~/"), kong.ExpandPath("kernels"))
	must(t, err)
	for line, want := range map[string]string{
		"kerf run m --kernels ~/" + fromHome + " --kv mi": "mine",

		"kerf doc":                             "doctor",
		"kerf bench pre":                       "prefill",
		"kerf completion ":                     "bash fish zsh",
		"kerf run or":                          "org/small",
		"kerf run org/small or":                "",
		"kerf run m --dev":                     "--device --devices",
		"kerf run m --device ":                 "auto cpu cuda",
		"kerf run m --kv vq2":                  "vq2 vq2.5",
		"kerf run m --kv=vq4/vq2":              "vq4/vq2 vq4/vq2.5",
		"kerf run m --kv vq4/split":            "",
		"kerf run m --kv key":                  "key-plan.yaml",
		"kerf run m --kv mi":                   "",
		"kerf run m --kernels kernels --kv mi": "mine",
		"kerf run m --weights int":             "int4 int8",
		"kerf run m --kernels k":               "kernels/",
		"kerf factor m -o k":                   "kernels/",
		"kerf serve --no-enable-pre":           "--no-enable-prefix-caching",
		"kerf bench step --shape ll":           "llama-3.1-8b",
	} {
		t.Setenv("COMP_LINE", line)
		o := kerf(t, "", cmdline.PredictArgument)
		if got := strings.Join(slices.Sorted(strings.FieldsSeq(o.out)), " "); got != want || o.log != "" {
			t.Errorf("%q gives %q and %q, want %q", line, got, o.log, want)
		}
	}
}

func TestShellsTakeTheirScripts(t *testing.T) {
	for shell, list := range map[string]string{"bash": "complete -p kerf", "zsh": "echo $_comps[kerf]", "fish": "complete -c kerf"} {
		t.Run(shell, func(t *testing.T) {
			if _, err := exec.LookPath(shell); err != nil {
				t.Skip(err)
			}
			cmd := exec.CommandContext(t.Context(), shell, "-c", kerf(t, "", "completion", shell).out+list)
			cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH")}
			if out, err := cmd.Output(); err != nil || !strings.Contains(string(out), "kerf") {
				t.Errorf("got %q and %v", out, err)
			}
		})
	}
}
