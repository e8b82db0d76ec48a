// Generate writes the shipped kernels to the current folder. Unlike kerfc it
// does not import that folder, so it runs even when the output is missing or broken.
package main

import (
	"fmt"
	"os"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/spec"
)

func main() {
	if err := generate(); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate() error {
	shipped, err := spec.Shipped()
	if err != nil {
		return err
	}
	unit, err := build.Compile(shipped)
	if err != nil {
		return err
	}
	unit.Compact = true
	return build.Write(unit, ".", build.Options{})
}
