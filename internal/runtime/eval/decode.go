package eval

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
)

// Decode is Compare for what follows a prompt, through the steps that an answer takes. It returns
// a result for each plan of each sweep. A sweep's plans are decoded in one batch, after one prefill.
func Decode(ctx context.Context, exact *engine.Model, sweeps []Sweep, trials []Trial, progress Progress) ([]Result, error) {
	total := 0
	for _, sweep := range sweeps {
		for _, t := range trials {
			total += t.Prompt + len(sweep.Plans)*(len(t.Tokens)-1-t.Prompt)
		}
	}
	advance := progress.upTo(total)
	advance(0)
	var results []Result
	for len(sweeps) > 0 {
		b := &bench{}
		err := b.start(ctx, exact, sweeps, trials)
		for i := 0; err == nil && i < len(trials); i++ {
			err = b.run(ctx, &trials[i], advance)
		}
		if err := cmp.Or(err, b.close()); err != nil {
			return nil, err
		}
		for _, l := range b.lanes[1:] {
			results = append(results, l.result(b.lanes[0]))
		}
		sweeps = sweeps[b.sweeps:]
	}
	return results, nil
}

// bench is engines that go through a trial in step. Its first lane is the reference.
type bench struct {
	decoders []*decoder
	lanes    []*lane
	// sweeps counts those that it has taken.
	sweeps int
}

// decoder is an engine with a sequence for each of its lanes.
type decoder struct {
	engine *engine.Engine
	lanes  []*lane
}

// lane is one plan's predictions.
type lane struct {
	model *engine.Model
	meter *engine.Meter
	row   distribution

	all, secondHalf tally
	ranks           map[int]int
	needles         haystack
}

// start takes as many of the sweeps as can share one run of the reference. That
// needs no engine, and so no prefill, of its own if the first sweep's pages are the same.
func (b *bench) start(ctx context.Context, exact *engine.Model, sweeps []Sweep, trials []Trial) error {
	first := sweeps[0]
	if storesLike(first.Model, exact) {
		first.Plans = slices.Concat([]*kvplan.Plan{dense(first.Model.Plan)}, first.Plans)
	} else if err := b.add(ctx, Sweep{exact, []*kvplan.Plan{exact.Plan}}, trials); err != nil {
		return err
	}
	for _, sweep := range slices.Concat([]Sweep{first}, sweeps[1:min(len(sweeps), maxShared)]) {
		if err := b.add(ctx, sweep, trials); err != nil {
			return err
		}
		if b.sweeps++; copiesWeights(sweep.Model, b.decoders[len(b.decoders)-1].engine) {
			break
		}
	}
	return nil
}

func storesLike(m, exact *engine.Model) bool {
	lossy := func(head kvplan.Head) bool { return head.Coldest().String() != kvplan.ExactFormat }
	return m.WeightFormat == exact.WeightFormat && m.Ranks.Rank == exact.Ranks.Rank && m.Plan.Geometry.Tiers == 0 &&
		!slices.ContainsFunc(slices.Concat(m.Plan.Heads...), lossy)
}

func (b *bench) add(ctx context.Context, sweep Sweep, trials []Trial) (err error) {
	d, m := &decoder{}, sweep.Model
	for _, plan := range sweep.Plans {
		planned := m.With(plan)
		d.lanes = append(d.lanes, &lane{model: planned, meter: planned.Meter(), ranks: map[int]int{}})
	}
	if len(d.lanes) > 1 {
		m = m.SharingPrompts()
	}
	longest := slices.MaxFunc(trials, func(a, b Trial) int { return cmp.Compare(a.Prompt, b.Prompt) })
	if d.engine, err = m.Start(ctx, engine.FollowRequests(d.scripts(&longest))); err != nil {
		return err
	}
	b.decoders, b.lanes = append(b.decoders, d), append(b.lanes, d.lanes...)
	return nil
}

func (b *bench) close() (err error) {
	for _, d := range b.decoders {
		err = cmp.Or(err, d.engine.Close())
	}
	return err
}

func (b *bench) run(ctx context.Context, trial *Trial, advance func(int)) error {
	var steps []func() (error, bool)
	for _, d := range b.decoders {
		step, stop := iter.Pull(d.steps(ctx, trial))
		defer stop()
		steps = append(steps, step)
	}
	// The prompt's last token reads all its context, so its prediction does not count.
	for position := trial.Prompt - 1; position < len(trial.Tokens)-1; position++ {
		for _, step := range steps {
			if err, ok := step(); err != nil || !ok {
				return cmp.Or(err, errStopped)
			}
		}
		if position < trial.Prompt {
			advance(b.sweeps * trial.Prompt)
			continue
		}
		for _, l := range b.lanes {
			l.judge(&b.lanes[0].row, trial, position)
		}
		advance(len(b.lanes) - 1)
	}
	for _, step := range steps {
		if err, _ := step(); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) scripts(trial *Trial) []engine.Script {
	scripts := make([]engine.Script, len(d.lanes))
	for i, l := range d.lanes {
		scripts[i] = engine.Script{Tokens: trial.Tokens, Prompt: trial.Prompt, Sparsity: &l.model.Plan.Sparsity}
	}
	return scripts
}

// steps yields nil each time that all the lanes have their next row.
func (d *decoder) steps(ctx context.Context, trial *Trial) iter.Seq[error] {
	return func(yield func(error) bool) {
		position, stopped := trial.Prompt-1, false
		err := d.engine.Follow(ctx, d.scripts(trial), func(chunk *batch.Chunk, logits []float32) error {
			l := d.lanes[chunk.ID]
			if position >= trial.Prompt {
				l.meter.Add(chunk)
				l.ranks[rankOf(chunk)]++
			}
			if err := l.row.set(logits); err != nil || chunk.ID < len(d.lanes)-1 {
				return err
			}
			position++
			if stopped = !yield(nil); stopped {
				return errStopped
			}
			return nil
		})
		if err != nil && !stopped {
			yield(err)
		}
	}
}

// judge counts the lane's prediction of the token after position.
func (l *lane) judge(exact *distribution, trial *Trial, position int) {
	if decoded := position - trial.Prompt; decoded < trial.Decode {
		row := compareRow(exact, &l.row, trial.Tokens[position+1])
		if l.all.add(row); decoded >= trial.Decode/2 {
			l.secondHalf.add(row)
		}
		return
	}
	l.needles.guess(trial, position+1, int32(l.row.likeliest))
}

func (l *lane) result(exact *lane) Result {
	usage := l.meter.Usage()
	return Result{
		Quality: l.all.quality(), SecondHalf: l.secondHalf.quality(),
		Bits: usage.Bits, ResidentBits: usage.ResidentBits, CompressedShare: usage.Compressed,
		ReadShare: l.meter.ReadShare(), KeptShare: l.meter.KeptShare(),
		WeightBits: l.model.WeightSize().Bits, RankUse: rankUse(l.ranks), Retrieval: l.needles.retrieval(&exact.needles),
	}
}
