// Kerfc compiles specs into kernels.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/spec"
)

type commands struct {
	Build   buildCommand   `cmd:"" help:"Write CUDA C++, PTX, a manifest and Go bindings."`
	Check   checkCommand   `cmd:"" help:"Run each kernel against its reference."`
	Explain explainCommand `cmd:"" help:"Show page layouts, distortion and launch shapes."`
	Spec    specCommand    `cmd:"" help:"Print the spec that a model needs."`
}

func main() {
	err := run(os.Args[1:])
	if err == nil {
		return
	}
	// Editors jump to lines that start with FILE:LINE:COL.
	if _, positioned := errors.AsType[*spec.Error](err); !positioned {
		fmt.Fprint(os.Stderr, "kerfc: ")
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func run(args []string) error {
	parser, err := kong.New(&commands{}, kong.Name("kerfc"), kong.Description("Kerfc compiles specs into kernels."))
	if err != nil {
		return err
	}
	command, err := parser.Parse(args)
	if err != nil {
		return fmt.Errorf("%w; see `kerfc --help`", err)
	}
	return command.Run()
}

// specFiles is the argument of the commands that compile.
type specFiles struct {
	Specs []string `arg:"" name:"spec" help:"YAML spec files, which are merged."`
}

func (f specFiles) compile() (*build.Unit, error) {
	s, err := spec.Load(f.Specs...)
	if err != nil {
		return nil, err
	}
	if len(s.Attention) == 0 && len(s.Decoders) == 0 {
		return nil, fmt.Errorf("%s: no kernel is asked for; add an entry under `attention` or `decoder`", strings.Join(f.Specs, ", "))
	}
	return build.Compile(s)
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
