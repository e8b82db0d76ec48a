package check

import (
	"fmt"
	"math"
	"slices"
)

// normalised returns y / rms(y), or zeros.
func normalised(y []float32) []float64 {
	if length := magnitude(y); length > 0 {
		return multiple(math.Sqrt(float64(len(y)))/length, y)
	}
	return make([]float64, len(y))
}

func (s *sideLayout) distance(run []float64, code uint16) (squares float64) {
	for d, value := range s.entry(code) {
		squares += (run[d] - float64(value)) * (run[d] - float64(value))
	}
	return squares
}

func (s *sideLayout) nearest(run []float64) (best uint16) {
	least := math.Inf(1)
	for code := range uint16(1) << s.width {
		if d := s.distance(run, code); d < least {
			best, least = code, d
		}
	}
	return best
}

// scaleFor returns the scale that kernel.Format prescribes for these codes of y.
func (s *sideLayout) scaleFor(side int, y []float32, codes []uint16) float64 {
	chosen := s.expand(packed{codes: codes, scale: 1})
	switch {
	case magnitude(y) == 0:
		return 0
	case side == keySide:
		return inner(y, y) / inner(y, chosen)
	}
	return inner(y, chosen) / inner(chosen, chosen)
}

// encode is the reference encoder.
func (s *sideLayout) encode(side int, y []float32) packed {
	var codes []uint16
	for run := range slices.Chunk(normalised(y), s.dims) {
		codes = append(codes, s.nearest(run))
	}
	return packed{codes: codes, scale: float32(s.scaleFor(side, y, codes))}
}

// wrongCode describes the first code that is not a nearest entry, if there is
// one. Between entries that are all but equally near, float32 may pick either.
func (s *sideLayout) wrongCode(y []float32, codes []uint16) string {
	if magnitude(y) == 0 {
		return ""
	}
	x := normalised(y)
	for i, code := range codes {
		run := x[i*s.dims:][:s.dims]
		best := s.nearest(run)
		excess := s.distance(run, code) - s.distance(run, best)
		if code != best && (excess == 0 || excess > roundoffSums*(1+inner(run, run))) {
			return fmt.Sprintf("channel %d has entry %d, and the nearest is %d", i*s.dims, code, best)
		}
	}
	return ""
}

// checkEncoded compares a cold page with the exact page that it was made from.
func (t *trial) checkEncoded(exact, cold *page) {
	for token := range t.entry.PageTokens {
		for side, to := range cold.layout.sides {
			where := func() string { return t.describe("%s %d of %s", sideNames[side], token, cold.name) }
			from := exact.layout.sides[side]
			source, got := from.get(exact.data, token), to.get(cold.data, token)
			y := from.expand(source)
			if !finite(magnitude(y)) {
				continue // append has failed
			}
			e := expectation{want: multiple(1, y), tolerance: roundoffBF16 + roundoffSums}
			var wrong string
			if to.coded() {
				// With the codes right, all that is left is the rounding of the scale.
				wrong = to.wrongCode(y, got.codes)
				e.want = multiple(to.scaleFor(side, y, got.codes), to.expand(packed{codes: got.codes, scale: 1}))
			} else if !slices.Equal(got.codes, source.codes) {
				wrong = "it is not a copy of the exact vector"
			}
			if wrong != "" {
				t.book.fail(t.entry.Encode, where()+": "+wrong)
			}
			t.book.add(e.judge(t.entry.Encode, multiple(1, to.expand(got)), where))
		}
	}
}
