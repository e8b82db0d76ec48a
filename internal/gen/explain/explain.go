// Package explain reports what a manifest's formats cost and lose, and how its kernels launch.
package explain

import (
	"maps"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// Report is the output of `kerfc explain`.
type Report struct {
	Attention []Attention `json:"attention"`
	Decoders  []Decoder   `json:"decoders"`
}

// Attention describes one shape of KV cache. Its figures are those of the cold
// page, or of the exact page when nothing is compressed.
type Attention struct {
	Name       string `json:"name"`
	HeadDim    int    `json:"head_dim"`
	Group      int    `json:"group"`
	Keys       string `json:"keys"`
	Values     string `json:"values"`
	PageTokens int    `json:"page_tokens"`
	Align      int    `json:"align"`
	// PageBytes is one KV head's page, keys and values together, with its padding.
	PageBytes      int `json:"page_bytes"`
	PaddingBytes   int `json:"padding_bytes"`
	ExactPageBytes int `json:"exact_page_bytes"`
	// BitsPerValue includes scales and padding.
	BitsPerValue float64  `json:"bits_per_value"`
	KeyMSE       float64  `json:"key_mse"`
	ValueMSE     float64  `json:"value_mse"`
	KeySlope     float64  `json:"key_slope"`
	ValueSlope   float64  `json:"value_slope"`
	TileBytes    int      `json:"tile_bytes"`
	TileLayout   []Region `json:"tile_layout"`
	Kernels      []Launch `json:"kernels"`
}

// Region is a stretch of a tile.
type Region struct {
	Offset int    `json:"offset"`
	Bytes  int    `json:"bytes"`
	Holds  string `json:"holds"`
}

// Decoder lists the kernels of a step other than attention.
type Decoder struct {
	Weights string   `json:"weights"`
	Kernels []Launch `json:"kernels"`
}

// Launch is the shape of a kernel's blocks.
type Launch struct {
	Name        string         `json:"name"`
	Threads     int            `json:"threads"`
	SharedBytes int            `json:"shared_bytes"`
	Constants   map[string]int `json:"constants,omitempty"`
}

// New describes a valid manifest.
func New(m *kernel.Manifest) *Report {
	report := &Report{Attention: []Attention{}, Decoders: []Decoder{}}
	meter := meter{}
	for i := range m.Attention {
		a := &m.Attention[i]
		entry := describePages(a)
		keys, _ := meter.measure(m.Format(a.Keys), a.HeadDim)
		_, values := meter.measure(m.Format(a.Values), a.HeadDim)
		entry.KeyMSE, entry.KeySlope = keys.MSE, keys.Slope
		entry.ValueMSE, entry.ValueSlope = values.MSE, values.Slope
		entry.Kernels = launches(m, a.Append, a.Encode, a.Decode, a.Merge, a.Prefill)
		report.Attention = append(report.Attention, entry)
	}
	for _, d := range m.Decoders {
		names := slices.Compact(slices.Sorted(maps.Values(d.Kernels)))
		report.Decoders = append(report.Decoders, Decoder{Weights: d.Weights, Kernels: launches(m, names...)})
	}
	return report
}

type subject struct {
	format  string
	headDim int
}

// meter measures each format once at each head dim.
type meter map[subject][2]Distortion

func (m meter) measure(f *kernel.Format, headDim int) (keys, values Distortion) {
	s := subject{f.Name, headDim}
	if _, ok := m[s]; !ok {
		keys, values = Measure(f, headDim)
		m[s] = [2]Distortion{keys, values}
	}
	return m[s][0], m[s][1]
}

func launches(m *kernel.Manifest, names ...string) []Launch {
	var list []Launch
	for _, name := range names {
		if k := m.Kernel(name); k != nil {
			list = append(list, Launch{k.Name, k.Threads, k.SharedBytes, k.Constants})
		}
	}
	return list
}
