package check

import (
	"fmt"
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// verdict is that on one side of an encoded page. An encoder makes choices, so it is
// judged by their properties, each given the choices before it. Below, doubt is how
// far the kernel's input may be from the reference's: zero but for a basis' coefficients.
type verdict struct {
	// worst is the greatest relative error of a scale or an offset.
	worst float64
	wrong string
}

func (v *verdict) refuse(format string, args ...any) {
	if v.wrong == "" {
		v.wrong = fmt.Sprintf(format, args...)
	}
}

// judgeNumber requires got to be the rounding of something within slack of want.
func (v *verdict) judgeNumber(name string, got float32, want, slack float64, round func(float64) float64) {
	x := float64(got)
	if x != want {
		v.worst = max(v.worst, math.Abs(x-want)/(math.Abs(want)+slack/roundoffBF16))
	}
	if !(round(want-slack) <= x && x <= round(want+slack)) {
		v.refuse("its %s is %.5g, an error from %.5g", name, x, want)
	}
}

// judgeLevels checks a span of a code without entries.
func (v *verdict) judgeLevels(p *partLayout, y []float32, doubt float64, codes []uint16, numbers [2]float32) {
	scale, offset := float64(numbers[0]), float64(numbers[1])
	if p.Code == kernel.Affine {
		v.judgeNumber("offset", numbers[1], p.offsetFor(y), doubt+roundoffSums*peak(y), nearestBF16)
	}
	if p.Scale != kernel.NoScale {
		want, steps := p.rangeScale(y, offset), float64(maxE4M3)
		if p.Code == kernel.Affine {
			steps = p.middle() - 1
		}
		v.judgeNumber("scale", numbers[0], want, doubt/steps+roundoffSums*want, upToBF16)
	}
	best, got, want := make([]uint16, len(y)), make([]float32, len(y)), make([]float32, len(y))
	p.nearestLevels(best, y, numbers)
	p.levels(got, codes, nil)
	p.levels(want, best, nil)
	for c, value := range y {
		x := float64(value) - offset
		excess := math.Abs(scale*float64(got[c])-x) - math.Abs(scale*float64(want[c])-x)
		if !(excess <= 2*doubt+roundoffSums*(math.Abs(x)+math.Abs(offset))) {
			v.refuse("%.5g has level %g, and the nearest is %g", value, got[c], want[c])
		}
	}
}

// searchDoubt is the doubt of a searched number of that size. With a scale, the
// rms that it was divided by is in doubt too.
func (p *partLayout) searchDoubt(doubt, factor, size float64) float64 {
	switch {
	case p.Scale == kernel.NoScale || doubt == 0:
		return doubt
	case factor == 0:
		return 1 + size
	}
	return min(doubt*factor, 1) * (1 + size)
}

// judgeEntries checks a span of a Codebook or a Table. Between entries that are all
// but equally near, float32 may pick either.
func (v *verdict) judgeEntries(p *partLayout, y []float32, doubt float64, codes []uint16, scale float32, entries []float32) {
	x, factor := p.searched(y)
	for i, code := range codes {
		run := x[i*p.Dims:][:p.Dims]
		best, least := nearestEntry(run, entries)
		allowed := math.Sqrt(least) + 2*math.Sqrt(float64(p.Dims))*p.searchDoubt(doubt, factor, magnitude(run))
		if factor != 0 && squaredDistance(run, entries, int(code)) > allowed*allowed+roundoffSums*(least+inner(run, run)) {
			v.refuse("%.5g has entry %d, and the nearest is %d", run, code, best)
		}
	}
	if p.Scale == kernel.NoScale {
		return
	}
	chosen := make([]float32, len(y))
	p.levels(chosen, codes, entries)
	want := p.fittedScale(y, chosen)
	if factor == 0 && doubt == 0 || magnitude(chosen) == 0 {
		v.judgeNumber("scale", scale, want, 0, nearestBF16)
		return
	}
	// The scale has up to three factors of y, and ⟨y,ŷ⟩ loses precision as it cancels.
	cosine := math.Abs(inner(y, chosen)) / (magnitude(y) * magnitude(chosen))
	if relative := (roundoffSums + 3*doubt*factor) / cosine; relative < 0.5 {
		v.judgeNumber("scale", scale, want, relative/(1-relative)*math.Abs(want), nearestBF16)
	} else if !finite(float64(scale)) {
		v.refuse("its scale is %g", scale)
	}
}

func (v *verdict) judgePart(r *sideReader, part int, vectors [][]float32, doubts []float64) {
	p, entries := r.parts[part], r.codebooks[part]
	if p.Code == kernel.Table {
		v.judgeTable(p, entries, vectors, doubts)
	}
	for token := 0; token < len(vectors) && v.wrong == ""; token++ {
		got := p.get(r.locate(r.page, token))
		for i, numbers := range got.spans {
			y, codes := p.span(vectors[token][p.First:], i), p.spanCodes(got, i)
			if p.looksUp() {
				v.judgeEntries(p, y, doubts[token], codes, numbers[0], entries)
			} else {
				v.judgeLevels(p, y, doubts[token], codes, numbers)
			}
			if v.wrong != "" {
				v.wrong = fmt.Sprintf("token %d, from channel %d: %s", token, p.First+i*kernel.GroupChannels, v.wrong)
				return
			}
		}
	}
}

// judgeEncoded compares one side of a cold page with the vectors that it was made from.
func judgeEncoded(r *sideReader, vectors [][]float32) (v verdict) {
	doubts := make([]float64, len(vectors))
	if len(r.rows) > 0 {
		v.judgeBasis(r.rows, vectors)
		for token, y := range vectors {
			doubts[token] = coefficientDoubt(y)
		}
		vectors = coefficients(vectors, r.rows)
	}
	for part := range r.parts {
		v.judgePart(r, part, vectors, doubts)
	}
	return v
}

// checkEncoded compares a cold page with the exact page that it was made from.
func (t *trial) checkEncoded(exact []byte, cold *page) {
	for side, layout := range cold.layout.sides {
		vectors := t.exact.sides[side].reader(exact).vectors()
		if !allFinite(vectors) {
			continue // append or restore has failed
		}
		v := judgeEncoded(layout.reader(cold.data), vectors)
		if v.wrong != "" {
			t.book.fail(t.entry.Encode, t.describe("%ss of %s: %s", sideNames[side], cold.name, v.wrong))
		}
		t.book.add(Result{Kernel: t.entry.Encode, Error: v.worst, OK: true})
	}
}

func allFinite(vectors [][]float32) bool {
	for _, y := range vectors {
		if !finite(magnitude(y)) {
			return false
		}
	}
	return true
}
