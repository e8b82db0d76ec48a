package page

import (
	_ "embed"
	"encoding/json"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/kerf/kerf/internal/gen/explain"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

//go:generate go test . -run TestRecordedTimesAreCurrent -update

// recordedJSON is the rows of bench/results that the page uses.
//
//go:embed recorded.json
var recordedJSON []byte

// bandwidth is the GB/s that a plain read reaches on the H100 of the recorded times.
const bandwidth = 3205

// The case for which attention was recorded in every format, with the default plan.
const (
	sequences, context     = 32, 8192
	kvHeads, recordedGroup = 8, 4
	sinkTokens             = 16
	recentTokens           = 32
)

// layerMatrices has the outputs and inputs of the four matmuls that were recorded.
var layerMatrices = [][2]int{{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}}

type recorded struct {
	Attention []attentionTime `json:"attention"`
	Matmul    []matmulTime    `json:"matmul"`
}

type attentionTime struct {
	Keys         string  `json:"keys"`
	Values       string  `json:"values"`
	HeadDim      int     `json:"head_dim"`
	PageTokens   int     `json:"page_tokens"`
	Bytes        int     `json:"bytes"`
	Microseconds float64 `json:"microseconds"`
}

// matmulTime is for one row.
type matmulTime struct {
	Weights      string  `json:"weights"`
	Microseconds float64 `json:"microseconds"`
}

func limit(bytes int) float64 { return float64(bytes) / (bandwidth * 1e3) }

// speedModel is a line through the recorded times of attention, against their limits.
type speedModel struct {
	recorded
	Fixed, Slope float64
	// Least and Most bound a recorded time over the model's.
	Least, Most float64
}

func fitModel() (*speedModel, error) {
	m := &speedModel{Least: 1, Most: 1}
	if err := json.Unmarshal(recordedJSON, &m.recorded); err != nil {
		return nil, err
	}
	var limits, times, weights []float64
	for _, r := range m.Attention {
		limits, times = append(limits, limit(r.Bytes)), append(times, r.Microseconds)
		// So the errors are relative. The fit wants weights that sum to well above one.
		weights = append(weights, 1e6/(r.Microseconds*r.Microseconds))
	}
	m.Fixed, m.Slope = stat.LinearRegression(limits, times, weights, false)
	for _, r := range m.Attention {
		ratio := r.Microseconds / m.expect(r.Bytes)
		m.Least, m.Most = min(m.Least, ratio), max(m.Most, ratio)
	}
	return m, nil
}

func (m *speedModel) expect(bytes int) float64 { return m.Fixed + m.Slope*limit(bytes) }

func (m *speedModel) bar(bytes int) bar {
	expected := m.expect(bytes)
	return bar{"model", "Expected (a model)", expected, max(limit(bytes), m.Least*expected), m.Most * expected}
}

// speed is times for one piece of work, to be drawn at one scale.
type speed struct {
	Bytes int
	Bars  []bar
}

// bar is a time in microseconds. Kind is "limit", "model", "recorded" or "baseline".
type bar struct {
	Kind, Label string
	Time        float64
	// Low and High are the model's range.
	Low, High float64
}

// Width returns a time as a percentage of the longest.
func (s speed) Width(time float64) float64 {
	longest := 0.0
	for _, b := range s.Bars {
		longest = max(longest, b.Time, b.High)
	}
	return 100 * time / longest
}

// Share returns the percentage of the bandwidth that the work takes if it lasts that long.
func (s speed) Share(time float64) float64 { return 100 * limit(s.Bytes) / time }

// Of returns the time of a kind of bar, or zero.
func (s speed) Of(kind string) float64 {
	if i := slices.IndexFunc(s.Bars, func(b bar) bool { return b.Kind == kind }); i >= 0 {
		return s.Bars[i].Time
	}
	return 0
}

// Megabytes is Bytes in millions.
func (s speed) Megabytes() float64 { return float64(s.Bytes) / 1e6 }

func newSpeed(bytes int) speed {
	return speed{bytes, []bar{{Kind: "limit", Label: "Bandwidth limit", Time: limit(bytes)}}}
}

// layerBytes returns what decode reads of one layer's cache, and what it would if every
// page were exact. It reads no bytes of alignment.
func layerBytes(a *explain.Attention) (read, allExact int) {
	pagesOf := func(tokens int) int { return intmath.CeilDiv(tokens, a.PageTokens) }
	all, young := pagesOf(context), pagesOf(sinkTokens)+pagesOf(recentTokens)+1
	cold, exact := a.PageBytes-a.AlignmentBytes, a.ExactPageBytes-a.ExactAlignmentBytes
	return sequences * kvHeads * ((all-young)*cold + young*exact), sequences * kvHeads * all * exact
}

func (m *speedModel) attention(a *explain.Attention) speed {
	read, exact := layerBytes(a)
	s := newSpeed(read)
	s.Bars = append(s.Bars, m.bar(read))
	if i := slices.IndexFunc(m.Attention, func(r attentionTime) bool {
		return r.Keys == a.Keys && r.Values == a.Values && r.HeadDim == a.HeadDim && r.PageTokens == a.PageTokens
	}); i >= 0 && a.Group == recordedGroup {
		s.Bars = append(s.Bars, bar{Kind: "recorded", Label: "Recorded", Time: m.Attention[i].Microseconds})
	}
	if exact != read {
		s.Bars = append(s.Bars, bar{Kind: "baseline", Label: "Limit of 16-bit pages", Time: limit(exact)})
	}
	return s
}

type decoder struct {
	explain.Decoder
	// Code is nil for a checkpoint's own 8-bit matrices.
	Code  *code
	Speed speed
}

func (m *speedModel) decoder(manifest *kernel.Manifest, d *kernel.Decoder, summary explain.Decoder) decoder {
	drawn, format := decoder{Decoder: summary}, manifest.Format(d.Weights)
	var bytes, plain int
	for _, matrix := range layerMatrices {
		outputs, inputs := matrix[0], matrix[1]
		if plain += 2 * outputs * inputs; d.Scheme != "" {
			bytes += outputs * inputs * d.Bits / 8
		} else {
			bytes += format.PackedBytes(inputs, outputs)
		}
	}
	if d.Scheme == "" {
		drawn.Code = new(newCode("weight", format, &format.Coding))
		drawn.Code.Lookup = nil // Only attention has tables.
	}
	drawn.Speed = newSpeed(bytes)
	if i := slices.IndexFunc(m.Matmul, func(r matmulTime) bool { return r.Weights == d.Weights }); i >= 0 {
		drawn.Speed.Bars = append(drawn.Speed.Bars, bar{Kind: "recorded", Label: "Recorded", Time: m.Matmul[i].Microseconds})
	}
	if bytes != plain {
		drawn.Speed.Bars = append(drawn.Speed.Bars, bar{Kind: "baseline", Label: "Limit of bf16 weights", Time: limit(plain)})
	}
	return drawn
}
