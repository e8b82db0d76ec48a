package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// attendRun folds tokens into the sets. There must be some, and page holds the first.
func (d *decoder) attendRun(sets []*headSet, pages headPages, r tokenRange, page tile.Val) {
	b, exact, values := d.b, pages.pool == d.exact.pool, pages.values.whole()
	b.Note("The %s tiles.", pages.name)
	var queries []query
	var offsets [][]*tile.Var // by set and span: the weighted sum of the values' offsets
	for _, set := range sets {
		queries = append(queries, newQuery(set.query, pages.keys.parts))
		offsets = append(offsets, b.EqualVars("offsets", values.spans(), b.Float(0)))
	}
	d.eachTile(pages, page, r.firstTile(), r.lastTile(), func(i tile.Val, take func(*side) []tile.Val, spent func(*side)) {
		b.Note("Scores: keys times queries.")
		scores := pages.keys.score(queries, take(pages.keys))
		spent(pages.keys)
		start := i.Mul(kernel.TileTokens)
		d.capAndMask(scores, r.first.Sub(start), r.end.Sub(start), exact)
		d.raiseMaximum(sets, offsets, scores)

		packed := take(pages.values)
		if exact {
			packed = pages.values.clearFrom(r.end.Sub(start), packed)
		}
		d.accumulate(sets, offsets, scores, values, packed)
		spent(pages.values)
	})
	if values.Code == kernel.Affine {
		d.addOffsets(sets, offsets, values)
	}
}

// eachTile loops over tiles first to last. If there is room, a side's registers are
// reloaded for the next tile as soon as they are spent, which keeps enough bytes
// in flight: prefetching into L2 as well is slower.
func (d *decoder) eachTile(pages headPages, firstPage, first, last tile.Val, body func(i tile.Val, take func(*side) []tile.Val, spent func(*side))) {
	b := d.b
	last.Named("last")
	if pages.keys.words+pages.values.words > d.Launch.AheadWords {
		page := b.Var("tile_page", firstPage)
		b.For("tile", first, last.Add(1), 1, func(i tile.Val) {
			at := pages.tile(page.Val, i)
			page.Set(pages.pageOf(i.Add(1).Min(last)))
			body(i, func(s *side) []tile.Val { return s.load(at) }, func(*side) {})
		})
		return
	}
	start := pages.tile(firstPage, first)
	held := map[*side][]*tile.Var{}
	for _, s := range []*side{pages.keys, pages.values} {
		held[s] = b.Vars(s.name+"s", s.load(start))
	}
	b.For("tile", first, last.Add(1), 1, func(i tile.Val) {
		more, next := i.Lt(last).Named("more"), pages.find(pages.table, i.Add(1).Min(last))
		body(i, func(s *side) []tile.Val { return tile.Values(held[s]) }, func(s *side) {
			b.If(more, func() { tile.Assign(held[s], s.load(next)) })
		})
	})
}

// capAndMask hides the tile's tokens before first and, if it can be cut short, from end on.
func (d *decoder) capAndMask(scores []pairScores, first, end tile.Val, short bool) {
	for i := range scores {
		for half, score := range capScores(d.b, d.softcap, scores[i][:]) {
			token := d.b.Group().Add(half * plan.PatchTokens)
			seen := token.Ge(first)
			if short {
				seen = seen.And(token.Lt(end))
			}
			scores[i][half] = seen.Select(score, math.Inf(-1)).Named("seen")
		}
	}
}

func (d *decoder) raiseMaximum(sets []*headSet, offsets [][]*tile.Var, scores []pairScores) {
	d.b.Note("Rescale only when a score leaves the maximum far behind.")
	for i, set := range sets {
		highest := scores[i][0].Max(scores[i][1]).Named("highest")
		d.b.If(highest.Sub(set.maximum).Gt(maximumSlack).Any(), func() {
			raised := highest.Highest(tile.AcrossGroups).Max(set.maximum).Named("raised")
			factor := exp2(set.maximum.Sub(raised)).Named("factor")
			set.maximum.Set(raised)
			scaleAll(slices.Concat(slices.Concat(set.output...), offsets[i], []*tile.Var{set.sum}), factor)
		})
	}
}

// accumulate multiplies levels alone: scales go into the weights, and offsets into sums of their own.
func (d *decoder) accumulate(sets []*headSet, offsetSums [][]*tile.Var, scores []pairScores, values *part, packed []tile.Val) {
	d.b.Note("Outputs: values times weights.")
	operands := make([][][2]tile.B, len(sets)) // by set, span and half
	for i, set := range sets {
		var weights [2]tile.Val
		for half, score := range scores[i] {
			weights[half] = exp2(score.Sub(set.maximum)).Named("weight")
			set.sum.Set(set.sum.Add(weights[half]))
		}
		for span, sum := range offsetSums[i] {
			scaled := weights
			scales, offsets := values.scaling(packed, span)
			for half, scale := range scales {
				scaled[half] = weights[half].Mul(scale)
			}
			for half, offset := range offsets {
				sum.Set(weights[half].Fma(offset, sum))
			}
			operands[i] = append(operands[i], d.weightOperands(values, values.half.Pack(scaled[0], scaled[1])))
		}
	}
	values.eachPatch(packed, func(half, channel int, operand tile.A) {
		for i, set := range sets {
			set.output[channel/plan.PatchChannels].AddProduct(operand, operands[i][values.span(channel)][half])
		}
	})
}

// foldedPatch reports whether an output patch has its two halves of the tokens in different groups.
func (d *decoder) foldedPatch(patch int) bool { return (patch+1)*plan.PatchChannels > d.HeadDim }

func (d *decoder) addOffsets(sets []*headSet, offsetSums [][]*tile.Var, values *part) {
	for i, set := range sets {
		var totals []tile.Val
		for _, sum := range offsetSums[i] {
			totals = append(totals, sum.Sum(tile.AcrossGroups))
		}
		for patch, acc := range set.output {
			total := totals[values.span(patch*plan.PatchChannels)]
			if d.foldedPatch(patch) {
				total = values.inFirstFold().Select(total, 0)
			}
			for _, out := range acc {
				out.Set(out.Add(total))
			}
		}
	}
}

// weightOperands turns a word with the weights of tokens g and g+8 for head t into
// the right operands of the tile's two halves.
func (d *decoder) weightOperands(values *part, word tile.Val) [2]tile.B {
	g := d.b.Group()
	even := g.Rem(2).Eq(0)
	operands := [2]tile.B{{Type: values.half}, {Type: values.half}}
	for w := range 2 {
		both := word.Shuffle(d.b.InGroup().Mul(2).Add(w).Mul(4).Add(g.Div(2)))
		// Byte 4 is zero, so these give (p, 0) in even columns and (0, p) in odd ones.
		operands[0].Words[w] = both.Prmt(0, even.Select(d.b.Int(0x4410), 0x1044))
		operands[1].Words[w] = both.Prmt(0, even.Select(d.b.Int(0x4432), 0x3244))
	}
	return operands
}
