package cpu

import (
	"iter"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

const (
	// runRows bounds the rows of a term, whose inputs then stay in a core's own cache.
	runRows = 48
	// shrinkRanks is the most of a pair's rank that one task finds.
	shrinkRanks = 32
)

// term is what a pair or a chain adds to one product, for consecutive rows.
type term struct {
	pair            *pair
	chain           *chain
	rank, row, rows int
	// thin holds the results between a pair's two matrices.
	thin, out vec.Grid
	outputs   int
}

// terms is the work of one job. No two of its terms add to the same result.
type terms struct {
	input         vec.Grid
	pairs, chains []term
	// cuts is the number of tasks for each term.
	cuts int
}

func (t *terms) begin(input vec.Grid) { t.input, t.pairs, t.chains = input, t.pairs[:0], t.chains[:0] }

func (t *terms) addPair(of term) {
	if of.pair.down.Rows > 0 {
		t.pairs = append(t.pairs, of)
	}
}

func sameRank(a, b *row) bool    { return a.rank == b.rank }
func sameAdapter(a, b *row) bool { return a.adapter == b.adapter }

// runs yields the first and the count of each run of rows that are alike.
func runs(rows []row, alike func(a, b *row) bool) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for first, count := 0, 0; first < len(rows); first += count {
			count = 1
			for count < min(runRows, len(rows)-first) && alike(&rows[first], &rows[first+count]) {
				count++
			}
			if !yield(first, count) {
				return
			}
		}
	}
}

// apply runs consecutive modules of the current layer on their input. A result is the
// matrix's, then plus the train's, then plus the adapter's.
func (b *Backend) apply(input vec.Grid, first model.Module, products ...product) {
	if b.plan.matricesOnly {
		b.project(input, len(b.plan.rows), products...)
		return
	}
	trains, kept := b.trains.layers[b.layer][first:], make([]product, 0, maxProducts)
	for i, p := range products {
		if !trains[i].replaces {
			kept = append(kept, p)
			continue
		}
		for row := range b.plan.rows {
			clear(p.out.Row(row, p.weights.Rows))
		}
	}
	if len(kept) > 0 {
		b.project(input, len(b.plan.rows), kept...)
	}
	b.applyTrains(input, trains, products)
	b.applyAdapters(input, first, products)
}

// applyGated leaves activation(gate)·up in gate's results.
func (b *Backend) applyGated(input vec.Grid, gate, up product) {
	if b.plan.matricesOnly {
		b.projectGated(input, len(b.plan.rows), gate, up)
		return
	}
	b.apply(input, model.Gate, gate, up)
	b.pool.run(len(b.plan.rows), (*worker).gateRow)
}

func (w *worker) gateRow(row int) {
	width := vec.Pad(w.block.Intermediate)
	w.gate(w.gates.Row(row, width), w.ups.Row(row, width))
}

func (b *Backend) applyTrains(input vec.Grid, trains []train, products []product) {
	b.terms.begin(input)
	rows := b.plan.rows
	for i, p := range products {
		if trains[i].chain != nil {
			for row := range rows {
				b.terms.chains = append(b.terms.chains, term{chain: trains[i].chain, rank: rows[row].rank, row: row, out: p.out})
			}
			continue
		}
		for row, count := range runs(rows, sameRank) {
			b.terms.addPair(term{pair: &trains[i].pair, rank: rows[row].rank, row: row, rows: count, thin: b.thin[i], out: p.out, outputs: p.weights.Rows})
		}
	}
	b.addPairs()
	b.runCut(len(b.terms.chains), (*worker).addChain)
}

func (b *Backend) applyAdapters(input vec.Grid, first model.Module, products []product) {
	b.terms.begin(input)
	for row, count := range runs(b.plan.rows, sameAdapter) {
		a := b.plan.rows[row].adapter
		if a == nil {
			continue
		}
		for i, p := range products {
			pair := &a.layers[b.layer][int(first)+i]
			b.terms.addPair(term{pair: pair, rank: pair.down.Rows, row: row, rows: count, thin: b.thin[i], out: p.out, outputs: p.weights.Rows})
		}
	}
	b.addPairs()
}

func (b *Backend) addPairs() {
	highest := 0
	for i := range b.terms.pairs {
		highest = max(highest, b.terms.pairs[i].rank)
	}
	b.terms.cuts = intmath.CeilDiv(highest, shrinkRanks)
	b.pool.run(len(b.terms.pairs)*b.terms.cuts, (*worker).shrink)
	b.runCut(len(b.terms.pairs), (*worker).expand)
}

// runCut cuts so many terms into enough tasks for all threads.
func (b *Backend) runCut(count int, task func(*worker, int)) {
	if count > 0 {
		b.terms.cuts = max(1, intmath.CeilDiv(tasksPerThread*(b.threads-1), count))
		b.pool.run(count*b.terms.cuts, task)
	}
}

func (w *worker) shrink(task int) {
	t, first := &w.terms.pairs[task/w.terms.cuts], task%w.terms.cuts*shrinkRanks
	if first < t.rank {
		t.pair.shrink(w.ops, t.thin.At(t.row, 0), w.terms.input.At(t.row, 0), t.rows, first, min(shrinkRanks, t.rank-first))
	}
}

func (w *worker) expand(task int) {
	t := &w.terms.pairs[task/w.terms.cuts]
	band := vec.Pad(intmath.CeilDiv(t.outputs, w.terms.cuts))
	if first := task % w.terms.cuts * band; first < t.outputs {
		t.pair.expand(w, t.out.At(t.row, 0), t.thin.At(t.row, 0), t.rows, t.rank, first, min(band, t.outputs-first))
	}
}

func (w *worker) addChain(task int) {
	t, cuts := &w.terms.chains[task/w.terms.cuts], w.terms.cuts
	mode, digits := t.chain.out[0], t.chain.digitsPerTask(cuts)
	for first := task % cuts * digits; first < mode; first += cuts * digits {
		t.chain.add(w, t.out.At(t.row, 0).Data, w.terms.input.At(t.row, 0).Data, t.rank, first, min(digits, mode-first))
	}
}
