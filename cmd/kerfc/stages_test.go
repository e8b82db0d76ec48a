package main

import (
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestDumpPrintsWhatABuildWrites(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for llc is a shell script")
	}
	enter(t, map[string]string{"s.yaml": smallSpec, "llc": fakeLLC})
	t.Setenv("KERF_LLC", "./llc")
	code := succeed(t, "build s.yaml -o kernels --dump ir")
	if !strings.HasPrefix(code, "kernel append_") || !strings.Contains(code, "\nkernel merge_d32(") {
		t.Errorf("the IR is not that of every kernel:\n%.200s", code)
	}
	for flags, file := range map[string]string{
		"manifest": "manifest.json", "go": "kernels.go", "header": "kernels.h",
		"cuda --only merge": "merge_d32.cu", "ptx --only prefill_d32_f16_f16_p16": "prefill_d32_f16_f16_p16.ptx",
	} {
		want, err := os.ReadFile("kernels/" + file)
		must(t, err)
		if succeed(t, "build s.yaml --dump "+flags) != string(want) {
			t.Errorf("--dump %s differs from %s", flags, file)
		}
	}
	if module := succeed(t, "build s.yaml --dump llvm --only merge"); !strings.Contains(module, "void @merge_d32(") {
		t.Errorf("the LLVM IR is %.200s", module)
	}
	var plan struct {
		Attention []struct{ Launch struct{ HeadSets int } }
	}
	must(t, json.Unmarshal([]byte(succeed(t, "build s.yaml --dump plan")), &plan))
	if len(plan.Attention) != 1 || plan.Attention[0].Launch.HeadSets != 1 {
		t.Errorf("the plan is %+v", plan)
	}
}

func TestDumpRefusals(t *testing.T) {
	enter(t, map[string]string{"s.yaml": smallSpec})
	t.Setenv("KERF_LLC", "absent")
	for flags, want := range map[string]string{
		"--dump sass":                     `"plan","ir"`,
		"--dump plan --only merge":        "--only goes with",
		"--dump ir --only decdoe -o made": `did you mean "decode"?`,
		"--dump ptx":                      "install LLVM",
	} {
		if stdout, stderr, status := kerfc(t, "build s.yaml "+flags); status == 0 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, %q", flags, status, stderr)
		}
	}
	if _, err := os.Stat("made"); err == nil {
		t.Error("a refused command wrote a folder")
	}
}

func TestSchemaPrintsBothKinds(t *testing.T) {
	for _, kind := range []string{"spec", "plan"} {
		var schema struct{ Title string }
		if must(t, json.Unmarshal([]byte(succeed(t, "schema "+kind)), &schema)); schema.Title != "Kerf "+kind {
			t.Errorf("the title is %q", schema.Title)
		}
	}
}

func TestExplainWritesAPageWithoutLLC(t *testing.T) {
	enter(t, map[string]string{"s.yaml": smallSpec, "page.html": "old"})
	t.Setenv("KERF_LLC", "absent")
	for flags, want := range map[string]string{
		"--html .":                        "not a plain file",
		"--html page.html --only nothing": "no kernel's name contains",
		"--html s.yaml":                   "would write over s.yaml",
		"--html page.html --json":         "can't be used together",
		"--only merge":                    "--only goes with --html",
	} {
		if _, stderr, status := kerfc(t, "explain s.yaml "+flags); status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, %q", flags, status, stderr)
		}
	}
	if page, _ := os.ReadFile("page.html"); string(page) != "old" {
		t.Error("a failure changed the page")
	}
	succeed(t, "explain s.yaml --html page.html --only merge")
	if page, _ := os.ReadFile("page.html"); !strings.Contains(string(page), "kernel merge_d32(") || !strings.Contains(string(page), "There is no PTX here: KERF_LLC") {
		t.Errorf("the page is %.200s", page)
	}
	if page, _ := os.ReadFile("page.html"); succeed(t, "explain s.yaml --html - --only merge") != string(page) {
		t.Error("stdout has another page")
	}
}
