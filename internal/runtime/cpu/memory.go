package cpu

import (
	"fmt"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/kerf/kerf/internal/runtime/model"
)

// availableBytes returns the memory that the system can give without swapping,
// within the limit of the process's container.
func availableBytes() (int64, error) {
	system, err := mem.VirtualMemory()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is free: %w", err)
	}
	available := system.Available
	// An error here means that no limit applies.
	if limit, err := memlimit.FromCgroup(); err == nil {
		available = min(available, limit)
	}
	return int64(available), nil
}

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
