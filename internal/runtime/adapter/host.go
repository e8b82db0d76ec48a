package adapter

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/backend"
)

// resident is one stay of an adapter in host memory. The manager's lock guards it.
type resident struct {
	entry *entry
	// ready is closed once prepared or err is set.
	ready    chan struct{}
	prepared backend.PreparedAdapter
	err      error

	// leases counts the open ones, and running the sequences that hold its slot.
	leases, running int
	pinned          bool
	// slot is zero for none, and filled says that the weights have been copied there.
	slot     int
	filled   bool
	lastUsed int64
}

func (r *resident) inUse() bool { return r.leases > 0 || r.running > 0 }

// retired says that no new request will get it. It leaves when the old ones end.
func (r *resident) retired() bool { return r.entry.current != r }

func (m *Manager) newResident(e *entry) *resident {
	e.current = &resident{entry: e, ready: make(chan struct{})}
	m.touch(e.current)
	return e.current
}

func (m *Manager) touch(r *resident) {
	m.clock++
	r.lastUsed = m.clock
}

// oldest returns the least recently used of those that are unpinned and pass a test, or nil.
func oldest(among []*resident, may func(*resident) bool) (found *resident) {
	for _, r := range among {
		if !r.pinned && may(r) && (found == nil || r.lastUsed < found.lastUsed) {
			found = r
		}
	}
	return found
}

func (m *Manager) retire(r *resident) {
	if !r.retired() {
		r.entry.current, r.pinned = nil, false
	}
	m.settle(r)
}

// settle frees what a resident no longer needs.
func (m *Manager) settle(r *resident) {
	if r.inUse() {
		return
	}
	if r.prepared == nil && !r.retired() {
		r.entry.current = nil // nobody waits for it any more
	}
	if r.retired() {
		is := func(other *resident) bool { return other == r }
		m.host, m.queue = slices.DeleteFunc(m.host, is), slices.DeleteFunc(m.queue, is)
		m.vacate(r)
	}
	m.roomMade.Signal()
}

// makeRoom reports whether host memory has room for one more, after evicting one that is idle.
func (m *Manager) makeRoom() bool {
	if len(m.host) == m.config.Host {
		if idle := oldest(m.host, func(r *resident) bool { return !r.inUse() }); idle != nil {
			m.retire(idle)
		}
	}
	return len(m.host) < m.config.Host
}

// enqueue has an adapter read again, in its turn.
func (m *Manager) enqueue(e *entry) {
	m.queue = append(m.queue, m.newResident(e))
	if !m.loading {
		m.loading = true
		go m.loadQueue()
	}
}

func (m *Manager) loadQueue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.queue) > 0 {
		if m.makeRoom() {
			r := m.queue[0]
			m.host, m.queue = append(m.host, r), slices.Delete(m.queue, 0, 1)
			m.reload(r)
			continue
		}
		// One resident takes no new requests, or steady traffic could keep the queue waiting for ever.
		if !slices.ContainsFunc(m.host, (*resident).retired) {
			if busy := oldest(m.host, (*resident).inUse); busy != nil {
				m.retire(busy)
			}
		}
		m.roomMade.Wait()
	}
	m.loading = false
}

// reload lets go of the lock while it reads.
func (m *Manager) reload(r *resident) {
	m.mu.Unlock()
	read, prepared, err := m.prepare(r.entry.folder, m)
	m.mu.Lock()
	switch {
	case err != nil:
		r.err = fmt.Errorf("%w: %w", ErrReload, err)
	case read.digest != r.entry.digest:
		r.err = fmt.Errorf("%w: the files have changed; load it again to serve the new ones", ErrReload)
	default:
		r.prepared = prepared[0]
	}
	if r.err != nil {
		m.retire(r)
	}
	close(r.ready)
}
