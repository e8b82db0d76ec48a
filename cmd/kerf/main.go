// Command kerf runs language models on generated kernels.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"
)

type cli struct {
	Run       runCommand       `cmd:"" help:"Generate text."`
	Inspect   inspectCommand   `cmd:"" help:"Show a model's shapes and memory, from its config alone."`
	Eval      evalCommand      `cmd:"" help:"Measure a cache against the exact one, on a text."`
	Calibrate calibrateCommand `cmd:"" help:"Fit a plan to a budget of bits."`
	Bench     benchCommand     `cmd:"" help:"Time attention kernels or whole steps."`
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
	helped := false
	parser := kong.Must(&cli{},
		kong.Name("kerf"),
		kong.Description("Run language models with a compressed KV cache."),
		kong.Writers(c.out, c.log),
		kong.Exit(func(int) { helped = true }),
		kong.WithHyphenPrefixedParameters(true),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(c),
	)
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		c.say("kerf: %v; see kerf --help", err)
		return exitUsage
	}
	switch err := command.Run(); {
	case err == nil, errors.Is(err, errOutputClosed):
		return 0
	case ctx.Err() != nil:
		c.say("kerf: interrupted")
		return exitInterrupted
	default:
		c.say("kerf: %v", err)
		return exitFailure
	}
}
