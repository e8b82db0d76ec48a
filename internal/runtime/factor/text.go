package factor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
)

const (
	minContext = 8
	// span is how many times as much of a text is read as is used, for the windows to be spread over.
	span = 16
	// heldOutShare is the most of a short text that is kept from the fit: one part in so many.
	heldOutShare = 5
)

// sample is windows of tokens to fit to, and others to judge on. Those of a set have one length.
type sample struct{ fit, judge [][]int32 }

// readSample cuts the texts that were given into windows.
func readSample(ctx context.Context, m *engine.Model, o *Options) (s sample, err error) {
	if o.Context > m.Context() {
		return s, fmt.Errorf("--context is %d, and the model's context is %d tokens", o.Context, m.Context())
	}
	if o.EvalText != "" {
		if sameFile(o.Text, o.EvalText) {
			return s, errors.New("--eval-text is the same file as --text; leave it out, and a part is held out of the fit")
		}
		if s.judge, err = cutFile(ctx, m, o, o.EvalText, 1, o.EvalWindows); err != nil {
			return s, err
		}
	}
	if o.Text == "" {
		return s, nil
	}
	if s.judge != nil {
		all, err := cutFile(ctx, m, o, o.Text, 1, span*o.Windows)
		return sample{spread(all, o.Windows), s.judge}, err
	}
	all, err := cutFile(ctx, m, o, o.Text, 2, span*(o.Windows+o.EvalWindows))
	if err != nil {
		return s, err
	}
	kept := len(all) - max(len(all)/heldOutShare, min(o.EvalWindows, len(all)-o.Windows), 1)
	return sample{spread(all[:kept], o.Windows), spread(all[kept:], o.EvalWindows)}, nil
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// cutFile shortens the windows, unless --context is given, if the text is too short for the least number of them.
func cutFile(ctx context.Context, m *engine.Model, o *Options, path string, least, most int) ([][]int32, error) {
	text, err := eval.ReadText(path)
	if err != nil {
		return nil, err
	}
	tokenizer, err := m.Text(ctx)
	if err != nil {
		return nil, err
	}
	windows, err := text.Windows(tokenizer, eval.Cut{Context: o.Context, DefaultContext: windowTokens(m, o), Most: most})
	if err != nil || len(windows) >= least {
		return windows, err
	}
	if shorter := len(windows[0]) / heldOutShare; o.Context == 0 && shorter >= minContext {
		return text.Windows(tokenizer, eval.Cut{Context: shorter, Least: least, Most: most})
	}
	return nil, fmt.Errorf("%s is too short to hold a part out of the fit; give more text, a lower --context or --eval-text", path)
}

func windowTokens(m *engine.Model, o *Options) int {
	return cmp.Or(o.Context, min(defaultContext, m.Context()))
}

// spread picks up to count windows, evenly.
func spread(windows [][]int32, count int) [][]int32 {
	picked := make([][]int32, min(count, len(windows)))
	for i := range picked {
		picked[i] = windows[i*len(windows)/len(picked)]
	}
	return picked
}

// complete has the model write the windows that no text gave.
func (s *sample) complete(ctx context.Context, m *engine.Model, o *Options) error {
	if s.fit != nil {
		return nil
	}
	count := o.Windows
	if s.judge == nil {
		count += o.EvalWindows
	}
	windows, err := generate(ctx, m, o, count)
	if err != nil {
		return err
	}
	s.fit, s.judge = windows[:o.Windows], append(s.judge, windows[o.Windows:]...)
	return nil
}

// generate draws windows from the model's own distribution. Each starts at a random token, so that they differ in kind.
func generate(ctx context.Context, m *engine.Model, o *Options, count int) (windows [][]int32, err error) {
	lead, err := leadTokens(ctx, m)
	if err != nil {
		return nil, err
	}
	random, tokens := rand.New(rand.NewPCG(o.Seed, 0)), windowTokens(m, o)
	requests := make([]batch.Request, count)
	for i := range requests {
		prompt := append(slices.Clone(lead), random.Int32N(int32(m.Config.Shape.Vocab)))
		requests[i] = batch.Request{Prompt: prompt, MaxTokens: tokens - len(prompt), Sampling: batch.Sampling{Temperature: 1}, Seed: random.Uint64()}
		windows = append(windows, slices.Clone(prompt))
	}
	started, err := m.Start(ctx, requests)
	if err != nil {
		return nil, err
	}
	progress, done := o.Stage(fmt.Sprintf("Generating %d × %d tokens, as there is no --text", count, tokens)), 0
	_, err = started.Generate(ctx, requests, func(event batch.Event) error {
		windows[event.ID] = append(windows[event.ID], event.Token)
		done++
		progress(done, count*requests[0].MaxTokens)
		return nil
	})
	if err == nil && done < count*requests[0].MaxTokens {
		err = errors.New("there is too little memory to generate the windows; lower --context")
	}
	return windows, errors.Join(err, started.Close())
}

// leadTokens returns the token that the tokenizer, if there is one, puts before a text.
func leadTokens(ctx context.Context, m *engine.Model) ([]int32, error) {
	tokenizer, err := m.Text(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	frame, err := tokenizer.Encode("", true)
	return frame[:min(len(frame), 1)], err
}
