package backend

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/model"
)

// MaxRank is the highest rank of an adapter or a train.
const MaxRank = 256

// AdapterSlots is the room for active adapters. Slots count from 1.
type AdapterSlots struct {
	Count int
	// Rank is the highest that any of an adapter's pairs may have.
	Rank int
}

// Check refuses sizes that no back end can keep.
func (s AdapterSlots) Check() error {
	if s.Count < 0 || s.Rank < 0 || s.Rank > MaxRank {
		return fmt.Errorf("cannot keep %d adapter slots of rank %d", s.Count, s.Rank)
	}
	return nil
}

// Adaptable is a Backend whose chunks may name an adapter's slot.
type Adaptable interface {
	// PrepareAdapter copies an adapter, whose sizes suit the model, into host memory in
	// the form that a slot takes. Any goroutine may call it at any time.
	PrepareAdapter(*model.Adapter) (PreparedAdapter, error)
}

// PreparedAdapter is an adapter in host memory.
type PreparedAdapter interface {
	Bytes() int64
	// Activate fills a slot, after the steps submitted so far. It is a use of the back end.
	Activate(slot int) error
}
