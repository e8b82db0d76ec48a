package engine

// DistinctExperts returns how many different experts the last step routed to, summed over its
// layers. It is zero unless the model runs on one GPU.
func (e *Engine) DistinctExperts() (int, error) {
	if counter, ok := e.backend.(interface{ DistinctExperts() (int, error) }); ok {
		return counter.DistinctExperts()
	}
	return 0, nil
}
