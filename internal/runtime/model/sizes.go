package model

import "fmt"

// The largest sizes that a config may state. Each is several times that of any
// published model.
const (
	maxLayers       = 1 << 10
	maxHidden       = 1 << 17
	maxIntermediate = 1 << 19
	maxHeads        = 1 << 10
	maxHeadDim      = 1 << 11
	maxVocab        = 1 << 22
	maxExperts      = 1 << 11
	maxAllExperts   = 1 << 17 // in all layers
	maxChosen       = 1 << 6
	maxLayerInput   = 1 << 12
	maxRopeScale    = 1 << 6
	maxContext      = 1 << 24 // float32 holds every position up to here
)

// size is a field that must be from 1 to most.
type size struct {
	field       string
	value, most int
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value == 0 {
			return fmt.Errorf("%s is missing or zero; it must be from 1 to %d", s.field, s.most)
		}
		if s.value < 0 || s.value > s.most {
			return fmt.Errorf("%s is %d; it must be from 1 to %d", s.field, s.value, s.most)
		}
	}
	return nil
}
