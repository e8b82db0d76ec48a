// Kerfc compiles specs into kernels.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/internal/yamlfile"
)

type commands struct {
	Build   buildCommand   `cmd:"" help:"Write CUDA C++, PTX, a manifest and Go bindings."`
	Check   checkCommand   `cmd:"" help:"Run each kernel against its reference."`
	Explain explainCommand `cmd:"" help:"Show page layouts, distortion and launch shapes."`
	Tune    tuneCommand    `cmd:"" help:"Search tile shapes and warps on this GPU, and write the choices to a file."`
	Spec    specCommand    `cmd:"" help:"Print the spec that a model needs."`

	Version kong.VersionFlag `help:"Print the version."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

var errUsage = errors.New("see `kerfc --help`")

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
	if errors.Is(err, errUsage) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}

func run(args []string) error {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parser, err := kong.New(&commands{}, kong.Name("kerfc"), kong.Description("Kerfc compiles specs into kernels."),
		kong.Vars{"version": version()})
	if err != nil {
		return err
	}
	command, err := parser.Parse(args)
	if err != nil {
		return fmt.Errorf("%w; %w", err, errUsage)
	}
	return command.Run()
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return "kerfc " + info.Main.Version
	}
	return "kerfc"
}

// decimal is a whole number in a flag. The parser's own would read 010 as eight.
type decimal uint32

func (d *decimal) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 31)
	if err != nil {
		return fmt.Errorf("%q is not a whole number from 0 to %d", text, math.MaxInt32)
	}
	*d = decimal(n)
	return nil
}

// specFiles is the argument of the commands that compile.
type specFiles struct {
	Specs []string `arg:"" name:"spec" help:"YAML spec files, which are merged."`
}

func (f specFiles) load() (*spec.Spec, error) {
	s, err := spec.Load(f.Specs...)
	if err != nil {
		return nil, err
	}
	if len(s.Attention)+len(s.Decoders)+len(s.Schemes)+len(s.Trains) == 0 {
		return nil, fmt.Errorf("%s: no kernel is asked for; add an entry under `attention`, `decoder` or `tensor_train`", strings.Join(f.Specs, ", "))
	}
	return s, nil
}

// tunedSpecs is all that decides which kernels are built.
type tunedSpecs struct {
	specFiles
	Tuning *string `placeholder:"FILE" help:"A file from kerfc tune, whose choices come before the built-in ones."`
}

func (f tunedSpecs) compile() (*build.Unit, error) {
	s, err := f.load()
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

func printJSON(value any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
