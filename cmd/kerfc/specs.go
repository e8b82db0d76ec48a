package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/spec"
)

// specFiles is the argument of the commands that compile.
type specFiles struct {
	Specs []string `arg:"" name:"spec" help:"YAML spec files, which are merged."`
}

// tunedSpecs is all that decides which kernels are built.
type tunedSpecs struct {
	specFiles
	Tuning *string `placeholder:"FILE" help:"A file from kerfc tune, whose choices come before the built-in ones."`
}

func (f tunedSpecs) compile() (*build.Unit, error) {
	s, err := build.LoadSpecs(f.Specs...)
	if err != nil {
		return nil, err
	}
	if f.Tuning == nil {
		return build.Compile(s)
	}
	if *f.Tuning == "" {
		return nil, errors.New("--tuning is empty; name a file from `kerfc tune`")
	}
	choices, err := tuning.Load(*f.Tuning)
	if err != nil {
		return nil, err
	}
	warnUnmatched(choices, s)
	return build.CompileTuned(s, choices)
}

// warnUnmatched does not fail, since one tuning file may serve several specs.
func warnUnmatched(choices *tuning.File, s *spec.Spec) {
	if unmatched := choices.Unmatched(s); unmatched != nil {
		fmt.Fprintln(os.Stderr, unmatched)
	}
}
