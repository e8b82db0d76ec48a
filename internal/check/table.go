package check

import (
	"math"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// tableTolerance is by how much a table's rms error may exceed the reference's.
// A number that is all but halfway between two entries may go to either, and the
// later steps then differ. That is one number among at least 256, and neither
// path is the better one, whereas the steps together gain far more than this
// wherever the numbers are not Gaussian.
const tableTolerance = 1.0 / 32

// tableNumbers returns what a part's table is fitted to, in ascending order, and
// the rms of how far off they are if each token's channels are off by its doubt.
func (p *partLayout) tableNumbers(vectors [][]float32, doubts []float64) (numbers []float64, doubt float64) {
	for token, y := range vectors {
		for i := range p.Spans(p.Channels) {
			x, factor := p.searched(p.span(y[p.First:], i))
			numbers = append(numbers, x...)
			if doubts != nil {
				doubt += math.Pow(p.searchDoubt(doubts[token], factor, 1), 2) * float64(len(x))
			}
		}
	}
	slices.Sort(numbers)
	return numbers, math.Sqrt(doubt / float64(len(numbers)))
}

// eachCell visits each entry of an ascending table with the ascending numbers that
// are nearest to it, once they are moved down by lean.
func eachCell(table, numbers []float64, lean float64, visit func(entry int, cell []float64)) {
	for i := range table {
		end := len(numbers)
		if i+1 < len(table) {
			end, _ = slices.BinarySearch(numbers, (table[i]+table[i+1])/2+lean)
		}
		visit(i, numbers[:end])
		numbers = numbers[end:]
	}
}

func mean(x []float64) (sum float64) {
	for _, value := range x {
		sum += value
	}
	return sum / float64(len(x))
}

// fitTable takes the steps that kernel.Table prescribes. lean settles near ties.
func (p *partLayout) fitTable(numbers []float64, lean float64) []float32 {
	centre := mean(numbers)
	deviation := math.Sqrt(max(math.Pow(rms(numbers), 2)-centre*centre, 0))
	table := multiple(deviation, p.Entries)
	for i := range table {
		table[i] += centre
	}
	for range kernel.TableRounds {
		slices.Sort(table)
		eachCell(slices.Clone(table), numbers, lean, func(entry int, cell []float64) {
			if len(cell) > 0 {
				table[entry] = mean(cell)
			}
		})
	}
	return rounded(tableCodes[p.side], table)
}

// tableError is the rms distance from the numbers to their nearest entries.
func tableError(entries []float32, numbers []float64) float64 {
	table, squares := multiple(1, entries), 0.0
	slices.Sort(table)
	eachCell(table, numbers, 0, func(entry int, cell []float64) {
		for _, x := range cell {
			squares += (x - table[entry]) * (x - table[entry])
		}
	})
	return math.Sqrt(squares / float64(len(numbers)))
}

// judgeTable requires a table that fits as well as the reference's does, whichever
// way its near ties go.
func (v *verdict) judgeTable(p *partLayout, table []float32, vectors [][]float32, doubts []float64) {
	numbers, doubt := p.tableNumbers(vectors, doubts)
	doubt += roundoffSums * rms(numbers)
	want := max(tableError(p.fitTable(numbers, -doubt), numbers), tableError(p.fitTable(numbers, doubt), numbers))
	if got := tableError(table, numbers); !finite(magnitude(table)) {
		v.refuse("its table is not finite")
	} else if got > want*(1+tableTolerance)+2*doubt+underflowF16 {
		v.refuse("its table leaves an rms error of %.4g, and Lloyd's steps leave %.4g", got, want)
	}
}
