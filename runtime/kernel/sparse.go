package kernel

// Sparse names the kernels that read or keep only some of a long context.
type Sparse struct {
	Summarise string `json:"summarise"`
	Bound     string `json:"bound"`
	Shortlist string `json:"shortlist"`
	// These evict. They are empty if a format stores a table or a basis in each page, as its tokens cannot move.
	Foresee string `json:"foresee,omitempty"`
	Compare string `json:"compare,omitempty"`
	Compact string `json:"compact,omitempty"`
	// SummaryLanes orders a summary's maxima, and its minima. Quads of channels are dealt out to that many
	// lanes in turn. Then the lanes take turns to store as many of theirs as divides their share: 4, 2 or 1.
	SummaryLanes int `json:"summary_lanes"`
}

// KernelNames lists them.
func (s *Sparse) KernelNames() []string {
	names := []string{s.Summarise, s.Bound, s.Shortlist}
	if s.Compact != "" {
		names = append(names, s.Foresee, s.Compare, s.Compact)
	}
	return names
}

// A page's summary has a byte for the maximum of each channel of its keys, one for each
// minimum, and an f32 scale. A byte stands for its excess over SummaryZero, times the scale,
// and is rounded outwards. The keys are taken before the format's rotation, which would
// spread the few large channels over all, and so loosen the bound.
const (
	SummaryZero = 128
	// SummaryPeak is the excess of the largest magnitude.
	SummaryPeak = 127
)

// SummaryBytes returns the size of one KV head's summary, with the padding that aligns the next.
func SummaryBytes(headDim int) int { return 2*headDim + 16 }
