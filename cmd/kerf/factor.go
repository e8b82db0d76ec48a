package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/kerf/kerf/internal/runtime/factor"
)

type factorCommand struct {
	Model  string `arg:"" help:"A folder, or a Hugging Face name."`
	Output string `short:"o" required:"" placeholder:"DIR" help:"The folder to write. It must be new or empty."`

	Mode    string     `default:"correct" enum:"correct,replace" help:"correct keeps low-bit weights and adds trains for their error; replace puts trains in their place."`
	Weights formatName `placeholder:"FORMAT" help:"Format of the matrices that are kept: int4, int8 or, to replace, bf16 (default: int4 to correct, bf16 to replace)."`
	Cores   int        `placeholder:"N" help:"Cores in a train, 2 to 4; two are a plain low-rank product (default: 2 to correct, 3 to replace)."`
	Ranks   []int      `placeholder:"R" help:"Ranks to fit and judge (default: 8,16,32,64,128 for two cores, else 1,2,4,8,16)."`
	Layers  []string   `placeholder:"LAYER" help:"Layers that get trains, such as 0,4-7 (default: all)."`
	Modules []string   `placeholder:"NAME" help:"Projections that get trains, such as q_proj,k_proj (default: all seven)."`

	Text        string `type:"filename" placeholder:"FILE" help:"The text whose activations weight the error (default: text that the model generates)."`
	EvalText    string `type:"filename" placeholder:"FILE" help:"The text to judge on (default: a part that is held out of the fit)."`
	Context     int    `placeholder:"N" help:"Tokens in a window (default: 512)."`
	Windows     int    `placeholder:"N" help:"Most windows to fit to (default: 16)."`
	EvalWindows int    `placeholder:"N" help:"Most windows to judge on (default: 4)."`
	Seed        uint64 `placeholder:"N" help:"Seed of the generated text."`

	Force bool `help:"Write the model even if it is ruined: at some rank, KL above 0.5 nats or perplexity up by more than half."`
	JSON  bool `name:"json" help:"Print a JSON object."`
}

func (f *factorCommand) Run(ctx context.Context, c *console) error {
	report, err := factor.Run(ctx, factor.Options{
		Model: f.Model, Output: f.Output, Mode: f.Mode, Weights: string(f.Weights), Cores: f.Cores,
		Ranks: f.Ranks, Layers: f.Layers, Modules: f.Modules,
		Text: f.Text, EvalText: f.EvalText, Seed: f.Seed, Context: f.Context, Windows: f.Windows, EvalWindows: f.EvalWindows,
		Force: f.Force, Downloads: c.log, Stage: c.stage,
	})
	// A ruined model has both a report and an error.
	switch {
	case report == nil:
		return err
	case f.JSON:
		return cmp.Or(err, c.printJSON(report))
	}
	return cmp.Or(err, c.print(f.table(report)))
}

func (f *factorCommand) table(r *factor.Report) string {
	var out strings.Builder
	aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(aligned, "model\tMiB\tbits\tKL\ttop-1\tperplexity\trise") // a builder takes any write
	add := func(name string, row factor.Row) {
		verdict := ""
		if row.Ruined {
			verdict = "  ruined"
		}
		_, _ = fmt.Fprintf(aligned, "%s\t%.1f\t%.2f\t%.5f\t%.1f%%\t%.3f\t%+.2f%%%s\n",
			name, float64(row.Bytes)/(1<<20), row.Bits, row.KL, 100*row.Top1, row.Perplexity, 100*row.Rise, verdict)
	}
	add("original", r.Original)
	if r.Alone != nil {
		add(r.Weights+" alone", *r.Alone)
	}
	for _, row := range r.Ranks {
		add(fmt.Sprintf("rank %d", row.Rank), row)
	}
	_ = aligned.Flush()
	if r.Written {
		fmt.Fprintf(&out, "Wrote %s, with trains for %d of its matrices.\n", f.Output, r.Trains)
	}
	return out.String()
}
