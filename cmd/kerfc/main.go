// Kerfc compiles specs into kernels.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/yamlfile"
)

type commands struct {
	Build   buildCommand   `cmd:"" help:"Write CUDA C++, PTX, a manifest and Go bindings."`
	Check   checkCommand   `cmd:"" help:"Run each kernel against its reference."`
	Explain explainCommand `cmd:"" help:"Show page layouts, distortion and launch shapes."`
	Tune    tuneCommand    `cmd:"" help:"Search tile shapes and warps on this GPU, and write the choices to a file."`
	Spec    specCommand    `cmd:"" help:"Print the spec that a model needs."`
	Schema  schemaCommand  `cmd:"" help:"Print the JSON Schema of specs or plans, for an editor."`

	Completion cmdline.Completion `cmd:"" help:"Print a shell's script for completion."`

	Version kong.VersionFlag `help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a bad command line.
type usageError struct{ error }

// Error points to the help of the command, if the line got as far as one.
func (e usageError) Error() string {
	command := "kerfc"
	if parse, ok := errors.AsType[*kong.ParseError](e.error); ok && parse.Context != nil && parse.Context.Selected() != nil {
		command += " " + parse.Context.Selected().Name
	}
	return fmt.Sprintf("%v; see `%s --help`", e.error, command)
}

func main() {
	err := run(os.Args[1:])
	if err == nil {
		return
	}
	// Editors jump to lines that start with FILE:LINE:COL.
	if e, ok := errors.AsType[*yamlfile.Error](err); !ok || !e.Positioned {
		fmt.Fprint(os.Stderr, "kerfc: ")
	}
	fmt.Fprintln(os.Stderr, err)
	if _, ok := errors.AsType[usageError](err); ok {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func run(args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parser := newParser()
	if args[0] == cmdline.PredictArgument {
		return predictors.Predict(parser)
	}
	command, err := parser.Parse(args)
	if err != nil {
		return usageError{err}
	}
	return command.Run()
}

func newParser() *kong.Kong {
	return kong.Must(&commands{}, kong.Name("kerfc"), kong.Description("Kerfc compiles specs into kernels."),
		kong.Vars{"version": "kerfc " + cmdline.Version()}, examples.Help())
}

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
