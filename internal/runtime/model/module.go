package model

// Module is one of a layer's projections, in the order of Layer.Matrices.
type Module int

// The modules.
const (
	Query Module = iota
	Key
	Value
	Output
	Gate
	Up
	Down
	// Modules is how many a layer has.
	Modules
)

var moduleNames = [Modules]string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}

// String returns the last part of the module's path, such as q_proj.
func (m Module) String() string { return moduleNames[m] }

// Place is one projection of a model.
type Place struct {
	Layer  int
	Module Module
}

// Sizes returns the rows and columns of a module's matrix, or zeros if the layer lacks it.
func (s *Shape) Sizes(layer int, m Module) (outputs, inputs int) {
	switch b := s.Block(layer); {
	case m == Query:
		return b.Heads * b.HeadDim, s.Hidden
	case m == Output:
		return s.Hidden, b.Heads * b.HeadDim
	case m == Key && !b.Borrows, m == Value && !b.Borrows && !b.KeysAreValues:
		return b.KVHeads * b.HeadDim, s.Hidden
	case m < Gate || b.Intermediate == 0:
		return 0, 0
	case m == Down:
		return s.Hidden, b.Intermediate
	default:
		return b.Intermediate, s.Hidden
	}
}

// Has reports whether a layer has a module.
func (s *Shape) Has(layer int, m Module) bool {
	outputs, _ := s.Sizes(layer, m)
	return outputs > 0
}
