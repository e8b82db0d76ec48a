package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxE4M3 = 448
	// searchWidth is how many numbers of a lane share one pass over a table.
	searchWidth = 16
)

// pack encodes the part's channels of a tile, as kernel.Code says, and stores them.
// table is the lane's entry of the page's table, if the coding has one.
func (p *part) pack(address tile.Val, numbers sheet, table tile.Val) {
	if p.Float() {
		p.storeSheet(address, numbers)
		return
	}
	var codes []tile.Val
	var scales, offsets spanValues
	switch y := p.floats(numbers); p.Code {
	case kernel.E4M3:
		codes, scales = p.packE4M3(y)
	case kernel.Affine:
		codes, scales, offsets = p.packAffine(y)
	case kernel.Table:
		codes, scales = p.packEntries(y, func(factors []tile.Val) matches { return p.searchTable(table, y, factors) })
	default:
		codes, scales = p.packEntries(y, func(factors []tile.Val) matches { return p.searcher.search(p.quadsOf(numbers), factors) })
	}
	// A searcher has joined the codes of each quad.
	width := p.layout.QuadBits * p.quads() / len(codes)
	p.store(address, packBits(p.b, codes, width), p.gather(scales, offsets))
}

// roundUp returns the least bf16 that is not below x, which is not negative.
func roundUp(x tile.Val) tile.Val { return x.AsInt().Add(0xffff).And(0xffff0000).AsFloat() }

func (p *part) inverses(scales spanValues) spanValues {
	return p.eachSpan(func(key spanKey) tile.Val { return scales[key].Gt(0).Select(p.b.Float(1).Div(scales[key]), 0) })
}

func (p *part) packE4M3(y []tile.Val) (codes []tile.Val, scales spanValues) {
	sizes := make([]tile.Val, len(y))
	for e := range y {
		sizes[e] = y[e].AsInt().And(math.MaxInt32).AsFloat()
	}
	if p.Scale != kernel.NoScale {
		largest := p.reduce("largest", sizes, tile.Val.Max, 0)
		scales = p.eachSpan(func(key spanKey) tile.Val { return roundUp(largest[key].Div(maxE4M3)) })
		inverses := p.inverses(scales)
		for e := range sizes {
			sizes[e] = sizes[e].Mul(p.of(inverses, e))
		}
	}
	for e, size := range sizes {
		// With the bias of e4m3, the code is the float's top bits, rounded to even.
		bits := size.Min(maxE4M3).Mul(0x1p-120).AsInt()
		code := bits.Add(1<<19 - 1).Add(bits.Shr(20).And(1)).Shr(20)
		codes = append(codes, code.Or(y[e].AsInt().Shr(24).And(0x80)))
	}
	return codes, scales
}

func (p *part) packAffine(y []tile.Val) (codes []tile.Val, scales, offsets spanValues) {
	h := 1 << (p.IndexBits() - 1)
	low, high := p.reduce("low", y, tile.Val.Min, math.Inf(1)), p.reduce("high", y, tile.Val.Max, math.Inf(-1))
	offsets = p.eachSpan(func(key spanKey) tile.Val {
		middle := high[key].Sub(low[key]).Fma(float64(h)/float64(2*h-1), low[key])
		offset, _ := tile.BF16.Unpack(tile.BF16.Pack(middle, middle))
		return offset.Named("offset")
	})
	scales = p.eachSpan(func(key spanKey) tile.Val {
		return roundUp(offsets[key].Sub(low[key]).Div(h).Max(high[key].Sub(offsets[key]).Div(h - 1)).Max(0)).Named("scale")
	})
	inverses := p.inverses(scales)
	for e := range y {
		level := y[e].Sub(p.of(offsets, e)).Mul(p.of(inverses, e)).Max(-h).Min(h - 1)
		// The sum's last bit is worth one, so adding rounds, and leaves the code in the low bits.
		codes = append(codes, level.Add(3<<22+h).AsInt().And(2*h-1))
	}
	return codes, scales, offsets
}

// matches is the entries chosen for numbers y: their codes, and for each quad their
// products with y and with themselves.
type matches struct{ codes, cross, energy []tile.Val }

func (p *part) packEntries(y []tile.Val, search func(factors []tile.Val) matches) (codes []tile.Val, scales spanValues) {
	own, factors := p.measure(y)
	m := search(factors)
	if codes = m.codes; p.Scale == kernel.NoScale {
		return codes, nil
	}
	cross := p.reduce("cross", m.cross, tile.Val.Add, 0)
	// Keys are scaled for unbiased inner products, and values for the least error.
	above, below := own, cross
	if !p.keys {
		above, below = cross, p.reduce("coded_energy", m.energy, tile.Val.Add, 0)
	}
	return codes, p.eachSpan(func(key spanKey) tile.Val { return below[key].Gt(0).Select(above[key].Div(below[key]), 0) })
}

// searchTable finds the entry nearest to each number, times its quad's factor.
func (p *part) searchTable(table tile.Val, y, factors []tile.Val) (m matches) {
	b := p.b
	for x := range slices.Chunk(scaleQuads(y, factors), searchWidth) {
		least := b.EqualVars("least", len(x), b.Float(math.MaxFloat32))
		nearest := b.EqualVars("code", len(x), b.Int(0))
		b.Note("Find the nearest entries.")
		b.For("entry", 0, 1<<p.IndexBits(), 1, func(index tile.Val) {
			c := table.Shuffle(index).Named("c")
			for i := range x {
				distance := x[i].Sub(c).Mul(x[i].Sub(c))
				nearest[i].Set(distance.Lt(least[i]).Select(index, nearest[i]))
				least[i].Set(least[i].Min(distance))
			}
		})
		m.codes = append(m.codes, tile.Values(nearest)...)
	}
	for e := 0; e < len(y); e += plan.QuadChannels {
		var coded []tile.Val
		for _, code := range m.codes[e:][:plan.QuadChannels] {
			coded = append(coded, table.Shuffle(code))
		}
		m.cross, m.energy = append(m.cross, tile.Dot(coded, y[e:])), append(m.energy, tile.Dot(coded, coded))
	}
	return m
}

func floatBits(values []float32) []uint32 {
	words := make([]uint32, len(values))
	for i, v := range values {
		words[i] = math.Float32bits(v)
	}
	return words
}
