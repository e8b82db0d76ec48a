package cpu

import "github.com/kerf/kerf/internal/runtime/model"

// poolBudget leaves room for the weights, because the system counts a mapped
// file as available. Weights that do not fit can still be paged, so the pools
// always get a share.
func poolBudget(available, weights, buffers int64) int64 {
	usable := max(0, available-available/10-buffers)
	return max(usable-weights, usable/8)
}

func weightBytes(shape *model.Shape, weights *model.Weights) int64 {
	var total int64
	for _, t := range tensors(shape, weights) {
		total += int64(len(t.Data))
	}
	if shape.TiedHead {
		total -= int64(len(weights.Head.Data))
	}
	return total
}
