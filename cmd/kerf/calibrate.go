package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/calibrate"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/kvplan"
)

const (
	calibrateContext = 1024
	// calibrateSpan is how many windows of the text those that are used are picked from.
	calibrateSpan = 64
)

type calibrateCommand struct {
	Model string `arg:"" help:"A folder, or a Hugging Face name."`

	Text       string     `placeholder:"FILE" help:"The text to measure on."`
	Reuse      string     `placeholder:"PLAN" help:"Take the measurements of an earlier plan, in place of --text."`
	Bits       *float64   `placeholder:"B" help:"Most bits per value in compressed pages, scales and padding included."`
	Evict      tokenCount `placeholder:"TOKENS" help:"Have the plan keep this many tokens of a sequence. Without --bits, only the quick statistics are taken."`
	KV         *string    `name:"kv" placeholder:"KV" help:"With --evict, in place of --bits: a cache format, KEYS/VALUES or a plan file (default: f16)."`
	Output     string     `short:"o" required:"" placeholder:"PLAN" help:"The plan to write. Its measurements go beside it."`
	AnyKernels bool       `help:"Also choose pairs of formats whose GPU kernels are not built yet."`
	Context    *int       `placeholder:"N" help:"Tokens in a window (default: 1024, or all that the model or the text has)."`
	Windows    *int       `placeholder:"N" help:"Windows to measure each layer's sensitivity on (default: 1)."`
	kernelFlags
	deviceFlags
}

func (k *calibrateCommand) check() error {
	switch {
	case k.Bits == nil && k.Evict == 0:
		return errors.New("give --bits B, --evict TOKENS or both")
	case k.Bits != nil && k.KV != nil:
		return errors.New("--bits chooses the formats, so it takes no --kv")
	case k.Bits == nil && (k.Windows != nil || k.AnyKernels):
		return errors.New("--windows and --any-kernels serve the choice of formats, so they need --bits")
	case (k.Text == "") == (k.Reuse == ""):
		return errors.New("give one of --text FILE and --reuse PLAN")
	case k.Reuse != "" && (k.Context != nil || k.Windows != nil || k.MaxModelLen != 0):
		return errors.New("--reuse measures nothing, so it takes no --context, --windows or --max-model-len")
	}
	if err := checkWindowFlags(k.Context, k.Windows); err != nil {
		return err
	}
	return k.checkOutput()
}

// checkOutput finds now what would otherwise fail after minutes of measuring.
func (k *calibrateCommand) checkOutput() error {
	info, err := os.Stat(k.Output)
	if k.Output == "" || err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("-o is %q; give a file, such as plan.yaml", k.Output)
	}
	if text, err := os.Stat(k.Text); err == nil && os.SameFile(text, info) {
		return fmt.Errorf("-o would replace the text %s; give another file", k.Text)
	}
	trial, err := os.CreateTemp(filepath.Dir(atomicfile.Target(k.Output)), ".tmp-")
	if err != nil {
		return fmt.Errorf("write %s: %w", k.Output, errors.Unwrap(err))
	}
	return errors.Join(trial.Close(), os.Remove(trial.Name()))
}

func (k *calibrateCommand) Run(ctx context.Context, c *console) error {
	if err := k.check(); err != nil {
		return err
	}
	model, err := calibrate.Open(ctx, k.apply(engine.Options{
		Model: k.Model, Kernels: k.Kernels, PageTokens: k.PageTokens, Weights: string(k.Weights), Progress: c.log,
	}))
	if err != nil {
		return err
	}
	if k.Bits == nil {
		return k.writeEvicting(ctx, c, model)
	}
	return k.writeFitted(ctx, c, model)
}

// evicting returns the plan of --kv and --evict, once it is known to suit the model.
func (k *calibrateCommand) evicting(model *calibrate.Calibrator, pageTokens int) (*kvplan.File, error) {
	kv := engine.DefaultKV
	if k.KV != nil {
		kv = *k.KV
	}
	plan, err := kvplan.Flags{KV: kv, PageTokens: pageTokens, Evict: (*int)(&k.Evict)}.File(model.Library)
	if err == nil {
		_, err = plan.Layout(model.Library, model.Layers)
	}
	return plan, err
}

func (k *calibrateCommand) writeEvicting(ctx context.Context, c *console, model *calibrate.Calibrator) error {
	plan, err := k.evicting(model, k.PageTokens)
	if err != nil {
		return err
	}
	moments, err := k.moments(ctx, c, model)
	if err != nil {
		return err
	}
	if _, err := plan.Resolve(model.Library, model.Layers, moments); err != nil {
		return err
	}
	plan.Comment = "From kerf calibrate."
	if err := plan.Write(k.Output, moments); err != nil {
		return err
	}
	return c.print(fmt.Sprintf("%s: keeps %d tokens of a sequence. Check it on other text with `kerf eval`.\n", k.Output, k.Evict))
}

func (k *calibrateCommand) writeFitted(ctx context.Context, c *console, model *calibrate.Calibrator) error {
	budget, err := model.Budget(*k.Bits, k.AnyKernels, k.Evict != 0)
	if err != nil {
		return err
	}
	exact, err := k.evicting(model, model.Geometry.PageTokens)
	if err != nil {
		return err
	}
	measured, err := k.measure(ctx, c, model)
	if err != nil {
		return err
	}
	choice, err := budget.Choose(measured)
	if err != nil {
		return err
	}
	if choice.Plan.Evict = exact.Evict; exact.Evict != nil {
		if _, err := choice.Plan.Resolve(model.Library, model.Layers, measured.Moments); err != nil {
			return err
		}
	}
	if err := measured.Write(k.Output, choice.Plan); err != nil {
		return err
	}
	return c.print(fmt.Sprintf("%s: %.3f bits per value, predicted KL %.2g. Check it on other text with `kerf eval`.\n", k.Output, choice.Bits, choice.KL))
}

func (k *calibrateCommand) measure(ctx context.Context, c *console, model *calibrate.Calibrator) (*calibrate.Measurement, error) {
	if k.Reuse != "" {
		return calibrate.Read(k.Reuse, model.Layers)
	}
	windows, err := k.windows(ctx, model)
	if err != nil {
		return nil, err
	}
	return model.Measure(ctx, windows, valueOr(k.Windows, 1), c.stage)
}

func (k *calibrateCommand) moments(ctx context.Context, c *console, model *calibrate.Calibrator) (kvplan.Calibration, error) {
	if k.Reuse != "" {
		return calibrate.ReadMoments(k.Reuse, model.Layers)
	}
	windows, err := k.windows(ctx, model)
	if err != nil {
		return nil, err
	}
	return model.Moments(ctx, windows, c.stage)
}

func (k *calibrateCommand) windows(ctx context.Context, model *calibrate.Calibrator) ([][]int32, error) {
	text, err := eval.ReadText(k.Text)
	if err != nil {
		return nil, err
	}
	probed := valueOr(k.Windows, 1)
	return cutText(ctx, model.Model, text, eval.Cut{
		Context: valueOr(k.Context, 0), DefaultContext: calibrateContext, Least: probed, Most: max(probed, calibrateSpan),
	})
}
