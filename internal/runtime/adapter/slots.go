package adapter

import (
	"context"
	"slices"
)

// assign reports whether a resident has a slot, after giving it one that is free or idle.
func (m *Manager) assign(r *resident) bool {
	if r.slot > 0 {
		return true
	}
	free := slices.Index(m.slots, nil)
	if free < 0 {
		idle := oldest(m.slots, func(r *resident) bool { return r.running == 0 })
		if idle == nil {
			return false
		}
		free = idle.slot - 1
		m.vacate(idle)
	}
	m.slots[free], r.slot = r, free+1
	return true
}

func (m *Manager) vacate(r *resident) {
	if r.slot > 0 {
		m.slots[r.slot-1] = nil
	}
	r.slot, r.filled = 0, false
}

func (m *Manager) unpinnedSlots() (count int) {
	for _, r := range m.slots {
		if r == nil || !r.pinned {
			count++
		}
	}
	return count
}

// Activate gives an adapter a slot, or returns ErrBusy. Only the engine may use the back end, so the
// weights are copied there when a sequence first takes it. It waits for host memory as Use does.
func (m *Manager) Activate(ctx context.Context, name string) error {
	return m.withResidents(ctx, name, func(m *Manager, r *resident) error {
		if !m.assign(r) {
			return ErrBusy
		}
		return nil
	})
}

// Deactivate frees an adapter's slot, unless it is pinned or a sequence holds it.
func (m *Manager) Deactivate(name string) error {
	return m.withEntries(name, func(m *Manager, e *entry) error {
		switch r := e.current; {
		case r == nil:
		case r.pinned:
			return ErrPinned
		case r.running > 0:
			return ErrBusy
		default:
			m.vacate(r)
		}
		return nil
	})
}

// Pin activates an adapter, and keeps it at both levels until it is removed. It does not take the last slot from requests that need one.
func (m *Manager) Pin(ctx context.Context, name string) error {
	return m.withResidents(ctx, name, func(m *Manager, r *resident) error {
		needsSlot := func(other *resident) bool { return other != r && !other.pinned && other.inUse() }
		strands := m.unpinnedSlots() == 1 && (len(m.queue) > 0 || slices.ContainsFunc(m.host, needsSlot))
		if !r.pinned && (strands || r.retired() || !m.assign(r)) {
			return ErrBusy
		}
		r.pinned = true
		return nil
	})
}

func (m *Manager) withResidents(ctx context.Context, name string, use func(*Manager, *resident) error) error {
	for _, replica := range m.replicas {
		if err := replica.withResident(ctx, name, use); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) withResident(ctx context.Context, name string, use func(*Manager, *resident) error) error {
	lease, err := m.Use(ctx, name)
	if err != nil {
		return err
	}
	defer lease.Release()
	m.mu.Lock()
	defer m.mu.Unlock()
	return use(m, lease.resident)
}
