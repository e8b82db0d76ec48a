package batch

// Given is what a caller supplies for a token of a prompt, such as a patch of an image.
type Given struct {
	// Embedding, unless nil, starts the residual stream in place of the token's.
	Embedding []float32
	// Features[l] is added to the residual stream after layer l.
	Features [][]float32
	// Place stands for the token's position in RoPE, along each of model.Attention's RopeAxes.
	Place [3]int32
}
