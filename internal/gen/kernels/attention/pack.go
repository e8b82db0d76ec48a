package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxE4M3 = 448
	// searchWidth is how many vectors of a lane share one pass over a codebook.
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
		codes, scales = p.packEntries(y, func(index tile.Val) []tile.Val { return []tile.Val{table.Shuffle(index)} })
	default:
		entries := p.b.Table("entries", floatBits(p.Entries))
		codes, scales = p.packEntries(y, func(index tile.Val) []tile.Val {
			return tile.Floats(entries.At(index, 4*p.Dims).Load(0, p.Dims))
		})
	}
	p.store(address, packBits(p.b, codes, p.IndexBits()), p.gather(scales, offsets))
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

func (p *part) packEntries(y []tile.Val, entry func(index tile.Val) []tile.Val) (codes []tile.Val, scales spanValues) {
	normalised, own := p.normalise(y)
	for vectors := range slices.Chunk(normalised, searchWidth*p.Dims) {
		codes = append(codes, p.nearest(entry, vectors)...)
	}
	if p.Scale == kernel.NoScale {
		return codes, nil
	}
	var coded []tile.Val
	for _, code := range codes {
		coded = append(coded, entry(code)...)
	}
	cross := p.dots("cross", y, coded)
	// Keys are scaled for unbiased inner products, and values for the least error.
	above, below := own, cross
	if !p.keys {
		above, below = cross, p.dots("coded_energy", coded, coded)
	}
	return codes, p.eachSpan(func(key spanKey) tile.Val { return below[key].Gt(0).Select(above[key].Div(below[key]), 0) })
}

// nearest returns the index of the entry nearest to each run of Dims values.
func (p *part) nearest(entry func(index tile.Val) []tile.Val, x []tile.Val) []tile.Val {
	b, count := p.b, len(x)/p.Dims
	best := b.Vars("best", slices.Repeat([]tile.Val{b.Float(lowest)}, count))
	codes := b.Vars("code", slices.Repeat([]tile.Val{b.Int(0)}, count))
	b.Note("Find the nearest entries.")
	b.For("entry", 0, 1<<p.IndexBits(), 1, func(index tile.Val) {
		c := tile.Named("c", entry(index))
		for i := range count {
			score := p.closeness(x[i*p.Dims:], c)
			codes[i].Set(score.Gt(best[i]).Select(index, codes[i]))
			best[i].Set(best[i].Max(score))
		}
	})
	return tile.Values(codes)
}

// closeness is highest for the nearest entry c. x·c - c·c/2 is the cheapest form,
// but it cancels for a table, whose entries may be close together far from zero.
func (p *part) closeness(x, c []tile.Val) tile.Val {
	if p.Code == kernel.Table {
		return x[0].Sub(c[0]).Mul(c[0].Sub(x[0]))
	}
	score := p.b.Float(0)
	for _, value := range c {
		score = value.Mul(-0.5).Fma(value, score)
	}
	score.Named("bias")
	for d, value := range c {
		score = x[d].Fma(value, score)
	}
	return score
}

func floatBits(values []float32) []uint32 {
	words := make([]uint32, len(values))
	for i, v := range values {
		words[i] = math.Float32bits(v)
	}
	return words
}
