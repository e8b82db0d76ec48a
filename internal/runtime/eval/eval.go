// Package eval measures what a compressed or sparse cache, quantised weights and lower ranks do to a model's predictions.
package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// maxShared is the most caches that share one run of the exact cache. Each is an
// engine of its own, and they go through a window row by row, so that no logits are kept.
const maxShared = 12

// maxSharedCopy is the most bytes of quantised weights with which CPU engines still share that run.
const maxSharedCopy = 256 << 20

// Result is the quality and the size of one cache.
type Result struct {
	Quality
	// Bits is per value in compressed pages, and ResidentBits over all the pages held
	// at the end of a window. Both include scales and padding.
	Bits         float64 `json:"bits"`
	ResidentBits float64 `json:"resident_bits"`
	// WeightBits is for each weight of the layers' matrices, with scales and offsets.
	WeightBits float64 `json:"weight_bits"`
	// CompressedShare is the share of attended tokens that were read from compressed pages.
	CompressedShare float64 `json:"compressed_share"`
	// ReadShare is the part of their context that the predictions read, and KeptShare the
	// part of a window that is held at its end. Only selection and eviction lower them.
	ReadShare float64 `json:"read_share"`
	KeptShare float64 `json:"kept_share"`
	// SecondHalf covers the later half of each window's predictions.
	SecondHalf Quality `json:"second_half"`
	// RankUse is nil for a model without trains.
	*RankUse
	// Retrieval is nil without needles.
	*Retrieval
}

// Progress is told how many of all the tokens have been run.
type Progress func(done, total int)

// upTo returns a function that takes each further count of tokens.
func (p Progress) upTo(total int) func(tokens int) {
	done := 0
	return func(tokens int) {
		done += tokens
		p(done, total)
	}
}

// CheckContext reports windows in which no prediction would read the coldest pages.
func CheckContext(g pages.Geometry, context int) error {
	if g.Tiers == 0 {
		return nil
	}
	if least := (g.SinkPages+g.Age(g.Tiers-1))*g.PageTokens + 2; context < least {
		return fmt.Errorf("a window of %d tokens does not reach the oldest compressed pages, which takes %d; give more text or a larger --context",
			context, least)
	}
	return nil
}

// Compare predicts each token of each window from those before it, with the exact
// cache and with each of the others. The windows have one length. If any model's rank is
// auto, all decode the windows in a batch, since a rank then waits for the row before it.
func Compare(ctx context.Context, exact *engine.Model, others []*engine.Model, windows [][]int32, progress Progress) ([]Result, error) {
	if slices.ContainsFunc(others, func(m *engine.Model) bool { return m.Plan.Sparsity.On() }) {
		return nil, errors.New("a plan with `select` or `evict` acts only on generated tokens, and here all would be read as a prompt")
	}
	advance := progress.upTo(len(others) * len(windows) * (len(windows[0]) - 1))
	var results []Result
	for len(results) < len(others) {
		some, err := compareFirst(ctx, exact, others[len(results):], windows, advance)
		if err != nil {
			return nil, err
		}
		results = append(results, some...)
	}
	return results, nil
}

// Requests returns what to start an engine with for it to score the windows.
func Requests(windows [][]int32) []batch.Request {
	return []batch.Request{{Prompt: windows[0], PromptOnly: true}}
}

// runner is an engine part of the way through a window.
type runner struct {
	model   *engine.Model
	engine  *engine.Engine
	decodes bool
	// next moves row on. Once it reports false, err is set.
	next func() ([]float32, bool)
	row  distribution
	err  error

	all, secondHalf tally
	// ranks counts the rows at each.
	ranks map[int]int
}

// compareFirst compares as many of the others as can share one run of the exact cache.
func compareFirst(ctx context.Context, exact *engine.Model, others []*engine.Model, windows [][]int32, advance func(int)) (results []Result, err error) {
	var runners []*runner
	defer func() {
		for _, r := range runners {
			if closing := r.engine.Close(); err == nil {
				err = closing
			}
		}
	}()
	requests, atOnce := Requests(windows), 1
	decodes := slices.ContainsFunc(others, func(m *engine.Model) bool { return m.Ranks.Rank == batch.AutoRank })
	if decodes {
		requests, atOnce = engine.FollowRequests(fromFirstToken(windows)), len(windows)
	}
	for _, m := range slices.Concat([]*engine.Model{exact}, others[:min(len(others), maxShared)]) {
		started, err := m.Start(ctx, requests)
		if err != nil {
			return nil, err
		}
		runners = append(runners, &runner{model: m, engine: started, decodes: decodes, ranks: map[int]int{}})
		atOnce = min(atOnce, started.FollowsAtOnce())
		if len(runners) > 1 && copiesWeights(m, started) {
			break
		}
	}
	for group := range slices.Chunk(windows, atOnce) {
		if err := compareGroup(ctx, runners, group, advance); err != nil {
			return nil, err
		}
	}
	for _, r := range runners[1:] {
		usage := r.model.Usage(len(windows[0]) - 1)
		results = append(results, Result{
			Quality: r.all.quality(), SecondHalf: r.secondHalf.quality(),
			Bits: usage.Bits, ResidentBits: usage.ResidentBits, CompressedShare: usage.Compressed, ReadShare: 1, KeptShare: 1,
			WeightBits: r.model.WeightSize().Bits, RankUse: rankUse(r.ranks),
		})
	}
	return results, nil
}

// copiesWeights reports whether an engine has a large copy of its own: on a GPU, or when it quantises them.
func copiesWeights(m *engine.Model, started *engine.Engine) bool {
	return started.Device != engine.CPUName || m.WeightFormat != nil && m.WeightSize().Bytes > maxSharedCopy
}

func fromFirstToken(windows [][]int32) []engine.Script {
	scripts := make([]engine.Script, len(windows))
	for i, window := range windows {
		scripts[i] = engine.Script{Tokens: window, Prompt: 1}
	}
	return scripts
}

// compareGroup holds every runner to the first. Unless they decode, the group is one window.
func compareGroup(ctx context.Context, runners []*runner, group [][]int32, advance func(int)) error {
	for _, r := range runners {
		stop := r.begin(ctx, group)
		defer stop()
	}
	for position := range len(group[0]) - 1 {
		for _, window := range group {
			if err := compareNext(runners, window[position+1], position >= len(window)/2); err != nil {
				return err
			}
			advance(len(runners) - 1)
		}
	}
	for _, r := range runners {
		if r.next(); r.err != nil {
			return r.err
		}
	}
	return nil
}

func compareNext(runners []*runner, following int32, late bool) error {
	for _, r := range runners {
		if err := r.step(); err != nil {
			return err
		}
	}
	for _, r := range runners[1:] {
		row := compareRow(&runners[0].row, &r.row, following)
		if r.all.add(row); late {
			r.secondHalf.add(row)
		}
	}
	return nil
}

var errStopped = errors.New("scoring stopped before the end of a window")

func (r *runner) begin(ctx context.Context, group [][]int32) (stop func()) {
	r.next, stop = iter.Pull(func(yield func([]float32) bool) {
		emit := func(rank int, logits []float32) error {
			if r.ranks[rank]++; !yield(logits) {
				return errStopped
			}
			return nil
		}
		if r.decodes {
			r.err = r.engine.Follow(ctx, fromFirstToken(group), func(chunk *batch.Chunk, logits []float32) error { return emit(rankOf(chunk), logits) })
			return
		}
		_, r.err = r.engine.Score(ctx, group[0][:len(group[0])-1], func(_ int, logits []float32) error { return emit(r.model.Ranks.Rank, logits) })
	})
	return stop
}

func (r *runner) step() error {
	logits, ok := r.next()
	if !ok {
		return cmp.Or(r.err, errStopped)
	}
	return r.row.set(logits)
}
