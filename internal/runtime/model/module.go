package model

import "fmt"

var moduleNames = [Modules]string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}

// String returns the last part of the module's path, such as q_proj.
func (m Module) String() string { return moduleNames[m] }

// Path returns how the names of the module's tensors begin in a layer.
func (m Module) Path(layer int) string {
	if m < Gate {
		return fmt.Sprintf("model.layers.%d.self_attn.%s", layer, m)
	}
	return fmt.Sprintf("model.layers.%d.mlp.%s", layer, m)
}

// Place is one projection of a model.
type Place struct {
	Layer  int
	Module Module
}

// Path is the module's in that layer.
func (p Place) Path() string { return p.Module.Path(p.Layer) }

// Sizes returns the rows and columns of a module's matrix.
func (s *Shape) Sizes(m Module) (outputs, inputs int) {
	switch m {
	case Query:
		return s.Heads * s.HeadDim, s.Hidden
	case Key, Value:
		return s.KVHeads * s.HeadDim, s.Hidden
	case Output:
		return s.Hidden, s.Heads * s.HeadDim
	case Gate, Up:
		return s.Intermediate, s.Hidden
	default:
		return s.Hidden, s.Intermediate
	}
}
