package batch

import (
	"crypto/sha256"
	"errors"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

var errBroken = errors.New("a planted failure")

// fakeAdapter takes the first of its device's slots that nobody has.
type fakeAdapter struct {
	device         *fakeDevice
	content        byte
	broken, pinned bool
	taken          int
}

func (a *fakeAdapter) Digest() [sha256.Size]byte { return [sha256.Size]byte{a.content} }
func (*fakeAdapter) Retain()                     {}
func (*fakeAdapter) Release()                    {}
func (a *fakeAdapter) LeaveSlot()                { a.taken-- }

func (a *fakeAdapter) Active() (active, pinned bool) {
	return slices.Contains(a.device.slots, a), a.pinned
}

func (a *fakeAdapter) TakeSlot() (int, error) {
	slots := a.device.slots
	i := slices.Index(slots, a)
	if i < 0 {
		i = slices.IndexFunc(slots, func(other *fakeAdapter) bool { return other == nil || other.taken == 0 && !other.pinned })
	}
	switch {
	case i < 0:
		return 0, nil
	case a.broken:
		slots[i] = nil
		return 0, errBroken
	}
	slots[i] = a
	a.taken++
	return i + 1, nil
}

// withAdapters returns a rig with so many slots, and three adapters.
func withAdapters(t *testing.T, slots int, options Options) (r *rig, a, b, c *fakeAdapter) {
	r = newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(400), options)
	r.device.slots = make([]*fakeAdapter, slots)
	return r, &fakeAdapter{device: r.device, content: 1}, &fakeAdapter{device: r.device, content: 2}, &fakeAdapter{device: r.device, content: 3}
}

func TestARequestThatWaitsForASlotHoldsUpNoneThatNeedsNoNewOne(t *testing.T) {
	r, a, b, _ := withAdapters(t, 1, Options{})
	for _, adapter := range []Adapter{a, b, nil, a} {
		r.add(Request{Prompt: text(1, 3), MaxTokens: 4, Adapter: adapter})
	}
	if r.step(); r.rows[0] != 3 || r.rows[1] != 0 || r.rows[2] != 3 || r.rows[3] != 3 {
		t.Errorf("the first step has the rows %v", r.rows)
	}
	if r.drain(); len(r.answers[1]) != 4 || a.taken+b.taken != 0 {
		t.Errorf("the one that waited got %v, and the slot is taken %d times", r.answers[1], a.taken+b.taken)
	}
}

func TestActiveAdaptersCannotHoldOffAnotherForEver(t *testing.T) {
	for _, tenant := range []string{"", "other"} {
		r, pinned, busy, rare := withAdapters(t, 2, Options{})
		pinned.pinned = true
		waiter := -1
		for step := 0; waiter < 0 || r.rows[waiter] == 0; step++ {
			if step == 10 {
				waiter = r.add(Request{Prompt: text(1, 3), MaxTokens: 2, Adapter: rare, Tenant: tenant})
			}
			adapter := []Adapter{pinned, busy, nil, busy}[step%4]
			id := r.add(Request{Prompt: text(1, 3), MaxTokens: 5, Adapter: adapter})
			if r.step(); adapter != Adapter(busy) && r.rows[id] == 0 {
				t.Fatalf("in step %d, a request that takes nobody's slot waits", step)
			}
			if step > 40 {
				t.Fatalf("the request of tenant %q starves", tenant)
			}
		}
		r.drain()
	}
}

func TestARequestFailsIfNoSlotCanEverBeFree(t *testing.T) {
	r, pinned, other, _ := withAdapters(t, 1, Options{})
	r.device.slots[0], pinned.pinned = pinned, true
	id := r.add(Request{Prompt: text(1, 3), Adapter: other})
	if step := r.Next(); step != nil || !slices.Equal(r.Failures(), []Failure{{id, ErrNoSlot}}) || r.Stats().Waiting != 0 {
		t.Errorf("the step is %v, and the failures %v", step, r.Failures())
	}
}

func TestPagesAreSharedByAnAdaptersContent(t *testing.T) {
	r, a, b, _ := withAdapters(t, 1, Options{PrefixCache: true})
	var got []int
	for _, adapter := range []Adapter{a, nil, b, a, &fakeAdapter{device: r.device, content: b.content}} {
		got = append(got, r.hit(Request{Prompt: text(1, 21), Pin: 20, Adapter: adapter}))
	}
	r.Discard(-1, &Request{Prompt: text(1, 21), Adapter: a})
	got = append(got, r.hit(Request{Prompt: text(1, 21), Adapter: a}), r.hit(Request{Prompt: text(1, 21)}))
	if want := []int{0, 0, 0, 20, 20, 0, 20}; !slices.Equal(got, want) {
		t.Errorf("the hits are %v, want %v", got, want)
	}
}

func TestASlotWaiterPastItsQuotaHoldsUpNoOtherTenant(t *testing.T) {
	r, busy, rare, _ := withAdapters(t, 1, Options{TenantQuota: 20})
	r.add(Request{Prompt: text(1, 3), MaxTokens: 5, Adapter: busy})
	r.step()
	waiter := r.add(Request{Prompt: text(1, 44), MaxTokens: 2, Adapter: rare, Tenant: "full"})
	r.step()
	long := r.add(Request{Prompt: text(1, 40), MaxTokens: 36, Tenant: "full"})
	for step := 0; r.rows[waiter] == 0; step++ {
		id := r.add(Request{Prompt: text(1, 3), MaxTokens: 3, Adapter: busy})
		if r.step(); step > 2 && len(r.answers[long]) < 35 && r.rows[id] == 0 {
			t.Fatalf("in step %d, a request waits behind one that could not start", step)
		}
		if step > 60 {
			t.Fatal("the waiter starves")
		}
	}
	r.drain()
}
