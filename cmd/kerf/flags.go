package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// cacheFlags choose the cache's formats and where their kernels come from.
type cacheFlags struct {
	KV          string      `name:"kv" default:"f16" placeholder:"KV" help:"Cache format, KEYS/VALUES or a plan file (default: f16, the exact cache)."`
	Calibration string      `type:"filename" placeholder:"FILE" help:"Key statistics from kerf calibrate: its .safetensors file, or the plan that names it."`
	Select      *tokenCount `placeholder:"TOKENS" help:"Have each generated token read only this many tokens' worth of pages, or with 0 all (default: the plan's budget, else all)."`
	Evict       *tokenCount `placeholder:"TOKENS" help:"Have each sequence keep only this many tokens once its prompt is read, or with 0 all (default: the plan's budget, else all)."`
	kernelFlags
}

// kernelFlags say which kernels there are to choose from.
type kernelFlags struct {
	Weights    formatName `placeholder:"FORMAT" help:"Format of the layers' matrices: bf16, int8 or int4 (default: bf16, or what kerf factor stored)."`
	PageTokens int        `placeholder:"N" help:"Tokens in a page (default: the kernels', else 16, or 64 for a page basis)."`
	Kernels    []string   `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
}

// Validate refuses what an unset shell variable gives, which would run the exact cache.
func (f *cacheFlags) Validate() error {
	if f.KV == "" {
		return errors.New("--kv is empty; give a format, KEYS/VALUES or a plan file")
	}
	return nil
}

func (f *cacheFlags) options(model string, progress io.Writer) engine.Options {
	return engine.Options{
		Model: model, KV: f.KV, Calibration: f.Calibration, PageTokens: f.PageTokens, Select: (*int)(f.Select), Evict: (*int)(f.Evict),
		Kernels: f.Kernels, Weights: string(f.Weights), Progress: progress,
	}
}

// modelFlags are shared by the commands that run a model.
type modelFlags struct {
	cacheFlags
	deviceFlags
	rankFlags
}

// deviceFlags say where and within what limits a model runs.
type deviceFlags struct {
	Device              string     `default:"auto" enum:"auto,cpu,cuda" help:"auto, cpu or cuda. auto is the GPU if there is one."`
	Graphs              string     `default:"full" enum:"none,decode,full" help:"Steps that a GPU replays from CUDA graphs: none, decode, or full for prefill too."`
	RandomWeights       bool       `help:"Use seeded weights made from the config alone."`
	Threads             int        `placeholder:"N" help:"CPU threads (default: all cores)."`
	MaxNumSeqs          int        `placeholder:"N" help:"Most sequences that run at once (default: 256)."`
	MaxNumBatchedTokens tokenCount `placeholder:"N" help:"Most tokens in a step (default: 512 on the CPU, 2048 on a GPU)."`
	MaxModelLen         tokenCount `placeholder:"N" help:"Most tokens in a sequence (default: the model's context)."`
	KVMemory            byteSize   `name:"kv-memory" placeholder:"SIZE" help:"Most memory for the cache, such as 512MiB (default: what is free)."`
	Adapter             string     `type:"filename" placeholder:"DIR" help:"A PEFT LoRA folder to add to the model."`
}

func (f *modelFlags) options(model string, progress io.Writer) engine.Options {
	options := f.apply(f.cacheFlags.options(model, progress))
	options.Ranks = f.settings()
	return options
}

func (f *deviceFlags) apply(options engine.Options) engine.Options {
	options.Device, options.RandomWeights, options.Threads, options.KVMemory = f.Device, f.RandomWeights, f.Threads, int64(f.KVMemory)
	options.Graphs, options.Adapter = backend.Graphs(f.Graphs), f.Adapter
	options.Limits = batch.Limits{Rows: int(f.MaxNumBatchedTokens), Sequences: f.MaxNumSeqs, Context: int(f.MaxModelLen)}
	return options
}

// decimal reads whole numbers in base 10, where kong would take 010 for 8.
var decimal kong.MapperFunc = func(ctx *kong.DecodeContext, target reflect.Value) error {
	token := ctx.Scan.Pop()
	if token.IsEOL() {
		return errors.New("a whole number must follow")
	}
	text := token.String()
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && target.CanInt() {
		target.SetInt(n)
		return nil
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil && target.CanUint() {
		target.SetUint(n)
		return nil
	}
	return fmt.Errorf("%q is not a whole number in range", text)
}

// fileName refuses an empty name, which would pass for a flag that was not given.
var fileName kong.MapperFunc = func(ctx *kong.DecodeContext, target reflect.Value) error {
	var name string
	if err := ctx.Scan.PopValueInto("file", &name); err != nil {
		return err
	}
	if name == "" {
		return errors.New("the file name is empty")
	}
	target.SetString(name)
	return nil
}

// formatName refuses what an unset shell variable gives, which would pass for the default.
type formatName string

func (n *formatName) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return errors.New("the format's name is empty")
	}
	*n = formatName(text)
	return nil
}

// byteSize is a positive size with an optional unit.
type byteSize int64

func (s *byteSize) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a positive size, such as 512MiB or 2GB", text)
	}
	*s = byteSize(bytes)
	return nil
}

// tokenCount is a whole number. As in vLLM, a k after it means 1,000 and a K 1,024.
type tokenCount int

func (c *tokenCount) UnmarshalText(text []byte) error {
	digits, unit := string(text), int64(1)
	if rest, found := strings.CutSuffix(digits, "k"); found {
		digits, unit = rest, 1000
	} else if rest, found := strings.CutSuffix(digits, "K"); found {
		digits, unit = rest, 1024
	}
	count, err := strconv.ParseInt(digits, 10, 48)
	if err != nil {
		return fmt.Errorf("%q is not a number of tokens, such as 8192 or 8K", text)
	}
	*c = tokenCount(count * unit)
	return nil
}
