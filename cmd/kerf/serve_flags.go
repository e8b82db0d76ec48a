package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/server"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

type serveCommand struct {
	Model string `arg:"" optional:"" help:"A folder, or a Hugging Face name."`
	Shape string `placeholder:"NAME" help:"In place of MODEL, dimensions with seeded weights and no tokenizer: llama-3.1-8b, qwen3-0.6b or qwen3-30b-a3b."`

	Host            string   `default:"127.0.0.1" help:"Address to listen on; 0.0.0.0 is every one."`
	Port            int      `default:"8000" help:"Port to listen on; 0 picks a free one, which the log gives."`
	ServedModelName []string `sep:"none" placeholder:"NAME" help:"The model's name in the API (default: MODEL). May be repeated."`

	GPUMemoryUtilization *float64 `name:"gpu-memory-utilization" placeholder:"X" help:"Share of a GPU's memory for the weights, buffers and cache (default: what is free)."`
	EnablePrefixCaching  bool     `default:"true" negatable:"" help:"Share the pages of prompts that start alike (default: on)."`
	HostCache            byteSize `placeholder:"SIZE" help:"Host memory for pages that leave the prefix cache, such as 16GiB (default: none)."`
	PinSystemPrompt      []string `sep:"none" placeholder:"FILE" help:"A system prompt whose pages stay cached once it is used. May be repeated."`
	TenantQuota          int      `placeholder:"PAGES" help:"Most pages for one tenant (default: no limit)."`

	EnableAutoToolChoice bool   `help:"Changes nothing: tool calls are parsed whenever a request has tools."`
	ToolCallParser       string `default:"auto" enum:"auto,hermes,llama3_json,qwen3_xml,qwen3_coder,glm45,glm47,minimax_m2,gemma4" help:"How the model writes calls: ${enum}. auto tells it from the chat template."`

	serveLimits
	serveAdapters
	modelFlags
	parallelFlags
}

type serveLimits struct {
	MaxBodySize  byteSize      `default:"8MiB" placeholder:"SIZE" help:"Largest request body (default: 8MiB)."`
	MaxN         int           `name:"max-n" default:"128" help:"Largest n."`
	MaxPrompts   int           `default:"512" help:"Most prompts in a request, each counted n times."`
	MaxQueued    int           `default:"4096" help:"Most sequences that wait to start; more get 429."`
	ReadTimeout  time.Duration `default:"30s" help:"Time for a request to arrive."`
	WriteTimeout time.Duration `default:"30s" help:"Time that a write waits for a client that is not reading."`
	DrainTimeout time.Duration `default:"25s" help:"Time for requests to end after SIGTERM."`
}

func (s *serveCommand) check() error {
	switch {
	case s.Model == "" && s.Shape == "":
		return errors.New("give a MODEL to serve")
	case s.Host == "":
		return errors.New("--host is empty; give 127.0.0.1 for this machine alone, or 0.0.0.0 for every address")
	case s.Port < 0 || s.Port > math.MaxUint16:
		return fmt.Errorf("--port is %d; it must be from 0 to %d", s.Port, math.MaxUint16)
	case slices.Contains(s.ServedModelName, ""):
		return errors.New("--served-model-name is empty")
	case s.GPUMemoryUtilization != nil && *s.GPUMemoryUtilization == 0:
		return errors.New("--gpu-memory-utilization is 0; it must be above 0 and at most 1")
	case !s.EnablePrefixCaching && len(s.PinSystemPrompt) > 0:
		return errors.New("--pin-system-prompt needs the prefix cache, which is turned off")
	case s.Shape != "" && len(s.PinSystemPrompt) > 0:
		return errors.New("--pin-system-prompt needs a tokenizer, which --shape lacks")
	case s.DrainTimeout < 0:
		return fmt.Errorf("--drain-timeout is %v; it must not be negative", s.DrainTimeout)
	}
	return cmp.Or(
		checkLimit("--max-n", s.MaxN), checkLimit("--max-prompts", s.MaxPrompts), checkLimit("--max-queued", s.MaxQueued),
		checkTimeout("--read-timeout", s.ReadTimeout), checkTimeout("--write-timeout", s.WriteTimeout),
	)
}

func checkLimit(flag string, limit int) error {
	const most = 1 << 20
	if limit < 1 || limit > most {
		return fmt.Errorf("%s is %d; it must be from 1 to %d", flag, limit, most)
	}
	return nil
}

func checkTimeout(flag string, timeout time.Duration) error {
	if timeout <= 0 {
		return fmt.Errorf("%s is %v; it must be above 0", flag, timeout)
	}
	return nil
}

func (s *serveCommand) names() []string {
	if len(s.ServedModelName) > 0 {
		return s.ServedModelName
	}
	return []string{cmp.Or(s.Model, s.Shape)}
}

func (l *serveLimits) limits() server.Limits {
	return server.Limits{
		BodyBytes: int64(l.MaxBodySize), Choices: min(l.MaxN, l.MaxPrompts), Sequences: l.MaxPrompts,
		ReadTimeout: l.ReadTimeout, WriteTimeout: l.WriteTimeout, DrainTimeout: l.DrainTimeout,
	}
}

func (s *serveCommand) engineOptions(progress io.Writer) engine.Options {
	options := s.spread(s.options(s.Model, progress))
	options.PrefixCache, options.HostCache, options.TenantQuota = s.EnablePrefixCaching, int64(s.HostCache), s.TenantQuota
	options.MemoryShare = valueOr(s.GPUMemoryUtilization, 0)
	return options
}

func (s *serveCommand) toolStyle(template *chat.Template) toolcall.Style {
	switch s.ToolCallParser {
	case "auto":
		return toolcall.Detect(template.Source())
	case "qwen3_coder":
		return toolcall.QwenXML
	case "glm47":
		return toolcall.GLM
	}
	return toolcall.Style(s.ToolCallParser)
}
