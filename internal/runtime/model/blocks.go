package model

// Block is the shape of one layer.
type Block struct {
	Attention
	// Intermediate is the width of its own MLP, or of its shared experts joined into one. It is zero if it has neither.
	Intermediate int
	// Routed says that it has experts too, as Shape.Routing describes.
	Routed bool
}

// Block returns the shape of a layer.
func (s *Shape) Block(layer int) Block {
	if s.Blocks != nil {
		return s.Blocks[layer]
	}
	b := Block{Intermediate: s.Intermediate, Attention: Attention{
		Heads: s.Heads, KVHeads: s.KVHeads, HeadDim: s.HeadDim,
		ScoreScale: s.ScoreScale, SoftCap: s.SoftCap, RopeFrequencies: s.RopeFrequencies,
	}}
	if s.Windows != nil {
		b.Window = s.Windows[layer]
	}
	return b
}

// HeadNorm is what an RMS norm of queries, and one of keys, runs over. It comes before RoPE.
type HeadNorm uint8

// The kinds. The gains of EachHead are shared by the heads.
const (
	NoHeadNorm HeadNorm = iota
	EachHead
	AllHeads
)

// Activation is what a gate passes through.
type Activation uint8

// The activations. GELU is the approximation by tanh.
const (
	SiLU Activation = iota
	GELU
)

// Routing says how a row picks its experts. Among equal scores the lower index wins.
type Routing struct {
	// A row takes Chosen of Count experts, each a gated MLP of this width.
	Count, Chosen, Intermediate int
	// Sigmoid scores each expert alone, and otherwise the scores are a softmax.
	Sigmoid bool
	// With more than one of Groups, only the experts of the GroupsChosen whose two best
	// biased scores have the highest sums may be picked.
	Groups, GroupsChosen int
	// Normalized divides the picked scores by their sum. Scale multiplies them after that.
	Normalized bool
	Scale      float32
}

// Experts is a layer's routed MLPs. Their weighted sum is added to the result of the layer's own MLP.
type Experts struct {
	// Router has a row for each expert. Bias, if it has data, is added to the scores for the choice
	// alone, and Scales likewise multiplies each expert's weight.
	Router, Bias, Scales Matrix
	Gate, Up, Down       []Matrix
	// Apart is nil if the router and the experts read what the layer's MLPNorm gives.
	Apart *ExpertNorms
}

// ExpertNorms is for experts that have norms of their own.
type ExpertNorms struct {
	// Router and Input are norms of the residual stream.
	Router, Input Matrix
	// Output is for the experts' sum, and OwnOutput for the layer's own MLP, before the two are added.
	Output, OwnOutput Matrix
}

// LayerInputs gives each layer an input of its own, of Shape.LayerInput channels:
//
//	(norm(ProjectionScale · Projection · embedding) + EmbeddingScale · Embedding[token]) / √2
//
// where the norm runs over each layer's channels, and embedding is what starts the residual stream.
type LayerInputs struct {
	// Embedding has a row for each token, and Projection one for each channel of each layer.
	Embedding, Projection, Norm     Matrix
	EmbeddingScale, ProjectionScale float32
}

// InputGate ends a layer by adding norm(Projection · (activation(Gate · residual) ⊙ the layer's input)).
type InputGate struct{ Gate, Projection, Norm Matrix }
