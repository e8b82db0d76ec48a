package model

// Pair adds Scale · Up · Down to a matrix. The zero value adds nothing.
type Pair struct {
	// Down is rank × inputs, and Up is outputs × rank.
	Down, Up Matrix
	Scale    float32
}

// Rank is zero for a pair that adds nothing.
func (p *Pair) Rank() int { return p.Down.Rows }

// Adapter is the pairs that a request may add to a model's matrices.
type Adapter struct {
	// Layers has an entry for each of the model's.
	Layers [][Modules]Pair
	// Embedding takes a token as a one-hot input. It leaves a tied Head as it is.
	Embedding, Head Pair
}
