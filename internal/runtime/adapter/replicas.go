package adapter

import (
	"cmp"
	"slices"
)

// Lead makes a manager the one through which those of other replicas of the model are changed. They then have
// the same names and pins, and each its own slots and host memory. It comes before any other use.
func (m *Manager) Lead(others ...*Manager) { m.replicas = append(m.replicas, others...) }

// Replica returns the manager that gives a replica's leases. The first is m.
func (m *Manager) Replica(index int) *Manager { return m.replicas[index] }

// onAll makes a change in every replica. Changes take turns, so all replicas see the same ones in the same order.
func (m *Manager) onAll(change func(index int, replica *Manager) error) (err error) {
	m.changing.Lock()
	defer m.changing.Unlock()
	for i, replica := range m.replicas {
		err = cmp.Or(err, change(i, replica))
	}
	return err
}

func (m *Manager) withEntries(name string, use func(*Manager, *entry) error) error {
	return m.onAll(func(_ int, replica *Manager) error {
		return replica.withEntry(name, func(e *entry) error { return use(replica, e) })
	})
}

// Usage covers all replicas, and never waits for a step or a file.
func (m *Manager) Usage() Usage {
	all := m.usage()
	for _, replica := range m.replicas[1:] {
		one := replica.usage()
		all.Running, all.Waiting = union(all.Running, one.Running), union(all.Waiting, one.Waiting)
		if one.LastAt.After(all.LastAt) {
			all.Last, all.LastAt = one.Last, one.LastAt
		}
	}
	return all
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
