package main

import (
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
	JSON        bool     `name:"json" help:"Print a JSON line for each --kv."`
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
	eval.Result
}

func (e *evalCommand) Run(ctx context.Context, c *console) error {
	if err := checkWindowFlags(e.Context, e.Windows); err != nil {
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
	exact, others, err := e.open(ctx, c)
	if err != nil {
		return err
	}
	windows, err := cutText(ctx, exact, text, eval.Cut{
		Context: valueOr(e.Context, 0), DefaultContext: evalContext, Least: valueOr(e.Windows, 1), Most: valueOr(e.Windows, evalWindows),
	})
	if err != nil {
		return err
	}
	for i, other := range others {
		if err := eval.CheckContext(other.Plan.Geometry, len(windows[0])); err != nil {
			c.say("Note: with --kv %s, %v.", e.KV[i], err)
		}
	}
	results, err := eval.Compare(ctx, exact, others, windows, c.stage(fmt.Sprintf("Scoring %d × %d tokens", len(windows), len(windows[0]))))
	if err != nil {
		return err
	}
	lines := make([]evaluation, len(results))
	for i, result := range results {
		lines[i] = evaluation{e.KV[i], others[i].WeightsName(), len(windows[0]), len(windows), result}
	}
	return e.print(c, exact, lines)
}

// open returns the reference, which is the checkpoint as it is stored, at its top rank and with the
// exact cache; and the model with --weights, --rank and each --kv. All have the --adapter.
func (e *evalCommand) open(ctx context.Context, c *console) (exact *engine.Model, others []*engine.Model, err error) {
	options := e.apply(engine.Options{Model: e.Model, Kernels: e.Kernels, Progress: c.log})
	if exact, err = engine.Open(ctx, options); err != nil {
		return nil, nil, err
	}
	options.Config, options.Library, options.PageTokens, options.Weights = exact.Config, exact.Library, e.PageTokens, string(e.Weights)
	options.Ranks = e.settings()
	for _, options.KV = range e.KV {
		file, err := kvplan.Flags{KV: options.KV}.File(exact.Library)
		if err != nil {
			return nil, nil, err
		}
		if options.Calibration = e.Calibration; file.Calibration != "" {
			options.Calibration = ""
		}
		planned, err := engine.Open(ctx, options)
		if err != nil {
			return nil, nil, err
		}
		other := exact.With(planned.Plan).WithWeights(planned.WeightFormat)
		other.Ranks = planned.Ranks
		others = append(others, other)
	}
	return exact, others, nil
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
	table := "cache\tbits\tresident\tcompressed\tKL\ttop-1\tperplexity\texact\trise\n"
	for _, l := range lines {
		table += fmt.Sprintf("%s\t%.2f\t%.2f\t%.1f%%\t%.5f\t%.1f%%\t%.3f\t%.3f\t%+.2f%% ± %.2f\n", l.KV, l.Bits, l.ResidentBits,
			100*l.CompressedShare, l.KL, 100*l.Top1, l.Perplexity, l.ExactPerplexity, 100*l.Rise, 100*l.RiseError)
	}
	var out strings.Builder
	if l := lines[0]; l.Weights != exact.WeightsName() {
		fmt.Fprintf(&out, "%s weights, at %.2f bits in the layers' matrices, against 16-bit weights with the exact cache\n", l.Weights, l.WeightBits)
	}
	if lines[0].RankUse != nil {
		fmt.Fprintf(&out, "Against the same checkpoint at its top rank, %d, with the exact cache\n", exact.Ranks.Rank)
	}
	aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = aligned.Write([]byte(table)) // a builder takes any write
	_ = aligned.Flush()
	for _, l := range lines {
		if l.RankUse != nil {
			fmt.Fprintf(&out, "%s: %s\n", l.KV, describeRanks(l.RankUse))
		}
	}
	return c.print(out.String())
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
