package engine

import (
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
)

const maxAdapterSlots = 256

func (o *Options) checkAdapters() error {
	switch slots := o.AdapterSlots; {
	case slots.Count < 0 || slots.Count > maxAdapterSlots:
		return fmt.Errorf("--max-loras is %d; it must be from 1 to %d", slots.Count, maxAdapterSlots)
	case slots.Count == 0:
	case slots.Rank < 1 || slots.Rank > backend.MaxRank:
		return fmt.Errorf("--max-lora-rank is %d; it must be from 1 to %d", slots.Rank, backend.MaxRank)
	case o.HostAdapters != 0 && o.HostAdapters < slots.Count:
		return fmt.Errorf("--max-cpu-loras is %d; it counts active adapters too, so it must be at least --max-loras, %d", o.HostAdapters, slots.Count)
	}
	return nil
}

// sizeSlots returns the manager's slots, and after them one for the default adapter.
func (m *Model) sizeSlots() (slots backend.AdapterSlots, err error) {
	if m.options.AdapterSlots.Count > 0 {
		slots = m.options.AdapterSlots
	}
	if m.options.Adapter == "" {
		return slots, nil
	}
	rank, err := adapter.Rank(adapter.Folder{Path: m.options.Adapter}, m.Config.Shape)
	if err == nil && rank > backend.MaxRank {
		err = fmt.Errorf("its rank is %d, and the highest supported is %d", rank, backend.MaxRank)
	}
	if err != nil {
		return slots, fmt.Errorf("--adapter %s: %w", m.options.Adapter, err)
	}
	return backend.AdapterSlots{Count: slots.Count + 1, Rank: max(slots.Rank, rank)}, nil
}

func (e *Engine) openAdapters(weights *model.Weights) error {
	m := e.model
	if m.slots.Count == 0 {
		return nil
	}
	adaptable, ok := e.backend.(backend.Adaptable)
	if !ok {
		return fmt.Errorf("adapters on %s: %w", e.Device, errors.ErrUnsupported)
	}
	base := adapter.Base{Shape: m.Config.Shape, Weights: weights}
	if slots := m.options.AdapterSlots; slots.Count > 0 {
		e.Adapters = adapter.NewManager(adapter.Config{Backend: adaptable, Base: base, Slots: slots, Host: m.options.HostAdapters})
	}
	if m.options.Adapter == "" {
		return nil
	}
	if err := e.activateDefault(adaptable, base); err != nil {
		return fmt.Errorf("--adapter %s: %w", m.options.Adapter, err)
	}
	return nil
}

func (e *Engine) activateDefault(adaptable backend.Adaptable, base adapter.Base) error {
	slots := e.model.slots
	content, err := adapter.Read(adapter.Folder{Path: e.model.options.Adapter}, base, slots.Rank)
	if err != nil {
		return err
	}
	prepared, err := adaptable.PrepareAdapter(&content.Adapter)
	if err != nil {
		return err
	}
	e.defaultAdapter = &fixedAdapter{digest: content.Digest, slot: slots.Count}
	return prepared.Activate(slots.Count)
}

// fixedAdapter has a slot for as long as the engine lasts.
type fixedAdapter struct {
	digest adapter.Digest
	slot   int
}

func (a *fixedAdapter) Digest() adapter.Digest      { return a.digest }
func (*fixedAdapter) Retain()                       {}
func (*fixedAdapter) Release()                      {}
func (*fixedAdapter) Active() (active, pinned bool) { return true, true }
func (a *fixedAdapter) TakeSlot() (int, error)      { return a.slot, nil }
func (*fixedAdapter) LeaveSlot()                    {}
