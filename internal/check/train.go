package check

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// trainLongRows is a prime, and several rows for each block of a real GPU.
const trainLongRows = 599

func checkTrains(dev kernel.Device, lib *kernel.Library, options *Options, book ledger) error {
	for i := range lib.Trains {
		entry, check := &lib.Trains[i], checkChains
		if entry.Plain() {
			check = checkPlain
		}
		results, err := check(dev, lib, entry, options)
		if err != nil {
			return fmt.Errorf("checking train %s: %w", entry, err)
		}
		book.addAll(results)
	}
	return nil
}

func checkPlain(dev kernel.Device, lib *kernel.Library, entry *kernel.Train, options *Options) ([]Result, error) {
	if !slices.ContainsFunc(lib.Pairs, options.wants) {
		return nil, nil
	}
	options.announce("train", entry.String())
	return plainTrain(dev, lib, entry.In[0], entry.Out[1], entry.Ranks)
}

// checkChains runs each kernel through the runtime's launcher, as the only one of its train.
func checkChains(dev kernel.Device, lib *kernel.Library, entry *kernel.Train, options *Options) ([]Result, error) {
	tilings := slices.DeleteFunc(slices.Clone(entry.Tilings), func(t kernel.TrainTiling) bool {
		return !options.wants(t.Kernel) || !lib.Kernel(t.Kernel).RunsOn(dev.Info())
	})
	if len(tilings) == 0 {
		return nil, nil
	}
	if !options.Long {
		dev = sizedDevice{dev}
	}
	options.announce("train", entry.String())
	trial, s := newTrainTrial(entry, options.Seed), newSuite(dev)
	alone := *lib
	alone.Trains = []kernel.Train{*entry}
	for _, tiling := range tilings {
		alone.Trains[0].Tilings = []kernel.TrainTiling{tiling}
		k, err := chain.Load(dev, &alone, &trial.train.TrainShape, entry.TopRank())
		if err != nil {
			return nil, err
		}
		for _, batch := range trial.batches(options.Long) {
			s.run(batch.title, []string{tiling.Kernel}, func(c *testCase) { trial.launch(c, k, batch) })
		}
	}
	return s.list(), nil
}

// trainTrial is a random train, and an input for each of some ranks. The top rank is first.
type trainTrial struct {
	train *wideTrain
	rows  []trainRow
}

type trainRow struct {
	rank    int
	x, want []float64
	// size is what the error is relative to: the length of want, or that of its terms if they cancel.
	// They can in any number of outputs, when a low rank makes all of those from a few sums.
	size float64
}

func newTrainTrial(entry *kernel.Train, seed uint64) *trainTrial {
	c := &testCase{random: rand.New(rand.NewPCG(seed, 3))} //nolint:gosec // repeatable test data
	top := entry.TopRank()
	train := &wideTrain{TrainShape: model.TrainShape{In: entry.In, Out: entry.Out}, rank: top}
	for core := range entry.In {
		dims := train.CoreDims(core, top)
		train.cores = append(train.cores, c.gaussian(1, intmath.Product(dims), 1/math.Sqrt(float64(dims[0]*dims[2])), model.BF16)[0])
	}
	// Besides those listed: padding, an odd rank, and the first in the upper half of the bond.
	ranks := slices.Compact(slices.Sorted(slices.Values(append([]int{0, min(3, top), top/2 + 1}, entry.Ranks...))))
	slices.Reverse(ranks)
	trial, squared := &trainTrial{train: train}, train.squared()
	for i, rank := range ranks {
		deviation := 1.0
		if i == 1 {
			deviation = hugeValue
		}
		row := trainRow{rank: rank, x: c.gaussian(1, train.inputs(), deviation, model.BF16)[0]}
		row.want = train.apply(row.x, rank)
		var terms float64
		for _, square := range squared.contract(squaresOf(row.x), rank) {
			terms += square
		}
		row.size = max(magnitude(row.want), math.Sqrt(terms))
		trial.rows = append(trial.rows, row)
	}
	return trial
}

// trainBatch is one launch. Its rows go round those of the trial.
type trainBatch struct {
	title               string
	rows, step          int
	ranked, scaled, add bool
}

func (t *trainTrial) batches(long bool) []trainBatch {
	batches := []trainBatch{
		{title: "mixed ranks", rows: len(t.rows) + 1, step: 1, ranked: true},
		{title: "scaled and added to every second float", rows: 2, step: 2, ranked: true, scaled: true, add: true},
		{title: "one row with no list of ranks", rows: 1, step: 2},
	}
	if long {
		batches = append(batches,
			trainBatch{title: "many rows", rows: trainLongRows, step: 1, ranked: true, scaled: true},
			trainBatch{title: "many rows, added", rows: trainLongRows, step: 1, ranked: true, add: true})
	}
	return batches
}

func (t *trainTrial) row(i int) *trainRow { return &t.rows[i%len(t.rows)] }

// upload returns a batch's input, and the factor of each row's results.
func (t *trainTrial) upload(c *testCase, batch trainBatch) (lowrank.Rows, []float64) {
	rows := lowrank.Rows{Count: batch.rows, Stride: intmath.RoundUp(t.train.inputs(), 8), Eps: normEps}
	var x, squares [][]float64
	var ranks []int
	scales := slices.Repeat([]float64{1}, batch.rows)
	for i := range batch.rows {
		row := t.row(i)
		x, ranks = append(x, slices.Concat(row.x, make([]float64, rows.Stride-len(row.x)))), append(ranks, row.rank)
		sums := make([]float64, 4*intmath.CeilDiv(rows.Stride, 128))
		copy(sums, panelSquares(row.x))
		squares = append(squares, sums)
		if length := magnitude(row.x); batch.scaled {
			scales[i] = 1 / math.Sqrt(length*length/float64(rows.Stride)+normEps)
		}
	}
	rows.X = c.floats(x, model.BF16)
	if batch.ranked {
		rows.Ranks = c.indices(ranks)
	}
	if batch.scaled {
		rows.Squares = c.floats(squares, model.F32)
	}
	return rows, scales
}

func (t *trainTrial) launch(c *testCase, k *chain.Kernel, batch trainBatch) {
	rows, scales := t.upload(c, batch)
	// Each row of out has a neighbour before its results, and two after.
	outputs := t.train.outputs()
	stride := outputs*batch.step + 3
	var before [][]float64
	for i, scale := range scales {
		typical := t.row(i).size * scale / math.Sqrt(float64(outputs))
		if typical == 0 {
			typical = 1
		}
		before = append(before, c.gaussian(1, stride, typical, model.F32)[0])
	}
	out, cores := c.output(4*batch.rows*stride), c.input(k.Pack(t.train.encode()))
	c.start(out, before)
	c.do(func() error {
		return k.Launch(cores, rows, lowrank.Target{Out: out.Add(4), Stride: stride, Step: batch.step, Add: batch.add})
	})

	results := make([][]float64, batch.rows)
	for i, after := range slices.Collect(slices.Chunk(c.readFloats(out, model.F32), stride)) {
		for output := range outputs {
			at := 1 + output*batch.step
			result := after[at]
			if batch.add {
				result -= before[i][at]
			}
			results[i], after[at] = append(results[i], result/scales[i]), before[i][at]
		}
		if !slices.Equal(after, before[i]) {
			c.do(func() error { return fmt.Errorf("row %d wrote between its results", i) })
		}
		t.judge(c, i, results[i])
		if first := i % len(t.rows); !batch.add && !slices.Equal(results[i], results[first]) {
			c.do(func() error { return fmt.Errorf("rows %d and %d are equal, and their results are not", first, i) })
		}
	}
}

// judge allows a rounding to bf16 at each bond. Many of those add up like noise, whose
// length varies more over few numbers. A row of rank 0 must be exact.
func (t *trainTrial) judge(c *testCase, i int, got []float64) {
	row := t.row(i)
	if off := distance(got, row.want); off != 0 {
		bonds, spread := float64(len(t.train.cores)-1), 1+2/math.Sqrt(float64(t.train.narrowest(max(row.rank, 1))))
		c.judge(i, off/row.size, bonds*roundoffBF16*spread)
	}
}
