package check

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// subject is a manifest entry under test.
type subject struct {
	dev   *watchedDevice
	lib   *kernel.Library
	entry *kernel.Attention
	book  ledger
	// prefill is the kernel that the runtime picks from the entry.
	prefill     string
	exact, cold *pageLayout
	// formats and transforms are by side.
	formats    [2]*kernel.Format
	transforms [2]transform
}

func newSubject(dev *watchedDevice, lib *kernel.Library, entry *kernel.Attention, book ledger) (s *subject, err error) {
	keys, values := lib.Format(entry.Keys), lib.Format(entry.Values)
	s = &subject{dev: dev, lib: lib, entry: entry, book: book, formats: [2]*kernel.Format{keys, values}}
	s.prefill = entry.PrefillOn(&lib.Manifest, dev.Info())
	for side, f := range s.formats {
		s.transforms[side] = newTransform(f, entry.HeadDim)
	}
	if s.exact, err = newPageLayout(&entry.Exact, entry, exactForm(keys), exactForm(values)); err != nil {
		return nil, fmt.Errorf("exact pages: %w", err)
	}
	if s.cold, err = newPageLayout(&entry.Cold, entry, keys, values); err != nil {
		return nil, fmt.Errorf("cold pages: %w", err)
	}
	return s, nil
}

func checkAttention(dev *watchedDevice, lib *kernel.Library, entry *kernel.Attention, options *Options, book ledger) error {
	s, err := newSubject(dev, lib, entry, book)
	if err != nil {
		return err
	}
	if err := s.try(s.scenarios(options), options); err != nil {
		return err
	}
	if s.prefill != entry.Prefill && options.wants(entry.Prefill) {
		portable, again := *entry, *s
		portable.HopperPrefill, again.entry, again.prefill = "", &portable, entry.Prefill
		if err := again.try(upToLastPrefill(s.scenarios(options)), options); err != nil {
			return err
		}
	}
	for _, name := range entry.KernelNames() {
		if !dev.launched[name] {
			book.fail(name, "no check launched it")
		}
	}
	return nil
}

func (s *subject) try(scenarios []scenario, options *Options) error {
	for i, scenario := range scenarios {
		t := &trial{subject: s, scenario: scenario, rng: rand.New(rand.NewPCG(options.Seed, uint64(i)))}
		if err := t.run(options.PoolBytes); err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	return nil
}

// upToLastPrefill drops the steps that no launch of prefill depends on.
func upToLastPrefill(scenarios []scenario) (kept []scenario) {
	for _, s := range scenarios {
		for len(s.steps) > 0 && slices.Max(s.steps[len(s.steps)-1]) <= 1 {
			s.steps = s.steps[:len(s.steps)-1]
		}
		if len(s.steps) > 0 {
			kept = append(kept, s)
		}
	}
	return kept
}

// trial is one run of a scenario. It drives the kernels as the runtime does.
// Each kernel's reference starts from what the kernels before it really wrote,
// so that no tolerance has to cover the error of another kernel, or of a codebook.
type trial struct {
	*subject
	scenario
	rng      *rand.Rand
	shape    model.Shape
	geometry pages.Geometry
	// heads is by layer, then by KV head.
	heads [][]kvplan.Head

	cache           *attend.Cache
	qkv, out, gains kernel.Ptr
	graphs          map[graphKey]kernel.Graph
	sequences       []sequence
	// dealt lists the pages of each pool that are watched, and mirror what they should hold.
	dealt  [maxPools][]int32
	mirror map[kernel.Ptr]*page
	// restored has what restore made of the cold page at each address.
	restored map[kernel.Ptr][]byte
	step     int
	// shortlists has the jobs of each KV head that was launched since they were last taken.
	shortlists [][]shortlist

	risingKeys  map[phaseKey][]float32
	risingPages map[phaseKey][]byte
}

type graphKey struct {
	layer, rows int
	mixed       bool
}

func (t *trial) describe(format string, args ...any) string {
	return fmt.Sprintf("%s, %s, step %d: ", t.entry.Name, t.name, t.step) + fmt.Sprintf(format, args...)
}

func (t *trial) run(poolBytes int64) (err error) {
	defer func() { err = errors.Join(err, t.close()) }()
	if err := t.open(poolBytes); err != nil {
		return err
	}
	t.dev.culprit, t.dev.after[t.entry.Restore] = "", t.keepRestored
	t.dev.after[t.entry.Sparse.Shortlist] = t.checkShortlists
	if t.keeps > 0 {
		delete(t.dev.after, t.entry.Restore)
		if err := t.runPruning(); err != nil {
			t.blame(err)
			return nil
		}
	}
	for step, counts := range t.steps {
		t.step = step
		if err := t.runStep(counts); err != nil {
			t.blame(err)
			return nil
		}
	}
	return t.checkUntouched()
}

// blame fails the kernel that faulted or, if the device does not say which, all of them.
func (t *trial) blame(err error) {
	for _, name := range t.entry.KernelNames() {
		if t.dev.culprit == "" || t.dev.culprit == name {
			t.book.fail(name, t.describe("%v", err))
		}
	}
}

func (s *scenario) finalLength(sequence int) int {
	length := s.history[sequence]
	for _, counts := range s.steps {
		length += counts[sequence]
	}
	return length
}

// limits are as tight as the scenario allows, so that a buffer that is too small shows.
func (s *scenario) limits() batch.Limits {
	limits := batch.Limits{Rows: 1, Sequences: len(s.history) + s.padding}
	if s.keeps > 0 {
		limits.Context = s.history[0]
	}
	for _, counts := range s.steps {
		rows := s.padding
		for i, count := range counts {
			rows, limits.Context = rows+count, max(limits.Context, s.finalLength(i))
		}
		limits.Rows = max(limits.Rows, rows)
	}
	return limits
}

// layPlan gives every head the entry's formats in each tier.
func (t *trial) layPlan() *kvplan.Plan {
	t.geometry = pages.Geometry{
		PageTokens: t.entry.PageTokens, Tiers: t.tiers, SinkPages: t.sink, RecentPages: t.recent, TierPages: t.tierPages,
	}
	tiers := slices.Repeat([]kvplan.Pair{{Keys: t.formats[keySide], Values: t.formats[valueSide]}}, max(t.tiers, 1))
	t.heads = make([][]kvplan.Head, t.layers)
	for i := range t.layers * t.kvHeads {
		head := kvplan.Head{Tiers: tiers, Selects: t.picks > 0}
		if t.keeps > 0 {
			head.Outlooks = t.drawOutlooks()
		}
		if t.mapped {
			head.Map = drawKeyMap(t.rng, t.entry.HeadDim, t.meanSize())
		}
		t.heads[i/t.kvHeads] = append(t.heads[i/t.kvHeads], head)
	}
	sparsity := pages.Sparsity{SinkPages: t.sink, RecentPages: t.recent, Evict: pages.Eviction{Tokens: t.keeps * t.entry.PageTokens}}
	return &kvplan.Plan{Geometry: t.geometry, Sparsity: sparsity, Heads: t.heads}
}

// meanSize is that of a map's mean, which must not drown the smallest keys.
func (s *scenario) meanSize() float64 {
	switch {
	case s.softCap != 0:
		return 0
	case s.sizes[keyKind] != nil:
		return slices.Min(s.sizes[keyKind])
	}
	return 1
}

func (t *trial) open(poolBytes int64) (err error) {
	dim, limits := t.entry.HeadDim, t.limits()
	t.shape = model.Shape{
		Layers: t.layers, Heads: t.kvHeads * t.group, KVHeads: t.kvHeads, HeadDim: dim, Context: limits.Context,
		ScoreScale: float32(cmp.Or(t.scoreScale, 1/math.Sqrt(float64(dim)))), RopeFrequencies: t.frequencies(dim),
		Windows: t.windows, SoftCap: float32(t.softCap),
	}
	if t.dressed {
		t.dress()
	}
	t.graphs, t.mirror, t.restored = map[graphKey]kernel.Graph{}, map[kernel.Ptr]*page{}, map[kernel.Ptr][]byte{}
	t.risingKeys, t.risingPages = map[phaseKey][]float32{}, map[phaseKey][]byte{}
	if t.cache, err = attend.New(t.dev, t.lib, t.shape.Attention(), t.layPlan(), limits, t.entry); err != nil {
		return err
	}
	if t.qkv, err = t.dev.Alloc(t.qkvBytes(limits.Rows)); err != nil {
		return err
	}
	if t.out, err = t.dev.Alloc(t.outBytes(limits.Rows)); err != nil {
		return err
	}
	if t.gains, err = t.dev.Alloc(8 * int64(dim)); err != nil {
		return err
	}
	if err := t.reserve(poolBytes); err != nil {
		return err
	}
	for i, length := range t.history {
		if err := t.writeHistory(&t.sequences[i], length); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) qkvBytes(rows int) int64 {
	return int64(4 * rows * (t.shape.Heads + 2*t.kvHeads) * t.shape.HeadDim)
}

func (t *trial) outBytes(rows int) int64 { return int64(2 * rows * t.shape.Heads * t.shape.HeadDim) }

func (t *trial) close() error {
	var errs []error
	for _, g := range t.graphs {
		errs = append(errs, g.Close())
	}
	if t.cache != nil {
		errs = append(errs, t.cache.Close())
	}
	for _, p := range slices.DeleteFunc([]kernel.Ptr{t.qkv, t.out, t.gains}, func(p kernel.Ptr) bool { return p == 0 }) {
		errs = append(errs, t.dev.Free(p))
	}
	return errors.Join(errs...)
}
