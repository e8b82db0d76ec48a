package page

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

// code is how one part's bits become numbers.
type code struct {
	Title  string
	Format *kernel.Format
	*kernel.Coding
	// Lookup is nil if arithmetic or a shuffle expands the code.
	Lookup *plan.Lookup
	// A scalar code has a ruler, and a vector code a plane for each pair of channels.
	Ruler  *ruler
	Planes []plane
}

// A ruler runs from −100 to 100, and so does each side of a plane.
const halfSide = 100

type ruler struct {
	Levels []mark
	Ticks  []mark
	// Curve is the Gaussian that the levels are fitted to, if any.
	Curve string
}

// mark is a place on a plot.
type mark struct {
	X, Y  float64
	Label string
}

type plane struct {
	FirstChannel int
	Points       []mark
	// Rings has the radius of each whole standard deviation.
	Rings []float64
}

func newCode(role string, f *kernel.Format, c *kernel.Coding) code {
	drawn := code{Title: role + "s", Format: f, Coding: c, Lookup: plan.LookupOf(c, role != "value")}
	switch {
	case c.Float():
	case c.Dims > 1:
		for first := 0; first < c.Dims; first += 2 {
			drawn.Planes = append(drawn.Planes, newPlane(c, first))
		}
	case c.Entries != nil:
		drawn.Ruler = gaussianRuler(c.Entries)
	case c.Code == kernel.Affine:
		drawn.Ruler = evenRuler(c.IndexBits(), func(code int) float32 { return float32(code - 1<<(c.IndexBits()-1)) })
	default:
		drawn.Ruler = evenRuler(c.IndexBits(), func(code int) float32 { return half.FromE4M3(uint8(code)) })
	}
	return drawn
}

// reach is how many standard deviations a plot of the entries spans on each side.
func reach(entries []float32) float64 {
	return max(3, math.Ceil(2*float64(max(slices.Max(entries), -slices.Min(entries))))/2)
}

func gaussianRuler(entries []float32) *ruler {
	r, span := &ruler{}, reach(entries)
	at := func(level float64, label string) mark {
		return mark{halfSide * level / span, -halfSide * 0.6 * math.Exp(-level*level/2), label}
	}
	for i, level := range entries {
		r.Levels = append(r.Levels, at(float64(level), fmt.Sprintf("%d: %.4g", i, level)))
	}
	for sigma := -math.Floor(span); sigma <= span; sigma++ {
		r.Ticks = append(r.Ticks, at(sigma, fmt.Sprintf("%gσ", sigma)))
	}
	var curve strings.Builder
	for x := -halfSide; x <= halfSide; x += 2 {
		fmt.Fprintf(&curve, "%d,%.1f ", x, at(float64(x)*span/halfSide, "").Y)
	}
	r.Curve = curve.String()
	return r
}

// evenRuler draws every finite level at one height.
func evenRuler(bits int, levelOf func(code int) float32) *ruler {
	var least, most float32
	for code := range 1 << bits {
		if level := levelOf(code); !math.IsNaN(float64(level)) {
			least, most = min(least, level), max(most, level)
		}
	}
	r := &ruler{}
	at := func(level float32, label string) mark {
		return mark{float64(halfSide * level / max(most, -least)), -halfSide * 0.2, label}
	}
	for code := range 1 << bits {
		if level := levelOf(code); !math.IsNaN(float64(level)) {
			r.Levels = append(r.Levels, at(level, fmt.Sprintf("%d: %g", code, level)))
		}
	}
	for _, level := range []float32{least, 0, most} {
		r.Ticks = append(r.Ticks, at(level, fmt.Sprint(level)))
	}
	return r
}

func newPlane(c *kernel.Coding, first int) plane {
	p, unit := plane{FirstChannel: first}, halfSide/reach(c.Entries)
	for values := range slices.Chunk(c.Entries, c.Dims) {
		p.Points = append(p.Points, mark{unit * float64(values[first]), -unit * float64(values[first+1]), fmt.Sprintf("%d: %.3g", len(p.Points), values)})
	}
	for sigma := 1.0; sigma*unit <= halfSide; sigma++ {
		p.Rings = append(p.Rings, sigma*unit)
	}
	return p
}
