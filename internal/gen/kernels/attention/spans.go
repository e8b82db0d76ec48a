package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// spanKey is a span of one of the lane's tokens, named by its token in lane 0.
type spanKey struct{ span, token int }

// spanValues has a value for each span of each of the lane's tokens.
type spanValues map[spanKey]tile.Val

// quadsOf returns the lane's share of the part's channels.
func (p *part) quadsOf(numbers sheet) (quads []quad) {
	for i := range p.quads() {
		quads = append(quads, numbers[p.cell(i)])
	}
	return quads
}

// floats returns the same, number by number.
func (p *part) floats(numbers sheet) (y []tile.Val) {
	for _, q := range p.quadsOf(numbers) {
		y = append(y, q.floats()...)
	}
	return y
}

// keysOf returns the span of element e. A folded quad has two: one for the lanes
// of each fold.
func (p *part) keysOf(e int) []spanKey {
	i := e / plan.QuadChannels
	key := spanKey{p.span(p.cell(i).Channel), p.cell(i).Token}
	if p.folded(i) {
		return []spanKey{key, {key.span, key.token + plan.PatchTokens}}
	}
	return []spanKey{key}
}

// eachSpan computes a value for every span.
func (p *part) eachSpan(value func(spanKey) tile.Val) spanValues {
	values := spanValues{}
	for e := 0; e < p.quads()*plan.QuadChannels; e += plan.QuadChannels {
		for _, key := range p.keysOf(e) {
			if _, done := values[key]; !done {
				values[key] = value(key)
			}
		}
	}
	return values
}

// reduce joins x, which has a value for each number or for each quad, over whole spans,
// which reach across lanes.
func (p *part) reduce(name string, x []tile.Val, join func(tile.Val, any) tile.Val, neutral float64) spanValues {
	own := spanValues{}
	for e, value := range x {
		keys := p.keysOf(e * p.quads() * plan.QuadChannels / len(x))
		shares := []tile.Val{value}
		if len(keys) > 1 {
			shares = []tile.Val{p.inFirstFold().Select(value, neutral), p.inFirstFold().Select(p.b.Float(neutral), value)}
		}
		for i, key := range keys {
			if sofar, started := own[key]; started {
				shares[i] = join(sofar, shares[i])
			}
			own[key] = shares[i]
		}
	}
	sameToken := tile.AcrossGroups
	if p.keys {
		sameToken = tile.WithinGroup
	}
	return p.eachSpan(func(key spanKey) tile.Val { return own[key].Reduce(sameToken, join).Named("%s", name) })
}

// of returns the value for the span of element e.
func (p *part) of(values spanValues, e int) tile.Val {
	keys := p.keysOf(e)
	if len(keys) > 1 {
		return p.inFirstFold().Select(values[keys[0]], values[keys[1]])
	}
	return values[keys[0]]
}

// measure returns each span's sum of squares, if the coding has scales, and for each
// quad what brings its span to an rms of one.
func (p *part) measure(y []tile.Val) (energy spanValues, factors []tile.Val) {
	if p.Scale == kernel.NoScale {
		return nil, slices.Repeat([]tile.Val{p.b.Float(1)}, p.quads())
	}
	var squares []tile.Val
	for q := range slices.Chunk(y, plan.QuadChannels) {
		squares = append(squares, tile.Dot(q, q))
	}
	energy = p.reduce("energy", squares, tile.Val.Add, 0)
	width := p.SpanChannels(p.Channels)
	inverse := p.eachSpan(func(key spanKey) tile.Val {
		square := energy[key].Div(min(width, p.Channels-key.span*width))
		return square.Gt(0).Select(square.Apply(ir.Rsqrt), 0).Named("inverse_rms")
	})
	for i := range p.quads() {
		factors = append(factors, p.of(inverse, i*plan.QuadChannels))
	}
	return energy, factors
}

// scaleQuads multiplies each quad by its factor.
func scaleQuads(y, factors []tile.Val) (scaled []tile.Val) {
	for e := range y {
		scaled = append(scaled, y[e].Mul(factors[e/plan.QuadChannels]))
	}
	return scaled
}

// gather returns the words that spanWords reads, from the lanes that hold their numbers.
func (p *part) gather(numbers ...spanValues) []tile.Val {
	var words []tile.Val
	for span := range p.spans() {
		for _, values := range numbers[:p.SpanNumbers()] {
			pair := func(token int) tile.Val {
				return tile.BF16.Pack(values[spanKey{span, token}], values[spanKey{span, token + plan.PatchTokens}])
			}
			word := pair(0)
			if !p.keys {
				// Tokens 2t and 2t+1 are with the lanes at place t.
				holder := p.b.Group().Div(2)
				word = p.b.Group().Rem(2).Eq(0).Select(word.Shuffle(holder), pair(1).Shuffle(holder))
			}
			words = append(words, word)
		}
	}
	return words
}
