package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/kvplan"
)

const (
	// evalDecode is four of eviction's usual rounds.
	evalDecode = 512
	// maxBudgets keeps a method's budgets, their baselines and the reference within one batch.
	maxBudgets = 16
)

// decodeFlags have kerf eval read a prompt, and measure the decode steps after it.
type decodeFlags struct {
	Select    []tokenCount `placeholder:"TOKENS" help:"Budgets for page selection, in place of the plan's. 0 reads all."`
	Evict     []tokenCount `placeholder:"TOKENS" help:"Budgets for token eviction, likewise."`
	Baselines bool         `help:"Add a recent window and a random choice at each budget."`
	Decode    *int         `placeholder:"N" help:"Measure the last N predictions of a window, decoded after the rest as a prompt (default: with a budget or needles, 512, and at most a quarter of the window)."`
	Needles   int          `placeholder:"N" help:"Plant N facts in each prompt, and ask for them at the end of the window."`
}

func (f *decodeFlags) check() error {
	for _, flag := range []struct {
		name    string
		budgets []tokenCount
	}{{"--select", f.Select}, {"--evict", f.Evict}} {
		if len(flag.budgets) > maxBudgets {
			return fmt.Errorf("%s has %d budgets; give at most %d", flag.name, len(flag.budgets), maxBudgets)
		}
		for _, tokens := range flag.budgets {
			if err := kvplan.CheckBudget(flag.name, int(tokens)); err != nil {
				return err
			}
		}
	}
	if n := valueOr(f.Decode, 1); n < 1 {
		return fmt.Errorf("--decode is %d; it must be at least 1", n)
	}
	if f.Needles < 0 || f.Needles > eval.MaxNeedles {
		return fmt.Errorf("--needles is %d; it must be from 0 to %d, and more --windows give more", f.Needles, eval.MaxNeedles)
	}
	return nil
}

func (f *decodeFlags) budgets() eval.Budgets {
	plain := func(counts []tokenCount) (tokens []int) {
		for _, count := range counts {
			tokens = append(tokens, int(count))
		}
		return tokens
	}
	return eval.Budgets{Select: plain(f.Select), Evict: plain(f.Evict), Baselines: f.Baselines}
}

func anySparse(sweeps []eval.Sweep) bool {
	return slices.ContainsFunc(sweeps, func(s eval.Sweep) bool { return s.Model.Plan.Sparsity.On() })
}

func (f *decodeFlags) decodes(sweeps []eval.Sweep) bool {
	return f.Decode != nil || f.Needles > 0 || f.Baselines || len(f.Select)+len(f.Evict) > 0 || anySparse(sweeps)
}

func (f *decodeFlags) decode(ctx context.Context, c *console, exact *engine.Model, sweeps []eval.Sweep, windows [][]int32) ([]eval.Result, error) {
	if f.Baselines && !anySparse(sweeps) {
		return nil, errors.New("--baselines needs a budget; give --select, --evict or a plan with one")
	}
	tokenizer, err := exact.Text(ctx)
	if err != nil {
		return nil, err
	}
	context := len(windows[0])
	decode := valueOr(f.Decode, min(evalDecode, max(1, context/4)))
	trials, err := eval.Trials(tokenizer, windows, decode, f.Needles)
	if err != nil {
		return nil, err
	}
	return eval.Decode(ctx, exact, sweeps, trials, c.stage(fmt.Sprintf("Decoding %d tokens after each of %d prompts of %d", decode, len(trials), trials[0].Prompt)))
}
