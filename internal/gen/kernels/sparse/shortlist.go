package sparse

import (
	"github.com/kerf/kerf/internal/gen/kernels/sample"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Shortlist finds the worst score to keep by radix selection. Each thread has a run of
// adjacent candidates, so one scan of the block then puts those kept in order.

const (
	threadBins = 2
	digitBits  = 11
	quad       = 4
)

// The rules, other than going by the scores.
const (
	byIndex = iota + 1
	byLot
)

// run is a thread's candidates.
type run struct {
	b                  *tile.Builder
	scores, first, end tile.Val
}

// Shortlist builds the kernel that picks the best pages or tokens.
func Shortlist(name string) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   name,
		Family: "shortlist",
		Doc: "Lists the candidates with the highest scores, in their own order. Of equals it keeps the earlier. " +
			"The grid is (jobs, KV heads).",
		Threads: blockThreads,
	}, func(b *tile.Builder) {
		jobs := b.Param("jobs", ir.Ptr, "is i32 [job][8]: the first score (a multiple of 4), the number of candidates, the first pick, "+
			"the number of picks, where the candidates start in tables or -1 to list their indices, the rule and a seed. "+
			"Rule 1 first replaces each score with its index, and rule 2 with noise.")
		tables := b.Param("tables", ir.Ptr, "is an i32 list of pages.")
		seeds := b.Param("seeds", ir.Ptr, "is i32 [KV head]: what is added to a job's seed.")
		scores := b.Param("scores", ir.Ptr, "is f32 [KV head][score_step].")
		scoreStep := b.Param("score_step", ir.I32, "is a multiple of 4.")
		picks := b.Param("picks", ir.Ptr, "is i32 [KV head][pick_step].")
		pickStep := b.Param("pick_step", ir.I32, "is the distance between KV heads' picks, in words.")

		b.AdmitNext()
		job := append(jobs.At(b.BlockX(), 32).Load(0, 4), jobs.At(b.BlockX(), 32).Load(16, 4)...)
		count, wanted, table, rule := job[1].Named("count"), job[3].Named("wanted"), job[4].Named("table"), job[5].Named("rule")
		length := count.CeilDiv(quad * blockThreads).Mul(quad)
		r := run{b: b, scores: scores.At(b.BlockY(), scoreStep.Mul(4)).At(job[0], 4), first: b.Thread().Mul(length).Named("first")}
		r.end = r.first.Add(length).Min(count).Named("end")
		seed := seeds.Word(b.BlockY()).Add(job[6]).Named("seed")
		histograms := clearedHistograms(b)
		b.AwaitEarlier()

		b.If(wanted.Gt(0), func() {
			b.If(rule.Ne(0), func() { r.rescore(rule, seed) })
			worst, ties := r.findWorst(histograms, wanted)
			r.list(worst, ties, picks.At(b.BlockY(), pickStep.Mul(4)).At(job[2], 4), func(index tile.Val) tile.Val {
				name := b.Var("name", index)
				b.If(table.Ge(0), func() { name.Set(tables.Word(table.Add(index.Min(count.Sub(1))))) })
				return name.Val
			})
		})
	})
}

// clearedHistograms returns one for each digit of a rank.
func clearedHistograms(b *tile.Builder) (histograms []tile.Val) {
	for bits := 32; bits > 0; bits -= digitBits {
		histogram := b.Int(b.Shared(4 * threadBins * blockThreads))
		histogram.At(b.Thread(), 4*threadBins).Store(0, b.Int(0), b.Int(0))
		histograms = append(histograms, histogram)
	}
	b.Barrier()
	return histograms
}

func (r run) rescore(rule, seed tile.Val) {
	r.b.For("index", r.first, r.end, 1, func(index tile.Val) {
		r.scores.At(index, 4).Store(0, rule.Eq(byIndex).Select(index.ToFloat(), sample.Noise(seed, index)))
	})
}

// eachQuad visits the run with the rank of each score: an unsigned number that falls as the score rises.
func (r run) eachQuad(visit func(indices, ranks []tile.Val)) {
	r.b.For("at", r.first, r.end, quad, func(at tile.Val) {
		var indices, ranks []tile.Val
		for i, bits := range r.scores.At(at, 4).Load(0, quad) {
			indices, ranks = append(indices, at.Add(i)), append(ranks, bits.Lt(0).Select(bits, bits.Xor(0x7fffffff)))
		}
		visit(indices, tile.Named("rank", ranks))
	})
}

// findWorst returns the rank of the last candidate to keep, and how many of that rank are kept.
func (r run) findWorst(histograms []tile.Val, wanted tile.Val) (worst, ties tile.Val) {
	b := r.b
	worst, ties = b.Int(0), wanted
	for pass, histogram := range histograms {
		above := 32 - pass*digitBits
		shift := max(above-digitBits, 0)
		b.Note("Bits %d to %d of the worst rank.", shift, above-1)
		r.eachQuad(func(indices, ranks []tile.Val) {
			for i, rank := range ranks {
				counts := indices[i].Lt(r.end)
				if pass > 0 {
					counts = counts.And(rank.Xor(worst).Shr(above).Eq(0))
				}
				b.If(counts, func() { b.Emit(ir.AtomicAddShared, 0, histogram.At(rank.Shr(shift).And(1<<(above-shift)-1), 4), 1) })
			}
		})
		b.Barrier()
		bins, found := histogram.At(b.Thread(), 4*threadBins).Load(0, threadBins), b.Int(b.Shared(8))
		left := ties.Sub(sumsBefore(b, bins[0].Add(bins[1]))[0]).Named("left")
		b.If(left.Gt(0).And(left.Le(bins[0].Add(bins[1]))), func() {
			second := left.Gt(bins[0])
			found.Store(0, b.Thread().Mul(threadBins).Add(second.Select(b.Int(1), 0)), left.Sub(second.Select(bins[0], 0)))
		})
		b.Barrier()
		result := found.Load(0, 2)
		worst, ties = worst.Or(result[0].Shl(shift)).Named("worst"), result[1].Named("ties")
	}
	return worst, ties
}

// list writes the names of the candidates that rank before the worst, and of the first ties that rank as it does.
func (r run) list(worst, ties, picks tile.Val, nameOf func(index tile.Val) tile.Val) {
	const signBit = -1 << 31
	b := r.b
	b.Note("List those kept.")
	better, equal := b.Var("better", b.Int(0)), b.Var("equal", b.Int(0))
	count := func(index, rank tile.Val) (kept tile.Val) {
		isBetter, isEqual := index.Lt(r.end).And(rank.Xor(signBit).Lt(worst.Xor(signBit))), index.Lt(r.end).And(rank.Eq(worst))
		kept = isBetter.Or(isEqual.And(equal.Lt(ties)))
		better.Set(better.Add(isBetter.Select(b.Int(1), 0)))
		equal.Set(equal.Add(isEqual.Select(b.Int(1), 0)))
		return kept
	}
	r.eachQuad(func(indices, ranks []tile.Val) {
		for i, rank := range ranks {
			count(indices[i], rank)
		}
	})
	tile.Assign([]*tile.Var{better, equal}, sumsBefore(b, better.Val, equal.Val))
	r.eachQuad(func(indices, ranks []tile.Val) {
		var names []tile.Val
		for _, index := range indices {
			names = append(names, nameOf(index))
		}
		for i, rank := range ranks {
			place := better.Add(equal.Min(ties))
			b.If(count(indices[i], rank), func() { picks.At(place, 4).Store(0, names[i]) })
		}
	})
}
