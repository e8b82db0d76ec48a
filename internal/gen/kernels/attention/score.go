package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// query is a set of heads as decode's right operand.
type query struct {
	// words has one for every 16 channels.
	words []tile.Val
	// sums has head t's sum over each span that has an offset.
	sums map[partSpan]tile.Val
}

type partSpan struct {
	*part
	span int
}

// pairScores is head t's scores for tokens g and g+8.
type pairScores [2]tile.Val

// operand returns the query's channels for one of a part's patches.
func (q query) operand(p *part, channel int) tile.B {
	block := channel / kernel.BlockChannels
	operand := tile.B{Type: p.half, Words: [2]tile.Val{q.words[block], p.b.Int(0)}}
	if channel+kernel.BlockChannels < p.First+p.Channels {
		operand.Words[1] = q.words[block+1]
	}
	return operand
}

// newQuery also takes the sums that the parts' offsets multiply, as scores against keys of ones.
func newQuery(words []tile.Val, parts []*part) query {
	q := query{words: words, sums: map[partSpan]tile.Val{}}
	for _, p := range parts {
		if p.Code != kernel.Affine {
			continue
		}
		one := p.b.Int(p.half.Both(1))
		sums := slices.Repeat([]tile.C{p.b.Zero()}, p.spans())
		for channel := p.First; channel < p.First+p.Channels; channel += plan.PatchChannels {
			ones := tile.A{Type: p.half, Words: [4]tile.Val{one, one, one, one}}
			sums[p.span(channel)] = tile.Mma(ones, q.operand(p, channel), sums[p.span(channel)])
		}
		for span, c := range sums {
			q.sums[partSpan{p, span}] = c[0].Add(c[3]).Named("query_sum")
		}
	}
	return q
}

// score returns each query's scores against a tile of keys. With a basis in the
// page, the queries are projected onto it, and the keys are never rebuilt.
func (s *side) score(queries []query, packed []tile.Val) []pairScores {
	if s.basis != nil {
		projected := make([][]tile.Val, len(queries))
		for _, rows := range s.basis {
			for i, products := range scoreParts([]*part{rows}, queries, packed) {
				projected[i] = append(projected[i], tile.F16.Saturate(products[0], products[1]).Transpose())
			}
		}
		queries = nil
		for _, words := range projected {
			queries = append(queries, newQuery(words, s.parts))
		}
	}
	return scoreParts(s.parts, queries, packed)
}

// scoreParts multiplies levels alone, and then scales the scores, not the keys.
func scoreParts(parts []*part, queries []query, packed []tile.Val) []pairScores {
	terms := make([][2][]tile.Val, len(queries))
	for _, p := range parts {
		products := make([][][2]tile.C, len(queries)) // by query, span and half
		for i := range products {
			products[i] = slices.Repeat([][2]tile.C{{p.b.Zero(), p.b.Zero()}}, p.spans())
		}
		p.eachPatch(packed, func(half, channel int, keys tile.A) {
			for i, q := range queries {
				sum := &products[i][p.span(channel)][half]
				*sum = tile.Mma(keys, q.operand(p, channel), *sum)
			}
		})
		for span := range p.spans() {
			scales, offsets := p.scaling(packed, span)
			for i, q := range queries {
				for half, c := range products[i][span] {
					term := c[0].Add(c[3])
					if scales != nil {
						term = term.Mul(scales[half])
					}
					if offsets != nil {
						term = q.sums[partSpan{p, span}].Fma(offsets[half], term)
					}
					terms[i][half] = append(terms[i][half], term)
				}
			}
		}
	}
	scores := make([]pairScores, len(queries))
	for i := range scores {
		for half, addends := range terms[i] {
			scores[i][half] = tile.Fold(addends, tile.Val.Add).Named("score")
		}
	}
	return scores
}
