package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/kerf/kerf/internal/gen/build"
)

type buildCommand struct {
	tunedSpecs
	Output string `short:"o" required:"" placeholder:"DIR" help:"The kernel folder to write."`
}

func (c *buildCommand) Run() error {
	if c.Output == "" {
		return errors.New("-o is empty; name a folder")
	}
	unit, err := c.compile()
	if err != nil {
		return err
	}
	if err := build.Write(unit, c.Output, build.Options{}); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "%s holds %d kernels\n", c.Output, len(unit.Kernels))
	return nil
}
