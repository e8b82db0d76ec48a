package main

import (
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/cmdline/cmdlinetest"
)

func TestExamples(t *testing.T) {
	cmdlinetest.Examples(t, examples, newParser)
	if help := succeed(t, "tune --help"); !strings.Contains(help, "\nExamples:\n  kerfc tune ") {
		t.Errorf("the help is %s", help)
	}
}

func TestCompletion(t *testing.T) {
	enter(t, map[string]string{"out/a": "", "other": ""})
	for line, want := range map[string]string{
		"kerfc spec m --kv vq4/tq4": "vq4/tq4\n", "kerfc check s --device s": "sim\n", "kerfc build s -o o": "out/\n",
	} {
		t.Setenv("COMP_LINE", line)
		if got := succeed(t, cmdline.PredictArgument); got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}
