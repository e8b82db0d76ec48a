package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/kvplan"
)

const (
	evalContext = 2048
	evalWindows = 8
	// progressEvery is the time between lines of progress.
	progressEvery = 10 * time.Second
)

type evalCommand struct {
	Model string `arg:"" help:"A folder, or a Hugging Face name."`

	Text        string   `required:"" type:"filename" placeholder:"FILE" help:"The text to predict."`
	KV          []string `name:"kv" default:"f16" sep:"none" placeholder:"KV" help:"Cache format, KEYS/VALUES or a plan file. May be repeated."`
	Calibration string   `type:"filename" placeholder:"FILE" help:"Key statistics for each --kv that has none: a plan from kerf calibrate, or its .safetensors file."`
	Context     *int     `placeholder:"N" help:"Tokens in a window (default: 2048, or all that the model or the text has)."`
	Windows     *int     `placeholder:"N" help:"Windows, from the start of the text (default: up to 8)."`
	JSON        bool     `name:"json" help:"Print a JSON line for each --kv, budget and rule."`
	decodeFlags
	kernelFlags
	deviceFlags
	rankFlags
}

// evaluation is the line that --json prints.
type evaluation struct {
	KV      string `json:"kv"`
	Weights string `json:"weights"`
	Context int    `json:"context"`
	Windows int    `json:"windows"`
	eval.Method
	eval.Result
}

func (e *evalCommand) Run(ctx context.Context, c *console) error {
	if err := cmp.Or(checkWindowFlags(e.Context, e.Windows), e.check()); err != nil {
		return err
	}
	if slices.Contains(e.KV, "") {
		return errors.New("--kv is empty; give a format, KEYS/VALUES or a plan file")
	}
	if e.HotRank != 0 || e.LatencyBudget != 0 {
		return errors.New("--hot-rank and --latency-budget have no effect on kerf eval, whose ranks follow the entropy alone")
	}
	if settings := e.settings(); settings.Rank != batch.AutoRank && settings.FirstAutoFlag() != "" {
		return fmt.Errorf("%s is only for auto ranks; add --rank auto", settings.FirstAutoFlag())
	}
	text, err := eval.ReadText(e.Text)
	if err != nil {
		return err
	}
	exact, sweeps, lines, err := e.open(ctx, c)
	if err != nil {
		return err
	}
	windows, err := cutText(ctx, exact, text, eval.Cut{
		Context: valueOr(e.Context, 0), DefaultContext: evalContext, Least: valueOr(e.Windows, 1), Most: valueOr(e.Windows, evalWindows),
	})
	if err != nil {
		return err
	}
	e.note(c, sweeps, lines, len(windows[0]))
	results, err := e.measure(ctx, c, exact, sweeps, windows)
	if err != nil {
		return err
	}
	for i, result := range results {
		lines[i].Context, lines[i].Windows, lines[i].Result = len(windows[0]), len(windows), result
	}
	return e.print(c, exact, lines)
}

// note says which caches a window is too short to try.
func (e *evalCommand) note(c *console, sweeps []eval.Sweep, lines []evaluation, context int) {
	for _, sweep := range sweeps {
		kv := lines[0].KV
		if err := eval.CheckContext(sweep.Model.Plan.Geometry, context); err != nil {
			c.say("Note: with --kv %s, %v.", kv, err)
		}
		if i := slices.IndexFunc(lines[:len(sweep.Plans)], func(l evaluation) bool { return l.Budget >= context }); i >= 0 {
			c.say("Note: with --kv %s, a budget of %d tokens covers a whole window; give a larger --context.", kv, lines[i].Budget)
		}
		lines = lines[len(sweep.Plans):]
	}
}

func (e *evalCommand) measure(ctx context.Context, c *console, exact *engine.Model, sweeps []eval.Sweep, windows [][]int32) ([]eval.Result, error) {
	if e.decodes(sweeps) {
		return e.decode(ctx, c, exact, sweeps, windows)
	}
	var others []*engine.Model
	for _, sweep := range sweeps {
		others = append(others, sweep.Model)
	}
	return eval.Compare(ctx, exact, others, windows, c.stage(fmt.Sprintf("Scoring %d × %d tokens", len(windows), len(windows[0]))))
}

// open returns the reference, which is the checkpoint as it is stored, at its top rank and with the exact cache;
// the model with --weights, --rank and each --kv; and a line for each of their plans. All have the --adapter.
func (e *evalCommand) open(ctx context.Context, c *console) (exact *engine.Model, sweeps []eval.Sweep, lines []evaluation, err error) {
	options := e.apply(engine.Options{Model: e.Model, Kernels: e.Kernels, Progress: c.log})
	if exact, err = engine.Open(ctx, options); err != nil {
		return nil, nil, nil, err
	}
	options.Config, options.Library, options.PageTokens, options.Weights = exact.Config, exact.Library, e.PageTokens, string(e.Weights)
	options.Ranks = e.settings()
	for _, options.KV = range e.KV {
		some, err := e.sweeps(ctx, exact, options)
		if err != nil {
			return nil, nil, nil, err
		}
		for _, sweep := range some {
			for _, plan := range sweep.Plans {
				lines = append(lines, evaluation{KV: options.KV, Weights: sweep.Model.WeightsName(), Method: eval.MethodOf(plan)})
			}
		}
		sweeps = append(sweeps, some...)
	}
	return exact, sweeps, lines, nil
}

// sweeps returns those of one --kv.
func (e *evalCommand) sweeps(ctx context.Context, exact *engine.Model, options engine.Options) ([]eval.Sweep, error) {
	file, err := kvplan.Flags{KV: options.KV}.File(exact.Library)
	if err != nil {
		return nil, err
	}
	if file.Calibration == "" {
		options.Calibration = e.Calibration
	}
	file, err = kvplan.Flags{KV: options.KV, Calibration: options.Calibration, PageTokens: options.PageTokens}.File(exact.Library)
	if err != nil {
		return nil, err
	}
	file.SeededCentres = options.RandomWeights
	planned, err := engine.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	other := exact.With(planned.Plan).WithWeights(planned.WeightFormat)
	other.Ranks = planned.Ranks
	return e.budgets().Sweeps(other, file)
}

func (e *evalCommand) print(c *console, exact *engine.Model, lines []evaluation) error {
	if e.JSON {
		for _, line := range lines {
			if err := c.printJSON(line); err != nil {
				return err
			}
		}
		return nil
	}
	var out strings.Builder
	if l := lines[0]; l.Weights != exact.WeightsName() {
		fmt.Fprintf(&out, "%s weights, at %.2f bits in the layers' matrices, against 16-bit weights with the exact cache\n", l.Weights, l.WeightBits)
	}
	if lines[0].RankUse != nil {
		fmt.Fprintf(&out, "Against the same checkpoint at its top rank, %d, with the exact cache\n", exact.Ranks.Rank)
	}
	aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = aligned.Write([]byte(evalTable(lines))) // a builder takes any write
	_ = aligned.Flush()
	for _, l := range lines {
		if l.RankUse != nil {
			fmt.Fprintf(&out, "%s: %s\n", l.KV, describeRanks(l.RankUse))
		}
	}
	return c.print(out.String())
}

func evalTable(lines []evaluation) string {
	sparse, needles := slices.ContainsFunc(lines, func(l evaluation) bool { return l.Name != "" }), lines[0].Retrieval != nil
	var table strings.Builder
	cells := func(shown bool, format string, values ...any) {
		if shown {
			fmt.Fprintf(&table, format, values...)
		}
	}
	cells(true, "cache")
	cells(sparse, "\tbudget\tread\tkept")
	cells(true, "\tbits\tresident\tcompressed\tKL\ttop-1\tperplexity\texact\trise")
	cells(needles, "\tneedles\texact")
	for _, l := range lines {
		cells(true, "\n%s", l.KV)
		cells(sparse, "\t%s\t%.1f%%\t%.1f%%", l.Describe(), 100*l.ReadShare, 100*l.KeptShare)
		cells(true, "\t%.2f\t%.2f\t%.1f%%\t%.5f\t%.1f%%\t%.3f\t%.3f\t%+.2f%% ± %.2f", l.Bits, l.ResidentBits,
			100*l.CompressedShare, l.KL, 100*l.Top1, l.Perplexity, l.ExactPerplexity, 100*l.Rise, 100*l.RiseError)
		if needles {
			cells(true, "\t%d/%d\t%d/%d", l.Found, l.Needles, l.ExactFound, l.Needles)
		}
	}
	return table.String() + "\n"
}

func describeRanks(use *eval.RankUse) string {
	var shares []string
	for _, rank := range slices.Sorted(maps.Keys(use.RankShares)) {
		shares = append(shares, fmt.Sprintf("%.1f%% at %d", 100*use.RankShares[rank], rank))
	}
	return fmt.Sprintf("mean rank %.2f; %s", use.MeanRank, strings.Join(shares, ", "))
}

func checkWindowFlags(context, windows *int) error {
	if n := valueOr(context, 2); n < 2 {
		return fmt.Errorf("--context is %d; it must be at least 2", n)
	}
	if n := valueOr(windows, 1); n < 1 {
		return fmt.Errorf("--windows is %d; it must be at least 1", n)
	}
	return nil
}

// cutText returns windows of the text that fit the model's context.
func cutText(ctx context.Context, model *engine.Model, text *eval.Text, cut eval.Cut) ([][]int32, error) {
	if cut.Context > model.Context() {
		return nil, fmt.Errorf("--context is %d, and the model's context is %d tokens", cut.Context, model.Context())
	}
	cut.DefaultContext = min(cut.DefaultContext, model.Context())
	tokenizer, err := model.Text(ctx)
	if err != nil {
		return nil, err
	}
	return text.Windows(tokenizer, cut)
}

// stage reports a long job as it starts, and then now and again.
func (c *console) stage(name string) eval.Progress {
	var began, said time.Time
	return func(done, total int) {
		switch now := time.Now(); {
		case began.IsZero():
			began, said = now, now
			c.say("%s", name)
		case now.Sub(said) >= progressEvery:
			said = now
			left := time.Duration(float64(now.Sub(began)) * float64(total-done) / float64(done))
			c.say("%s: %d%%, about %s left", name, 100*done/total, left.Round(time.Second))
		}
	}
}
