package cpu

import (
	"cmp"
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

// The reference for pages, written from the comments of package kernel.

func rounded(code kernel.Code, v float64) float64 {
	if code == kernel.BF16 {
		return float64(half.FromBF16(half.BF16(float32(v))))
	}
	return float64(half.FromF16(half.F16(float32(max(-65504, min(65504, v))))))
}

func roundedAll(code kernel.Code, x vector) vector {
	return mapped(x, func(_ int, v float64) float64 { return rounded(code, v) })
}

func scaled(x vector, by float64) vector {
	return mapped(x, func(_ int, v float64) float64 { return v * by })
}

func widened(x []float32) vector {
	return mapped(make(vector, len(x)), func(i int, _ float64) float64 { return float64(x[i]) })
}

func roundedUp(v float64) float64 {
	fraction, exponent := math.Frexp(v)
	return math.Ldexp(math.Ceil(fraction*256)/256, exponent)
}

func e4m3Span(y vector, scale kernel.Scale) vector {
	by := 1.0
	if scale != kernel.NoScale {
		by = roundedUp(max(slices.Max(y), -slices.Min(y)) / 448)
	}
	return mapped(y, func(_ int, v float64) float64 {
		if v == 0 {
			return 0
		}
		_, exponent := math.Frexp(v / by)
		step := math.Ldexp(1, max(exponent-4, -9))
		return by * max(-448, min(448, step*math.RoundToEven(v/by/step)))
	})
}

func affineSpan(y vector, bits float64) vector {
	h, low, high := math.Exp2(bits-1), slices.Min(y), slices.Max(y)
	offset := rounded(kernel.BF16, low+h*(high-low)/(2*h-1))
	scale := roundedUp(max((offset-low)/h, (high-offset)/(h-1)))
	return mapped(y, func(_ int, v float64) float64 {
		if scale == 0 {
			return offset
		}
		return offset + scale*max(-h, min(h-1, math.RoundToEven((v-offset)/scale)))
	})
}

func nearestEntry(point, entries vector) (nearest int) {
	least := math.Inf(1)
	for e := range len(entries) / len(point) {
		var distance float64
		for d, v := range point {
			gap := v - entries[e*len(point)+d]
			distance += gap * gap
		}
		if distance < least {
			least, nearest = distance, e
		}
	}
	return nearest
}

func normalized(y vector, scale kernel.Scale) vector {
	if scale == kernel.NoScale || inner(y, y) == 0 {
		return y
	}
	return scaled(y, 1/math.Sqrt(inner(y, y)/float64(len(y))))
}

func entrySpan(c *kernel.Coding, y, entries vector, keys bool) (chosen vector) {
	for run := range slices.Chunk(normalized(y, c.Scale), c.Dims) {
		chosen = append(chosen, entries[nearestEntry(run, entries)*c.Dims:][:c.Dims]...)
	}
	dividend, divisor := inner(y, chosen), inner(chosen, chosen)
	if keys {
		dividend, divisor = inner(y, y), inner(y, chosen)
	}
	switch {
	case c.Scale == kernel.NoScale:
		return chosen
	case divisor <= 0:
		return scaled(chosen, 0)
	}
	return scaled(chosen, rounded(kernel.BF16, dividend/divisor))
}

func fittedTable(c *kernel.Coding, spans []vector, keys bool) vector {
	var numbers vector
	for _, y := range spans {
		numbers = append(numbers, normalized(y, c.Scale)...)
	}
	mean := sum(numbers) / float64(len(numbers))
	deviation := math.Sqrt(max(0, inner(numbers, numbers)/float64(len(numbers))-mean*mean))
	entries := mapped(widened(c.Entries), func(_ int, v float64) float64 { return mean + deviation*v })
	for range kernel.TableRounds {
		cells := make([]vector, len(entries))
		for i, v := range numbers {
			e := nearestEntry(numbers[i:i+1], entries)
			cells[e] = append(cells[e], v)
		}
		for e, cell := range cells {
			if len(cell) > 0 {
				entries[e] = sum(cell) / float64(len(cell))
			}
		}
	}
	if keys {
		return roundedAll(kernel.F16, entries)
	}
	return roundedAll(kernel.BF16, entries)
}

// codePart replaces a stretch of each token with what its codes stand for.
func codePart(p kernel.Stretch, page []vector, keys bool) {
	var spans []vector
	for _, y := range page {
		spans = slices.AppendSeq(spans, slices.Chunk(y[p.First:][:p.Channels], p.SpanChannels(p.Channels)))
	}
	entries := widened(p.Entries)
	if p.Code == kernel.Table {
		entries = fittedTable(p.Coding, spans, keys)
	}
	for _, y := range spans {
		switch p.Code {
		case kernel.F16, kernel.BF16:
			copy(y, roundedAll(p.Code, y))
		case kernel.E4M3:
			copy(y, e4m3Span(y, p.Scale))
		case kernel.Affine:
			copy(y, affineSpan(y, p.Bits))
		case kernel.Codebook, kernel.Table:
			copy(y, entrySpan(p.Coding, y, entries, keys))
		}
	}
}

func pageBasis(page []vector, rank int) (basis []vector) {
	rest := slices.Clone(page)
	for range rank {
		longest := slices.MaxFunc(rest, func(a, b vector) int { return cmp.Compare(inner(a, a), inner(b, b)) })
		if inner(longest, longest) < 1e-20 {
			longest = scaled(longest, 0)
		}
		row := normalized(longest, kernel.PerToken)
		for t, y := range rest {
			along := inner(y, row) / float64(len(y))
			rest[t] = mapped(y, func(d int, v float64) float64 { return v - along*row[d] })
		}
		basis = append(basis, roundedAll(kernel.F16, row))
	}
	return basis
}

// coldPage returns what a page of exact values reads as in a format.
func coldPage(f *kernel.Format, page []vector, keys bool) (cold []vector) {
	dim := len(page[0])
	var basis []vector
	if f.Basis == kernel.PageBasis {
		basis = pageBasis(page, f.Rank)
	}
	for _, y := range page {
		stored := slices.Clone(y)
		for r, row := range basis {
			stored[r] = rounded(kernel.F16, inner(y, row)/float64(dim))
		}
		if f.Basis != "" {
			clear(stored[f.Rank:])
		}
		cold = append(cold, stored)
	}
	for _, p := range f.Parts(dim) {
		codePart(p, cold, keys)
	}
	if basis != nil {
		for t := range cold {
			cold[t] = combination(cold[t], basis)
		}
	}
	return cold
}

func combination(weights vector, rows []vector) vector {
	total := make(vector, len(rows[0]))
	for r, row := range rows {
		for d, v := range row {
			total[d] += weights[r] * v
		}
	}
	return total
}

// A number within rounding of a tie may go either way, and so move its token.
func TestCodecMatchesReference(t *testing.T) {
	tokens, moved := 0, 0
	for seed := range uint64(300) {
		random := seeded(seed)
		keys, dim, count := seed%3 != 0, oneOf(random, 16, 32, 48, 80, 112), oneOf(random, 16, 32, 48)
		f, size := randomFormat(random, keys, dim, count), oneOf(random, 1e-4, 1, 1, 300, 4e4)
		page, got := make([]vector, count), make([]float32, 0, count*dim)
		for i := range page {
			mean, deviation := oneOf(random, 0, 0, size), oneOf(random, 0, size, size, size, size/8)
			page[i] = roundedAll(f.ExactCode(), mapped(make(vector, dim), func(int, float64) float64 { return mean + deviation*random.NormFloat64() }))
			for _, v := range page[i] {
				got = append(got, float32(v))
			}
		}
		codec.New(f, keys, dim, count).RoundTrip(got, got)
		before := moved
		for i, want := range coldPage(f, page, keys) {
			gaps := mapped(want, func(d int, v float64) float64 { return v - float64(got[i*dim+d]) })
			if tokens++; !(inner(gaps, gaps) <= 1e-7*inner(want, want)) {
				moved++
			}
		}
		if moved-before > 2 {
			t.Errorf("seed %d, %s: %d of %d tokens differ", seed, f.Name, moved-before, count)
		}
	}
	if moved*1000 > tokens {
		t.Errorf("%d of %d tokens differ", moved, tokens)
	}
}
