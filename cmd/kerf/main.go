// Command kerf runs language models on generated kernels.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"github.com/kerf/kerf/internal/cmdline"
	"github.com/kerf/kerf/internal/runtime/engine"
)

type cli struct {
	Version kong.VersionFlag `help:"Print the version."`

	Run       runCommand       `cmd:"" help:"Generate text."`
	Serve     serveCommand     `cmd:"" help:"Serve a model over OpenAI's HTTP API."`
	Inspect   inspectCommand   `cmd:"" help:"Show a model's shapes and memory, from its config alone."`
	Eval      evalCommand      `cmd:"" help:"Measure a cache against the exact one, on a text."`
	Calibrate calibrateCommand `cmd:"" help:"Fit a plan to a budget of bits, or of tokens to keep."`
	Factor    factorCommand    `cmd:"" help:"Write a checkpoint with tensor trains, which correct low-bit weights or replace layers."`
	Token     tokenCommand     `cmd:"" help:"Mint a tenant's token, with the key in KERF_TENANT_KEY."`
	Bench     benchCommand     `cmd:"" help:"Time kernels or whole steps, or size the cache."`
	Doctor    doctorCommand    `cmd:"" help:"Check the driver, GPUs, CPU, kernels and cache folders."`

	Completion cmdline.Completion `cmd:"" help:"Print a shell's script for completion."`
}

// console is a command's streams: results go to out, and progress to log.
type console struct {
	in       io.Reader
	out, log io.Writer
}

// say writes a line of progress. A log that cannot be written stops nothing.
func (c *console) say(format string, args ...any) {
	_, _ = fmt.Fprintf(c.log, format+"\n", args...)
}

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

func main() {
	// A closed pipe then shows as an error, and the device is released.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second Ctrl-C does not wait for the step to end.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], &console{in: os.Stdin, out: os.Stdout, log: os.Stderr}))
}

// execute runs a command line and returns the exit status.
func execute(ctx context.Context, args []string, c *console) int {
	// The parser would replace such bytes, and so run another prompt.
	if i := slices.IndexFunc(args, func(arg string) bool { return !utf8.ValidString(arg) }); i >= 0 {
		c.say("kerf: argument %d is not valid UTF-8", i+1)
		return exitUsage
	}
	if len(args) == 0 {
		args = []string{"--help"}
	}
	helped := false
	parser := newParser(ctx, c, func(int) { helped = true })
	if args[0] == cmdline.PredictArgument {
		return exitStatus(ctx, c, predictors.Predict(parser))
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		c.say("kerf: %v; %s", err, usageRemedy(args, err))
		return exitUsage
	}
	return exitStatus(ctx, c, command.Run())
}

func newParser(ctx context.Context, c *console, exit func(int)) *kong.Kong {
	return kong.Must(&cli{},
		kong.Name("kerf"),
		kong.Description("Run language models with a compressed KV cache."),
		kong.Writers(c.out, c.log),
		kong.Exit(exit),
		kong.KindMapper(reflect.Int, decimal),
		kong.KindMapper(reflect.Uint64, decimal),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(c),
		kong.NamedMapper("filename", fileName),
		kong.Vars{"version": "kerf " + cmdline.Version()},
		kong.ConfigureHelp(kong.HelpOptions{NoExpandSubcommands: true}),
		examples.Help(),
	)
}

// exitStatus also reports the error.
func exitStatus(ctx context.Context, c *console, err error) int {
	switch {
	case err == nil, errors.Is(err, errOutputClosed):
		return 0
	case ctx.Err() != nil && !errors.Is(err, engine.ErrFailed):
		c.say("kerf: interrupted")
		return exitInterrupted
	default:
		c.say("kerf: %v", err)
		return exitFailure
	}
}

func usageRemedy(args []string, err error) string {
	sentence := func(arg string) bool { return strings.HasPrefix(arg, "-") && strings.ContainsAny(arg, " \n") }
	if strings.HasPrefix(err.Error(), "unknown flag") && slices.ContainsFunc(args, sentence) {
		return "put -- before a prompt that starts with a hyphen"
	}
	if strings.HasPrefix(err.Error(), "unexpected argument") && slices.Contains(args, "--lora-modules") {
		return "repeat --lora-modules for each adapter"
	}
	return "see kerf --help"
}
