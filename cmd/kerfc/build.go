package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
)

type buildCommand struct {
	tunedSpecs
	Output *string      `short:"o" placeholder:"DIR" help:"The kernel folder to write."`
	Dump   *build.Stage `placeholder:"STAGE" enum:"plan,ir,cuda,llvm,ptx,go,header,manifest" help:"Print a stage: ${enum}."`
	Only   string       `placeholder:"TEXT" help:"With --dump, print only the kernel of this name, or those whose names contain it."`
}

// Validate is called by the parser.
func (c *buildCommand) Validate() error {
	switch {
	case c.Output == nil && c.Dump == nil:
		return errors.New("give -o DIR, --dump STAGE or both")
	case c.Only != "" && (c.Dump == nil || !slices.Contains(build.KernelStages, *c.Dump)):
		return errors.New("--only goes with --dump ir, cuda, llvm or ptx")
	}
	return nil
}

func (c *buildCommand) Run() error {
	if c.Output != nil && *c.Output == "" {
		return errors.New("-o is empty; name a folder")
	}
	unit, err := c.compile()
	if err != nil {
		return err
	}
	shown := *unit
	if shown.Kernels, err = unit.Only(c.Only); err != nil {
		return err
	}
	compile := build.PTXCompiler(generated.Files)
	if c.Output != nil {
		if err := build.Write(unit, *c.Output, build.Options{}); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "%s holds %d kernels\n", *c.Output, len(unit.Kernels))
		compile = build.PTXCompiler(os.DirFS(*c.Output))
	}
	if c.Dump == nil {
		return nil
	}
	text, err := shown.Dump(*c.Dump, compile)
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}
