package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

type runCommand struct {
	Model  string  `arg:"" help:"A folder, or a Hugging Face name."`
	Prompt *string `arg:"" optional:"" help:"The prompt (default: standard input)."`

	Raw       bool    `help:"Continue the prompt as it is, with no chat template."`
	System    string  `placeholder:"TEXT" help:"The chat's system message."`
	Batch     *string `placeholder:"FILE" help:"Run a file of lines {\"prompt\": text or token ids}, taken raw. A line may name its own \"adapter\" folder."`
	MaxTokens int     `default:"512" placeholder:"N" help:"Most tokens to generate for a prompt (default: 512)."`
	Seed      *uint64 `placeholder:"N" help:"Seed for sampling; a batch's later prompts take N+1, N+2, ... (default: random)."`
	IgnoreEOS bool    `name:"ignore-eos" help:"Go on past stop tokens."`
	JSON      bool    `name:"json" help:"Print a JSON line for each prompt."`
	Trace     string  `type:"filename" placeholder:"FILE" help:"Write a JSON line for each step, with the pages and bytes read and held in each format."`
	samplingFlags
	modelFlags
	parallelFlags
}

func (r *runCommand) check() error {
	switch {
	case r.Batch != nil && r.Prompt != nil:
		return errors.New("give a PROMPT or --batch, not both")
	case r.System != "" && !r.chats():
		return errors.New("--system needs the chat template, which --raw and --batch do not use")
	case r.MaxTokens < 1:
		return fmt.Errorf("--max-tokens is %d; it must be at least 1", r.MaxTokens)
	case r.Trace != "" && r.DataParallelSize > 1:
		return errors.New("--trace follows one batch, and --data-parallel-size makes several")
	case r.TopLogprobs > 0 && !r.JSON:
		return errors.New("--top-logprobs needs --json")
	}
	return r.checkSampling()
}

func (r *runCommand) chats() bool { return !r.Raw && r.Batch == nil }

func (r *runCommand) Run(ctx context.Context, c *console) error {
	if err := cmp.Or(r.check(), r.checkTrace()); err != nil {
		return err
	}
	prompts, err := r.prompts(ctx, c)
	if err != nil {
		return err
	}
	err = traced(r.Trace, func(record func(engine.StepTrace) error) error { return r.generate(ctx, c, prompts, record) })
	if request, ok := errors.AsType[*engine.RequestError](err); ok && r.Batch != nil {
		return fmt.Errorf("%s:%d: %w", *r.Batch, prompts[request.Index].Line, err)
	}
	return err
}

func (r *runCommand) generate(ctx context.Context, c *console, prompts []engine.Prompt, record func(engine.StepTrace) error) (err error) {
	model, err := openForPrompts(ctx, r.spread(r.options(r.Model, c.log)), prompts)
	if err != nil {
		return err
	}
	defer model.WakeGPU()()
	text, err := loadText(ctx, c, model, prompts)
	if err != nil {
		return err
	}
	requests, err := r.requests(ctx, model, text, prompts)
	if err != nil {
		return err
	}
	if r.asksForFilter() && r.Temperature == nil && model.Config.Sampling.Temperature == 0 {
		c.say("This model decodes greedily, which no filter changes; give --temperature to sample.")
	}
	running, err := model.Start(ctx, requests)
	if err != nil {
		return err
	}
	defer func() {
		if closing := running.Close(); err == nil {
			err = closing
		}
	}()
	if err := leaseAdapters(ctx, running, prompts, requests); err != nil {
		return err
	}
	if record != nil {
		running.Trace(record)
	}

	answers := &printer{console: c, json: r.JSON, continues: !r.chats(), text: text, requests: requests}
	stats, err := running.Generate(ctx, requests, answers.add)
	if err != nil {
		answers.endLine()
		return err
	}
	c.say("%s", summary(stats, running.Device, requests[0], answers.cut))
	return nil
}

func (r *runCommand) requests(ctx context.Context, model *engine.Model, text *engine.Text, prompts []engine.Prompt) ([]batch.Request, error) {
	first := batch.Request{
		MaxTokens: r.MaxTokens,
		Sampling:  r.sampling(model.Config.Sampling),
		Seed:      valueOr(r.Seed, uint64(rand.Uint32())),
	}
	if !r.IgnoreEOS {
		first.Stop = model.Config.Stop
	}
	requests := make([]batch.Request, len(prompts))
	for i, prompt := range prompts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		tokens, err := r.encode(text, prompt)
		if err != nil {
			return nil, &engine.RequestError{Index: i, Err: err}
		}
		requests[i] = first
		requests[i].Prompt, requests[i].Seed = tokens, first.Seed+uint64(i)
	}
	return requests, nil
}

func valueOr[T any](flag *T, fallback T) T {
	if flag != nil {
		return *flag
	}
	return fallback
}
