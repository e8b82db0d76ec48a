package model

// Outline returns weights that have their sizes and no data.
func (s *Shape) Outline() *Weights {
	return s.build(func(t slot) Matrix { return newMatrix(t.dims, BF16, nil) })
}

// Parameters returns the number of weights, with the trains at their top rank and a tied head counted once.
func (s *Shape) Parameters() (total int64) {
	s.walk(&Weights{}, func(t slot, _ *Matrix) { total += t.count() })
	return total
}

// ActiveParameters is Parameters less the experts that one token does not pick.
func (s *Shape) ActiveParameters() int64 {
	r := s.Routing
	return s.Parameters() - int64(s.RoutedLayers())*int64(r.Count-r.Chosen)*3*int64(r.Intermediate)*int64(s.Hidden)
}

// RoutedLayers counts the layers with experts.
func (s *Shape) RoutedLayers() (count int) {
	for _, b := range s.Blocks {
		if b.Routed {
			count++
		}
	}
	return count
}
