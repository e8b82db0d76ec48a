package adapter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/kerf/kerf/internal/runtime/backend"
)

// The limits on names.
const (
	MaxNames     = 4096
	MaxNameBytes = 256
)

// hostPerSlot gives the default of Config.Host.
const hostPerSlot = 4

// The reasons for which a manager refuses.
var (
	ErrUnknown   = errors.New("no adapter of that name is loaded")
	ErrExists    = errors.New("an adapter of that name is already loaded")
	ErrPinned    = errors.New("the adapter is pinned")
	ErrAllPinned = errors.New("pinned adapters take every slot, so no other can run")
	ErrBusy      = errors.New("running or waiting requests need the slot")
	ErrReload    = errors.New("the adapter has left host memory, and its folder no longer holds it")
)

// Config is what a manager is made of.
type Config struct {
	Backend backend.Adaptable
	Base
	Slots backend.AdapterSlots
	// Host is the most adapters in host memory, active ones included. It is at least Slots.Count, and zero is a default.
	Host int
}

// Manager keeps named adapters at two levels, host memory and slots, and evicts the least recently
// used at each. A name outlives eviction, and is read again when it is next used. It is safe for concurrent use.
type Manager struct {
	config Config
	// reading bounds the memory of files that are being read.
	reading sync.Mutex
	// replicas starts with this one, and changing orders the changes to all of them.
	replicas []*Manager
	changing sync.Mutex

	mu    sync.Mutex
	names map[string]*entry
	// host has those that take room in host memory, and slots has each slot's or nil.
	host, slots []*resident
	// queue waits for room in host, in order. A goroutine serves it while loading is set, and waits on roomMade.
	queue    []*resident
	loading  bool
	roomMade sync.Cond
	leases   map[*Lease]bool
	clock    int64
	// lastRun is the adapter that last left a slot, at lastRunAt.
	lastRun   *entry
	lastRunAt time.Time
}

// entry is a name that has been added.
type entry struct {
	name   string
	folder Folder
	digest Digest
	rank   int
	// current is nil while the adapter is only in its folder.
	current *resident
}

// Info describes an adapter.
type Info struct {
	Name   string
	Folder Folder
	Digest Digest
	Rank   int
	// HostBytes is zero unless it is in host memory, and Slot unless it is active.
	HostBytes int64
	Slot      int
	Pinned    bool
}

// NewManager returns a manager with no adapters. It needs no closing.
func NewManager(config Config) *Manager {
	config.Host = max(cmp.Or(config.Host, hostPerSlot*config.Slots.Count), config.Slots.Count)
	m := &Manager{config: config, names: map[string]*entry{}, slots: make([]*resident, config.Slots.Count), leases: map[*Lease]bool{}}
	m.roomMade.L, m.replicas = &m.mu, []*Manager{m}
	return m
}

// CheckName refuses a name that could not stand in a list of a metric's label.
func CheckName(name string) error {
	odd := func(r rune) bool { return r == ',' || !unicode.IsPrint(r) }
	if name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, odd) || strings.TrimSpace(name) != name {
		return fmt.Errorf("an adapter's name must be 1 to %d bytes of printable UTF-8, with no comma and no space at either end", MaxNameBytes)
	}
	return nil
}

// Add reads and checks a folder, and gives it a name. It stays in host memory unless all there are in use.
func (m *Manager) Add(name string, folder Folder) error { return m.add(name, folder, false) }

// Replace is Add for a name that may be taken. Requests under way finish with the old adapter, which a failure leaves in place.
func (m *Manager) Replace(name string, folder Folder) error { return m.add(name, folder, true) }

func (m *Manager) add(name string, folder Folder, replace bool) error {
	m.mu.Lock()
	err := m.checkFree(name, replace)
	m.mu.Unlock()
	if err != nil {
		return err
	}
	read, prepared, err := m.prepare(folder, m.replicas...)
	if err != nil {
		return err
	}
	return m.onAll(func(i int, replica *Manager) error { return replica.enter(name, *read, prepared[i], replace) })
}

func (m *Manager) enter(name string, read entry, prepared backend.PreparedAdapter, replace bool) error {
	e := &read
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.checkFree(name, replace); err != nil {
		return err
	}
	if old := m.names[name]; old != nil {
		m.remove(old)
	}
	e.name, m.names[name] = name, e
	if len(m.queue) == 0 && m.makeRoom() {
		r := m.newResident(e)
		m.host, r.prepared = append(m.host, r), prepared
		close(r.ready)
	}
	return nil
}

func (m *Manager) checkFree(name string, replace bool) error {
	switch old := m.names[name]; {
	case len(m.slots) == 0:
		return errors.New("the model was started with no slots for adapters")
	case old == nil && len(m.names) == MaxNames:
		return fmt.Errorf("%d adapters are loaded, which is the limit", MaxNames)
	case old != nil && !replace:
		return ErrExists
	case old != nil && old.pinned():
		return ErrPinned
	}
	return CheckName(name)
}

// prepare reads a folder once, for the back ends of some replicas.
func (m *Manager) prepare(folder Folder, replicas ...*Manager) (*entry, []backend.PreparedAdapter, error) {
	m.reading.Lock()
	defer m.reading.Unlock()
	content, err := Read(folder, m.config.Base, m.config.Slots.Rank)
	if err != nil {
		return nil, nil, err
	}
	prepared := make([]backend.PreparedAdapter, len(replicas))
	for i := 0; i < len(replicas) && err == nil; i++ {
		prepared[i], err = replicas[i].config.Backend.PrepareAdapter(&content.Adapter)
	}
	return &entry{folder: folder, digest: content.Digest, rank: content.Rank}, prepared, err
}

// Remove forgets a name, pinned or not. Requests under way finish, and only then is its room free.
func (m *Manager) Remove(name string) error {
	return m.withEntries(name, func(m *Manager, e *entry) error {
		m.remove(e)
		return nil
	})
}

// RemoveAll removes every name.
func (m *Manager) RemoveAll() {
	_ = m.onAll(func(_ int, m *Manager) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, e := range m.names {
			m.remove(e)
		}
		return nil
	})
}

func (m *Manager) remove(e *entry) {
	delete(m.names, e.name)
	if e.current != nil {
		m.retire(e.current)
	}
}

func (m *Manager) withEntry(name string, use func(*entry) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.names[name]; e != nil {
		return use(e)
	}
	return ErrUnknown
}

// Get describes an adapter, and does not count as a use of it.
func (m *Manager) Get(name string) (info Info, err error) {
	err = m.withEntry(name, func(e *entry) error {
		info = e.info()
		return nil
	})
	return info, err
}

// List describes all adapters, in the order of their names.
func (m *Manager) List() (all []Info) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.names)) {
		all = append(all, m.names[name].info())
	}
	return all
}

func (e *entry) pinned() bool { return e.current != nil && e.current.pinned }

func (e *entry) info() Info {
	info := Info{Name: e.name, Folder: e.folder, Digest: e.digest, Rank: e.rank}
	if r := e.current; r != nil && r.prepared != nil {
		info.HostBytes, info.Slot, info.Pinned = r.prepared.Bytes(), r.slot, r.pinned
	}
	return info
}
