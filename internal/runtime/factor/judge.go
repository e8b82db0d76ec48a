package factor

import (
	"context"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/internal/runtime/ranks"
)

// A model is ruined at a rank where its KL, in nats, or the rise of its perplexity is above these.
const (
	ruinousKL   = 0.5
	ruinousRise = 0.5
)

// Report is what a factored model costs and loses.
type Report struct {
	Mode    string `json:"mode"`
	Weights string `json:"weights"`
	Trains  int    `json:"trains"`
	// FitTokens were fitted to, and others judged on.
	FitTokens int `json:"fit_tokens"`
	// Alone is the original with its weights in the low-bit format, if there is one, and no train.
	Original Row   `json:"original"`
	Alone    *Row  `json:"alone,omitempty"`
	Ranks    []Row `json:"ranks"`
	Written  bool  `json:"written"`
}

// Row is one variant of the model, against the original.
type Row struct {
	Rank int `json:"rank,omitempty"`
	// Bytes is the weights that the variant reads. Bits is as in quant.Size.
	Bytes int64   `json:"bytes"`
	Bits  float64 `json:"bits"`
	eval.Quality
	Ruined bool `json:"ruined"`
}

func newRow(rank int, size quant.Size, q eval.Quality) Row {
	return Row{Rank: rank, Bytes: size.Bytes, Bits: size.Bits, Quality: q, Ruined: q.KL > ruinousKL || q.Rise > ruinousRise}
}

// judge runs the folder as it was written, at each of its ranks.
func (r *Report) judge(ctx context.Context, original *engine.Model, dir string, o *Options, windows [][]int32) error {
	var variants []*engine.Model
	for _, rank := range o.Ranks {
		m, err := engine.Open(ctx, engine.Options{Model: dir, Device: engine.CPU, Library: original.Library, Ranks: ranks.Settings{Rank: rank}})
		if err != nil {
			return err
		}
		variants = append(variants, m)
	}
	shape, format := variants[0].Config.Shape, variants[0].WeightFormat
	if format != nil {
		variants = append(variants, original.WithWeights(format))
	}
	stage := o.Stage(fmt.Sprintf("Judging on %d × %d other tokens", len(windows), len(windows[0])))
	results, err := eval.Compare(ctx, original, variants, windows, stage)
	if err != nil {
		return err
	}
	exact := results[0].ExactPerplexity
	r.Original = newRow(0, original.WeightSize(), eval.Quality{Tokens: results[0].Tokens, Perplexity: exact, ExactPerplexity: exact, Top1: 1})
	for i, rank := range o.Ranks {
		r.Ranks = append(r.Ranks, newRow(rank, quant.SizeAt(shape, format, rank), results[i].Quality))
	}
	if last := len(variants) - 1; format != nil {
		r.Alone = new(newRow(0, variants[last].WeightSize(), results[last].Quality))
	}
	return nil
}

// checkRuin covers every rank, since a request may ask for any.
func (r *Report) checkRuin() error {
	var ruined []int
	for _, row := range r.Ranks {
		if row.Ruined {
			ruined = append(ruined, row.Rank)
		}
	}
	if ruined == nil {
		return nil
	}
	remedy := "take fewer --layers or --modules, or higher --ranks"
	switch {
	case !slices.Contains(ruined, r.Ranks[len(r.Ranks)-1].Rank):
		remedy = "leave those out of --ranks"
	case r.Mode == Correct:
		remedy = "take higher --ranks or --weights int8"
	}
	return fmt.Errorf("nothing was written: the model is ruined at ranks %v, with KL above %g nats or perplexity up by more than %g%%; %s, or pass --force",
		ruined, ruinousKL, 100*ruinousRise, remedy)
}
