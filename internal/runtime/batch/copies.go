package batch

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// CheckCopies refuses a spill or restore that would take a device outside its pools, or the host's.
func (s *Step) CheckCopies(device, host pages.Counts) error {
	within := func(index int32, counts pages.Counts, pool int) bool {
		return pool >= pages.FirstPool && pool < pages.MaxTiers && index >= 0 && int(index) < *counts.Of(pool)
	}
	for _, copies := range [...][]PageCopy{s.Spills, s.Restores} {
		for _, c := range copies {
			if !within(c.Page, device, c.Pool) || !within(c.Slot, host, c.Pool) {
				return fmt.Errorf("the copy %+v is outside the pools %+v or the host's %+v", c, device, host)
			}
		}
	}
	return nil
}
