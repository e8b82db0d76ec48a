package adapter

import (
	"context"
	"maps"
	"slices"
	"time"
)

// Lease keeps an adapter in host memory for a request, whatever becomes of its name. It is the
// Adapter of a batch.Request, and any number of sequences may share it.
type Lease struct {
	manager  *Manager
	resident *resident
	// running counts its sequences that hold the slot.
	references, running int
}

// Use returns a lease, with one reference for the caller to release.
// For an adapter that has left host memory, it waits for room there and for the folder to be read.
func (m *Manager) Use(ctx context.Context, name string) (*Lease, error) {
	lease, err := m.open(name)
	if err != nil {
		return nil, err
	}
	select {
	case <-lease.resident.ready:
		err = lease.resident.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		lease.Release()
		return nil, err
	}
	return lease, nil
}

func (m *Manager) open(name string) (lease *Lease, err error) {
	err = m.withEntry(name, func(e *entry) error {
		if m.unpinnedSlots() == 0 && !e.pinned() {
			return ErrAllPinned
		}
		if e.current == nil {
			m.enqueue(e)
		}
		lease = &Lease{manager: m, resident: e.current, references: 1}
		m.leases[lease] = true
		e.current.leases++
		m.touch(e.current)
		return nil
	})
	return lease, err
}

// Retain adds a reference.
func (l *Lease) Retain() {
	l.manager.mu.Lock()
	defer l.manager.mu.Unlock()
	l.references++
}

// Release drops a reference. The last one ends the lease.
func (l *Lease) Release() {
	m := l.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.references--; l.references == 0 {
		delete(m.leases, l)
		l.resident.leases--
		m.settle(l.resident)
	}
}

// Active reports whether the adapter has a slot, and whether it is pinned there.
func (l *Lease) Active() (active, pinned bool) {
	l.manager.mu.Lock()
	defer l.manager.mu.Unlock()
	return l.resident.slot > 0, l.resident.pinned
}

// Name returns the one that the lease was taken under.
func (l *Lease) Name() string { return l.resident.entry.name }

// Digest tells the adapter's pages from any other's.
func (l *Lease) Digest() Digest { return l.resident.entry.digest }

// TakeSlot holds a slot for one sequence, or returns zero while other adapters' sequences hold
// them all. It is a use of the back end, and an error is the back end's.
func (l *Lease) TakeSlot() (slot int, err error) {
	slot, fill := l.hold()
	if fill {
		if err := l.resident.prepared.Activate(slot); err != nil {
			l.leave(true)
			return 0, err
		}
	}
	return slot, nil
}

func (l *Lease) hold() (slot int, fill bool) {
	m, r := l.manager, l.resident
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.assign(r) {
		return 0, false
	}
	l.running++
	r.running++
	m.touch(r)
	fill, r.filled = !r.filled, true
	return r.slot, fill
}

// LeaveSlot undoes one TakeSlot that gave a slot.
func (l *Lease) LeaveSlot() { l.leave(false) }

func (l *Lease) leave(unfilled bool) {
	m, r := l.manager, l.resident
	m.mu.Lock()
	defer m.mu.Unlock()
	l.running--
	r.running--
	r.filled = r.filled && !unfilled
	m.lastRun, m.lastRunAt = r.entry, time.Now()
	m.touch(r)
	m.settle(r)
}

// Usage is what routers are told.
type Usage struct {
	Slots int
	// Running has the sorted names that requests in the batch use, and Waiting those of the other requests.
	Running, Waiting []string
	// Last is the name that ran last, until LastAt. It is empty if that has been removed.
	Last   string
	LastAt time.Time
}

func (m *Manager) usage() Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	running, waiting := map[string]bool{}, map[string]bool{}
	for lease := range m.leases {
		if lease.running > 0 {
			running[lease.Name()] = true
		} else {
			waiting[lease.Name()] = true
		}
	}
	usage := Usage{Slots: len(m.slots), Running: slices.Sorted(maps.Keys(running)), Waiting: slices.Sorted(maps.Keys(waiting))}
	if e := m.lastRun; e != nil && m.names[e.name] == e {
		usage.Last, usage.LastAt = e.name, m.lastRunAt
	}
	return usage
}
