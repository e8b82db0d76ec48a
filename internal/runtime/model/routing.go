package model

import (
	"errors"
	"fmt"
)

// routingFields names the fields that a family's Routing came from.
type routingFields struct{ count, chosen, intermediate string }

// route gives experts to the layers that are picked. own is the width of the MLP that each of those keeps.
func (s *Shape) route(r Routing, fields routingFields, picked func(layer int) bool, own func(dense int) int) error {
	for i := range s.Blocks {
		if b := &s.Blocks[i]; picked(i) {
			b.Routed, b.Intermediate, s.Routing = true, own(b.Intermediate), r
		}
	}
	if s.Routing == (Routing{}) {
		return nil
	}
	err := checkSizes(size{fields.count, r.Count, maxExperts}, size{fields.chosen, r.Chosen, min(r.Count, maxChosen)},
		size{fields.intermediate, r.Intermediate, maxIntermediate})
	if err != nil {
		return err
	}
	if layers := s.RoutedLayers(); layers*r.Count > maxAllExperts {
		return fmt.Errorf("%s is %d in each of %d layers; a model may have %d experts in all", fields.count, r.Count, layers, maxAllExperts)
	}
	return r.checkGroups(fields)
}

func noOwnMLP(int) int { return 0 }

func (r *Routing) checkGroups(fields routingFields) error {
	if err := checkSizes(size{"n_group", r.Groups, r.Count}, size{"topk_group", r.GroupsChosen, r.Groups}); err != nil {
		return err
	}
	switch each := r.Count / r.Groups; {
	case r.Groups > 1 && (r.Count%r.Groups != 0 || each < 2):
		return fmt.Errorf("n_group is %d; it must split the %d experts into equal groups of two or more", r.Groups, r.Count)
	case r.Chosen > each*r.GroupsChosen:
		return fmt.Errorf("%s is %d, and the topk_group groups hold only %d experts", fields.chosen, r.Chosen, each*r.GroupsChosen)
	case r.Scale <= 0:
		return errors.New("routed_scaling_factor must be positive")
	}
	return nil
}
