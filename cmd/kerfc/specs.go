package main

import (
	"errors"
	"os"

	"github.com/kerf/kerf/internal/gen/build"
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
	if f.Tuning == nil {
		return build.CompileFiles(f.Specs, "", os.Stderr)
	}
	if *f.Tuning == "" {
		return nil, errors.New("--tuning is empty; name a file from `kerfc tune`")
	}
	return build.CompileFiles(f.Specs, *f.Tuning, os.Stderr)
}
