package engine

import "github.com/kerf/kerf/runtime/kernel"

// Report is a model's shape and memory, from its config alone.
type Report struct {
	Architecture string `json:"architecture"`
	Layers       int    `json:"layers"`
	Hidden       int    `json:"hidden_size"`
	Intermediate int    `json:"intermediate_size"`
	Heads        int    `json:"query_heads"`
	KVHeads      int    `json:"kv_heads"`
	HeadDim      int    `json:"head_dim"`
	Vocab        int    `json:"vocab_size"`
	Context      int    `json:"context"`
	Parameters   int64  `json:"parameters"`
	Keys         string `json:"keys"`
	Values       string `json:"values"`
	// KVBytesPerToken covers all layers. With a compressed format it is that of
	// a compressed page.
	KVBytesPerToken float64 `json:"kv_bytes_per_token"`
	// GPUKernels says whether the library can run this cache on a GPU.
	GPUKernels bool `json:"gpu_kernels"`
}

// Inspect describes the model.
func (m *Model) Inspect() Report {
	s := m.Config.Shape
	report := Report{
		Architecture: s.Architecture, Layers: s.Layers, Hidden: s.Hidden, Intermediate: s.Intermediate,
		Heads: s.Heads, KVHeads: s.KVHeads, HeadDim: s.HeadDim, Vocab: s.Vocab, Context: s.Context,
		Parameters: s.Parameters(), Keys: m.Keys.Name, Values: m.Values.Name,
		KVBytesPerToken: m.packedBytesPerToken(),
	}
	if entry, err := m.Attention(); err == nil {
		page := &entry.Exact
		if entry.Cold != nil {
			page = entry.Cold
		}
		report.KVBytesPerToken = float64(s.Layers*s.KVHeads*page.Bytes) / float64(entry.PageTokens)
		report.GPUKernels = true
	}
	return report
}

// packedBytesPerToken counts codes and scales, without any padding.
func (m *Model) packedBytesPerToken() float64 {
	s := m.Config.Shape
	return float64(s.Layers*s.KVHeads) * (vectorBytes(m.Keys, s.HeadDim) + vectorBytes(m.Values, s.HeadDim))
}

func vectorBytes(format *kernel.Format, headDim int) float64 {
	const scaleBytes = 2
	codes := float64(headDim) * format.Bits / 8
	if format.Compressed() {
		return codes + scaleBytes
	}
	return codes
}
