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
	Trains    []Train     `json:"tensor_train,omitempty"`
	Paged     []Launch    `json:"paged,omitempty"`
	Sampler   []Launch    `json:"sampler,omitempty"`
	Pairs     []Launch    `json:"pairs,omitempty"`
	Experts   []Launch    `json:"experts,omitempty"`
}

// Attention describes one shape of KV cache. Its figures are those of the cold page.
type Attention struct {
	Name       string `json:"name"`
	HeadDim    int    `json:"head_dim"`
	Group      int    `json:"group"`
	Keys       string `json:"keys"`
	Values     string `json:"values"`
	PageTokens int    `json:"page_tokens"`
	Align      int    `json:"align"`
	// Window, SoftCap and ScoreScale are zero when the spec does not set them.
	Window     int     `json:"window,omitempty"`
	SoftCap    float64 `json:"softcap,omitempty"`
	ScoreScale float64 `json:"scale,omitempty"`
	// PageBytes is one KV head's page, keys and values together, with its padding.
	PageBytes int `json:"page_bytes"`
	// PaddingBytes is all that holds no data. AlignmentBytes is the part of it at the page's end.
	PaddingBytes        int `json:"padding_bytes"`
	AlignmentBytes      int `json:"alignment_bytes"`
	ExactPageBytes      int `json:"exact_page_bytes"`
	ExactAlignmentBytes int `json:"exact_alignment_bytes"`
	// BitsPerValue includes scales and padding.
	BitsPerValue float64 `json:"bits_per_value"`
	KeyMSE       float64 `json:"key_mse"`
	ValueMSE     float64 `json:"value_mse"`
	KeySlope     float64 `json:"key_slope"`
	ValueSlope   float64 `json:"value_slope"`
	// KeysNeedStructure says that the keys' format lives on what real keys have in
	// common, which the Gaussian vectors of KeyMSE and KeySlope lack.
	KeysNeedStructure bool     `json:"keys_need_structure,omitempty"`
	TileBytes         int      `json:"tile_bytes"`
	TileLayout        []Region `json:"tile_layout"`
	PageLayout        []Region `json:"page_layout"`
	Kernels           []Launch `json:"kernels"`
}

// Region is a stretch of a tile or a page.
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
	report := &Report{
		Attention: []Attention{}, Decoders: []Decoder{},
		Paged: launches(m, m.Paged...), Sampler: launches(m, m.Sampler...), Pairs: launches(m, m.Pairs...), Experts: launches(m, m.Experts...),
	}
	meter := meter{}
	for i := range m.Attention {
		a := &m.Attention[i]
		keyFormat, valueFormat := m.Format(a.Keys), m.Format(a.Values)
		entry := describePages(a, keyFormat, valueFormat)
		keys := meter.measure(subject{keyFormat, true, a.HeadDim, a.PageTokens})
		values := meter.measure(subject{valueFormat, false, a.HeadDim, a.PageTokens})
		entry.KeyMSE, entry.KeySlope = keys.MSE, keys.Slope
		entry.ValueMSE, entry.ValueSlope = values.MSE, values.Slope
		entry.KeysNeedStructure = keyFormat.Basis != "" || keyFormat.Outliers != nil
		entry.Kernels = launches(m, a.KernelNames()...)
		report.Attention = append(report.Attention, entry)
	}
	for _, d := range m.Decoders {
		names := slices.Compact(slices.Sorted(maps.Values(d.Kernels)))
		report.Decoders = append(report.Decoders, Decoder{Weights: d.Weights, Kernels: launches(m, names...)})
	}
	for i := range m.Trains {
		report.Trains = append(report.Trains, describeTrain(m, &m.Trains[i]))
	}
	return report
}

type subject struct {
	format              *kernel.Format
	keys                bool
	headDim, pageTokens int
}

// meter measures each subject once.
type meter map[subject]Distortion

func (m meter) measure(s subject) Distortion {
	if _, ok := m[s]; !ok {
		m[s] = Measure(s.format, s.keys, s.headDim, s.pageTokens)
	}
	return m[s]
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
