package model

import (
	"cmp"
	"errors"
	"fmt"
)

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

// Fits returns why the adapter does not suit a model, or slots of a rank, or nil.
func (a *Adapter) Fits(s *Shape, slotRank int) error {
	if len(a.Layers) != s.Layers {
		return fmt.Errorf("the adapter has %d layers, and the model %d", len(a.Layers), s.Layers)
	}
	err := cmp.Or(a.Embedding.fits(s.Hidden, s.Vocab, slotRank), a.Head.fits(s.Vocab, s.Hidden, slotRank))
	for l := range a.Layers {
		for module := range Modules {
			outputs, inputs := s.Sizes(l, module)
			err = cmp.Or(err, a.Layers[l][module].fits(outputs, inputs, slotRank))
		}
	}
	return err
}

func (p *Pair) fits(outputs, inputs, slotRank int) error {
	switch rank := p.Rank(); {
	case rank > slotRank:
		return fmt.Errorf("the adapter has rank %d, and the slots hold up to %d", rank, slotRank)
	case rank != 0 && outputs == 0:
		return errors.New("the adapter has a pair for a module that its layer lacks")
	case rank != 0 && (!HoldsFloats(p.Down, rank, inputs) || !HoldsFloats(p.Up, outputs, rank)):
		return fmt.Errorf("the adapter's pair for a %d×%d matrix has other sizes", outputs, inputs)
	}
	return nil
}

// HoldsFloats reports whether a matrix has these sizes, and floats to fill them.
func HoldsFloats(m Matrix, rows, cols int) bool {
	return m.Rows == rows && m.Cols == cols && m.DType >= F32 && m.DType <= BF16 && len(m.Data) == rows*cols*m.DType.Size()
}
