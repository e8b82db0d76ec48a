package page

import (
	"fmt"
	"math"
)

// The plot of the model is logarithmic on both axes, and this is its size.
const plotWidth, plotHeight = 440, 280

// plot has times against the bytes that a layer reads. Y grows downwards.
type plot struct {
	XTicks, YTicks    []mark
	Limit, Model      []mark
	Recorded, Entries []mark
}

// Plot draws the model, what it is fitted to, and where the entries fall on it.
func (d document) Plot() plot {
	least, most := math.MaxInt, 0
	include := func(bytes int) { least, most = min(least, bytes*4/5), max(most, bytes*5/4) }
	for _, r := range d.Model.Attention {
		include(r.Bytes)
	}
	for _, e := range d.Entries {
		include(e.Speed.Bytes)
	}
	between := func(v, low, high float64) float64 { return math.Log(v/low) / math.Log(high/low) }
	fastest, slowest := limit(least), d.Model.expect(most)
	at := func(bytes int, time float64, label string) mark {
		return mark{plotWidth * between(float64(bytes), float64(least), float64(most)), plotHeight * (1 - between(time, fastest, slowest)), label}
	}

	p := plot{Limit: []mark{at(least, limit(least), ""), at(most, limit(most), "")}}
	for step := 0.0; step <= 32; step++ {
		bytes := int(float64(least) * math.Pow(float64(most)/float64(least), step/32))
		p.Model = append(p.Model, at(bytes, d.Model.expect(bytes), ""))
	}
	for _, round := range []int{2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000} {
		if bytes := round * 1e6; bytes >= least && bytes <= most {
			p.XTicks = append(p.XTicks, at(bytes, fastest, fmt.Sprint(round)))
		}
		if time := float64(round); time >= fastest && time <= slowest {
			p.YTicks = append(p.YTicks, at(least, time, fmt.Sprint(round)))
		}
	}
	for _, r := range d.Model.Attention {
		p.Recorded = append(p.Recorded, at(r.Bytes, r.Microseconds, fmt.Sprintf("%s/%s, head dim %d: %.1f µs", r.Keys, r.Values, r.HeadDim, r.Microseconds)))
	}
	for _, e := range d.Entries {
		p.Entries = append(p.Entries, at(e.Speed.Bytes, e.Speed.Of("model"), e.Name))
	}
	return p
}
