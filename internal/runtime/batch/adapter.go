package batch

import (
	"crypto/sha256"
	"errors"
)

// Adapter is a request's handle on an adapter. It stays usable while it has references,
// even if the adapter has been removed meanwhile.
type Adapter interface {
	// Digest covers all of the adapter that affects a result, and not its name. It never changes.
	Digest() [sha256.Size]byte

	// Retain and Release count references, on any goroutine. A service holds one for each request,
	// from within Submit until the request has ended and left its slot. The caller's own stays the caller's.
	Retain()
	Release()

	// Active reports whether the adapter is in a slot, and whether it is pinned there.
	Active() (active, pinned bool)
	// TakeSlot returns the adapter's slot, which keeps its content until a LeaveSlot for each TakeSlot. It
	// may fill one that nobody has taken. It returns zero if one must be left first, and an error
	// if the filling fails or waiting cannot help. These three run on the back end's goroutine, and
	// allocate nothing unless a slot is filled.
	TakeSlot() (slot int, err error)
	LeaveSlot()
}

// ErrNoSlot fails a request whose adapter finds no slot, though no sequence has any.
var ErrNoSlot = errors.New("every adapter slot is pinned")

// Failure is a request that ended because its adapter could not be activated.
type Failure struct {
	ID  int
	Err error
}

// slotQueue keeps requests for active adapters from holding off one that needs a slot.
type slotQueue struct {
	// first is the earliest sequence that was refused a slot and still waits, and
	// passed counts the later ones that have taken a slot since.
	first  *sequence
	passed int
	// full says that a slot was refused in the step being planned.
	full bool
	// pastQuota says that the first could not start even with a slot, so that holding others back would gain nothing.
	pastQuota bool
}

// waitsForSlot reports whether a sequence need not even ask. Once a batch's worth have passed
// the first in the queue, the rest wait too, so that some slot drains. A pinned one never would.
func (b *Batcher) waitsForSlot(s *sequence) bool {
	q := &b.slots
	if q.first == nil || s.arrival <= q.first.arrival {
		return false
	}
	overdue := q.passed >= b.limits.Sequences
	if overdue && b.options.TenantQuota > 0 && s.tenant == q.first.tenant {
		return true // or it could take the quota each time that the first is about to fit
	}
	if s.Adapter == nil {
		return false
	}
	active, pinned := s.Adapter.Active()
	return !pinned && (overdue && !q.pastQuota || q.full && !active)
}

// noteQuota takes whether a sequence fits its tenant's quota. One that does not holds back all later ones of the tenant.
func (q *slotQueue) noteQuota(s *sequence, over bool) {
	if first := q.first; first == s || over && first != nil && first.tenant == s.tenant && s.arrival < first.arrival {
		q.pastQuota = over
	}
}

// takeSlot reports whether a sequence has what it needs. If not, it waits or has failed. A slot is filled
// behind all earlier steps, and those of the step being planned are taken, so no step sees one change.
func (b *Batcher) takeSlot(s *sequence) bool {
	if s.Adapter == nil {
		return true
	}
	slot, err := s.Adapter.TakeSlot()
	if err == nil && slot == 0 && len(b.running) == 0 {
		err = ErrNoSlot
	}
	switch q := &b.slots; {
	case err != nil:
		b.failures = append(b.failures, Failure{ID: s.id, Err: err})
	case slot != 0:
		s.slot = slot
	case q.first == nil || s.arrival < q.first.arrival:
		*q = slotQueue{first: s, full: true}
	default:
		q.full = true
	}
	return s.slot != 0
}

// leave notes that a sequence waits no more.
func (q *slotQueue) leave(s *sequence) {
	if q.first == s {
		*q = slotQueue{}
	} else if q.first != nil && s.slot != 0 && s.arrival > q.first.arrival {
		q.passed++
	}
}

func (s *sequence) leaveSlot() {
	if s.slot != 0 {
		s.slot = 0
		s.Adapter.LeaveSlot()
	}
}

// Failures returns the requests that the last Next has ended, whether or not it planned a step.
func (b *Batcher) Failures() []Failure { return b.failures }

// LeaveSlots gives up all slots and touches nothing else, so it is safe after a panic.
// The batcher must not be used again.
func (b *Batcher) LeaveSlots() {
	for _, s := range b.byID {
		s.leaveSlot()
	}
}

func digestOf(a Adapter) []byte {
	if a == nil {
		return nil
	}
	digest := a.Digest()
	return digest[:]
}
