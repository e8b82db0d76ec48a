package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// spanKey is a span of one of the lane's tokens, named by its token in lane 0.
type spanKey struct{ span, token int }

// spanValues has a value for each span of each of the lane's tokens.
type spanValues map[spanKey]tile.Val

// floats returns the lane's share of the part's channels, quad after quad.
func (p *part) floats(numbers sheet) []tile.Val {
	var y []tile.Val
	for i := range p.quads() {
		y = append(y, numbers[p.cell(i)].floats(tile.F16)...)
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

// reduce joins x over whole spans, which reach across lanes.
func (p *part) reduce(name string, x []tile.Val, join func(tile.Val, any) tile.Val, neutral float64) spanValues {
	own := spanValues{}
	for e, value := range x {
		keys := p.keysOf(e)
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

func (p *part) dots(name string, x, y []tile.Val) spanValues {
	products := make([]tile.Val, len(x))
	for e := range x {
		products[e] = x[e].Mul(y[e])
	}
	return p.reduce(name, products, tile.Val.Add, 0)
}

// of returns the value for the span of element e.
func (p *part) of(values spanValues, e int) tile.Val {
	keys := p.keysOf(e)
	if len(keys) > 1 {
		return p.inFirstFold().Select(values[keys[0]], values[keys[1]])
	}
	return values[keys[0]]
}

// normalise divides each span by its rms, if the coding has scales.
func (p *part) normalise(y []tile.Val) (normalised []tile.Val, energy spanValues) {
	if p.Scale == kernel.NoScale {
		return y, nil
	}
	energy = p.dots("energy", y, y)
	width := p.SpanChannels(p.Channels)
	inverse := p.eachSpan(func(key spanKey) tile.Val {
		square := energy[key].Div(min(width, p.Channels-key.span*width))
		return square.Gt(0).Select(square.Apply(ir.Rsqrt), 0).Named("inverse_rms")
	})
	for e := range y {
		normalised = append(normalised, y[e].Mul(p.of(inverse, e)))
	}
	return normalised, energy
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
