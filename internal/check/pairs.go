package check

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// pairCase is a site, the pairs in its slots, and a batch.
type pairCase struct {
	site lowrank.Site
	// slots has the rank of each part in each slot.
	slots [][]int
	// rowRanks, if set, is what the rows' ranks cycle through.
	rowRanks []int
	rows     int
	// bare puts some rows in no slot, and oneHot makes the rows tokens.
	bare, add, scaled, oneHot bool
}

func stacked(inputs int, outputs ...int) lowrank.Site {
	width := 0
	for _, size := range outputs {
		width += size
	}
	return lowrank.Site{Inputs: inputs, Outputs: outputs, Width: intmath.RoundUp(width, 4)}
}

func interleaved(inputs, outputs int) lowrank.Site {
	return lowrank.Site{Inputs: inputs, Outputs: []int{outputs, outputs}, Interleaved: true, Width: 2 * intmath.RoundUp(outputs, 8)}
}

func pairCases(long bool) (cases []pairCase) {
	for i, rows := range []int{1, 19, 70} {
		cases = append(cases,
			pairCase{site: stacked(5, 3), slots: [][]int{{1}}, rows: rows, add: i == 1},
			pairCase{site: stacked(600, 80, 16, 48), slots: [][]int{{16, 16, 16}, {8, 0, 5}, {0, 0, 0}, {3, 32, 17}}, rows: rows, bare: true, scaled: true, add: i == 2},
			pairCase{site: interleaved(72, 301), slots: [][]int{{7, 20}, {16, 0}}, rows: rows, bare: i > 0, scaled: i != 1, add: i == 0},
			pairCase{site: interleaved(300, 50), slots: [][]int{{80, 80}}, rowRanks: []int{80, 1, 8, 0, 33, 16, 64, 2, 79}, rows: rows, scaled: true},
			pairCase{site: stacked(40, 70), slots: [][]int{{256}}, rowRanks: []int{256, 128, 4}, rows: rows, add: true},
			pairCase{site: stacked(101, 40), slots: [][]int{{19}, {0}, {4}}, rows: rows, bare: true, add: true, oneHot: true},
		)
	}
	if long {
		adapters := func(parts int) [][]int { return slices.Repeat([][]int{slices.Repeat([]int{16}, parts)}, 8) }
		for _, rows := range []int{32, 300} {
			cases = append(cases,
				pairCase{site: stacked(4096, 4096, 1024, 1024), slots: adapters(3), rows: rows, bare: true, scaled: true},
				pairCase{site: interleaved(4096, 14336), slots: adapters(2), rows: rows, scaled: true},
				pairCase{site: stacked(14336, 4096), slots: [][]int{{128}}, rowRanks: []int{8, 16, 32, 64, 128}, rows: rows, add: true},
			)
		}
	}
	return cases
}

// Pairs runs the kernels for adapters and plain trains against float64 references,
// through the launcher that the runtime uses. It also checks the choice of ranks.
func Pairs(dev kernel.Device, lib *kernel.Library, options Options) ([]Result, error) {
	s, kernels, err := runPairCases(dev, lib, pairCases(options.Long), options.Long)
	if err != nil {
		return nil, err
	}
	s.run("a ladder", []string{"pick_ranks"}, func(c *testCase) { checkPick(c, kernels) })
	s.require(lib.Pairs)
	return s.list(), nil
}

// plainTrain checks the same kernels at the sizes and ranks of one train, in mixed batches. It returns a result for those that ran.
func plainTrain(dev kernel.Device, lib *kernel.Library, inputs, outputs int, ranks []int) ([]Result, error) {
	var cases []pairCase
	for _, rows := range []int{1, 2*len(ranks) + 1} {
		falling := slices.Clone(ranks)
		slices.Reverse(falling)
		cases = append(cases, pairCase{site: stacked(inputs, outputs), slots: [][]int{{slices.Max(ranks)}}, rowRanks: falling, rows: rows})
	}
	s, _, err := runPairCases(dev, lib, cases, false)
	if err != nil {
		return nil, err
	}
	return s.list(), nil
}

func runPairCases(dev kernel.Device, lib *kernel.Library, cases []pairCase, wholeDevice bool) (*suite, *lowrank.Kernels, error) {
	sized := kernel.Device(sizedDevice{dev})
	if wholeDevice {
		sized = dev
	}
	kernels, err := lowrank.Load(sized, lib)
	if err != nil {
		return nil, nil, err
	}
	s := newSuite(dev)
	for _, p := range cases {
		product := lowrank.Product{Bank: lowrank.Bank{Site: &p.site, Rank: slices.Max(slices.Concat(p.slots...))}, Rows: lowrank.Rows{Count: p.rows}, Add: p.add}
		launched := kernels.Launched(product)
		if p.oneHot {
			launched[0] = "shrink_tokens"
		}
		s.run(fmt.Sprintf("%+v", p), launched, func(c *testCase) { p.check(c, kernels, product) })
	}
	return s, kernels, nil
}

// exactPair is scale · up · down.
type exactPair struct {
	down, up [][]float64
	scale    float64
}

// fill uploads seeded pairs. What they leave of a slot is poison.
func (p *pairCase) fill(c *testCase, bank *lowrank.Bank) (slots [][]exactPair) {
	bank.Data = c.output(len(p.slots) * int(bank.SlotBytes(bank.Rank))).Ptr
	for slot, ranks := range p.slots {
		exact, pairs := make([]exactPair, len(ranks)), make([]model.Pair, len(ranks))
		for part, rank := range ranks {
			if rank > 0 {
				e := exactPair{c.gaussian(rank, p.site.Inputs, 1/math.Sqrt(float64(p.site.Inputs)), model.BF16), c.gaussian(p.site.Outputs[part], rank, 1, model.BF16), roundF32(0.3 + c.random.Float64())}
				exact[part], pairs[part] = e, model.Pair{Down: encodeFloats(e.down, model.F32), Up: encodeFloats(e.up, model.BF16), Scale: float32(e.scale)}
			}
		}
		c.do(func() error { return c.dev.Write(bank.Slot(slot), p.site.Pack(pairs...)) })
		slots = append(slots, exact)
	}
	return slots
}

// apply returns a row's results, with zeros for padding.
func (p *pairCase) apply(pairs []exactPair, x []float64, rank int, sum func(thin, up []float64) float64) []float64 {
	y, first := make([]float64, p.site.Width), 0
	for part, pair := range pairs {
		var thin []float64
		for _, down := range pair.down[:min(rank, len(pair.down))] {
			thin = append(thin, pair.scale*inner(down, x))
		}
		for output, up := range pair.up {
			if p.site.Interleaved {
				y[2*output+part] = sum(thin, up)
			} else {
				y[first+output] = sum(thin, up)
			}
		}
		first += p.site.Outputs[part]
	}
	return y
}

// cancellation returns how much larger a row's terms are than its results, where those are so few that all may be small by chance.
func (p *pairCase) cancellation(pairs []exactPair, x, want []float64, rank int) float64 {
	const fewOutputs = 8
	if p.site.Width > fewOutputs || magnitude(want) == 0 {
		return 1
	}
	return magnitude(p.apply(pairs, x, rank, func(thin, up []float64) (total float64) {
		for i := range thin {
			total += math.Abs(thin[i] * up[i])
		}
		return total
	})) / magnitude(want)
}

// groups draws each row's slot, and uploads their list.
func (p *pairCase) groups(c *testCase) ([]int, lowrank.Groups) {
	kinds := len(p.slots)
	if p.bare {
		kinds++
	}
	slots, narrow := make([]int, p.rows), make([]int32, p.rows)
	for row := 1; row < p.rows; row++ {
		slots[row] = len(p.slots) - 1 - c.random.IntN(kinds)
		narrow[row] = int32(slots[row])
	}
	list := make([]byte, lowrank.GroupsBytes(p.rows, kinds))
	lowrank.NewGrouper(len(p.slots)).Write(list, narrow, kinds)
	return slots, lowrank.Groups{List: c.input(list), Kinds: kinds}
}

// tokens returns one-hot rows, of which every third is only in the results of an earlier step.
func (p *pairCase) tokens(c *testCase, slots []int) ([][]float64, lowrank.Tokens) {
	x, ids, drawn := c.gaussian(p.rows, p.site.Inputs, 0, model.F32), make([]int, p.rows), make([]int, 2*p.rows)
	for row := range x {
		ids[row] = p.site.Inputs - 1 - row*7%p.site.Inputs
		x[row][ids[row]] = 1
		if row%3 == 0 {
			drawn[2*row], ids[row] = ids[row], -1-row
		}
	}
	return x, lowrank.Tokens{IDs: c.indices(ids), Drawn: c.indices(drawn), DrawnBytes: 8, Slots: c.indices(slots)}
}

func (p *pairCase) check(c *testCase, kernels *lowrank.Kernels, product lowrank.Product) {
	pairs := p.fill(c, &product.Bank)
	var slots []int
	slots, product.Groups = p.groups(c)
	ranks := slices.Repeat([]int{math.MaxInt32}, p.rows)
	if p.rowRanks != nil {
		ranks = slices.Repeat(p.rowRanks, p.rows)[:p.rows]
		product.Rows.Ranks = c.indices(ranks)
	}
	x, tokens := c.activations(p.rows, p.site.Inputs, model.BF16), lowrank.Tokens{}
	if p.oneHot {
		x, tokens = p.tokens(c, slots)
	}
	want, cancelled := make([][]float64, p.rows), 1.0
	for row, slot := range slots {
		x[row] = append(x[row], make([]float64, -p.site.Inputs&7)...)
		if want[row] = make([]float64, p.site.Width); slot != lowrank.NoSlot {
			want[row] = p.apply(pairs[slot], x[row], ranks[row], inner)
			cancelled = max(cancelled, p.cancellation(pairs[slot], x[row], want[row], ranks[row]))
		}
	}
	product.Rows.X, product.Rows.Stride, product.Rows.Eps = c.floats(x, model.BF16), len(x[0]), normEps
	if p.scaled {
		product.Rows.Squares = c.scaleRows(want, x)
	}
	out, scratch := c.output(4*p.rows*p.site.Width), c.output(int(kernels.ScratchBytes(p.rows, product.Rank)))
	if product.Out = out.Ptr; p.add {
		earlier := c.gaussian(p.rows, p.site.Width, 1, model.F32)
		c.start(out, earlier)
		addRows(want, earlier)
	}
	c.do(func() error {
		if p.oneHot {
			return kernels.LookUp(product, tokens, scratch.Ptr)
		}
		return kernels.Multiply(product, scratch.Ptr)
	})
	c.read(scratch)
	c.compare(c.readFloats(out, model.F32), want, cancelled*p.tolerance())
}

// tolerance allows for the one rounding of the thin products to bf16.
func (p *pairCase) tolerance() float64 {
	return roundoffBF16 + denseSizes{inputs: p.site.Inputs}.tolerance()
}
