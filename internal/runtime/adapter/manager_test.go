package adapter

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
)

// device knows an adapter by its head's scale.
type device struct {
	slots [8]float32
	fault error
}

type prepared struct {
	*device
	scale float32
}

func (d *device) PrepareAdapter(a *model.Adapter) (backend.PreparedAdapter, error) {
	return prepared{d, a.Head.Scale}, nil
}

func (p prepared) Bytes() int64 { return 1 }

func (p prepared) Activate(slot int) error {
	if p.fault == nil {
		p.slots[slot] = p.scale
	}
	return p.fault
}

// rig has folders whose scales are their indexes.
type rig struct {
	*Manager
	t       *testing.T
	device  device
	folders []scratch
}

func newRig(t *testing.T, slots, host int) *rig {
	r := &rig{t: t}
	for i := range 6 {
		s := copyOf(t, "ends").edit(func(f tensors) {
			delete(f, savedHead)
			delete(f, wrapperPrefix+embeddingName+".base_layer.weight")
		})
		s.write(ConfigFile, fmt.Sprintf(`{"peft_type": "LORA", "r": 3, "lora_alpha": %d, "target_modules": ["embed_tokens", "lm_head"]}`, 3*i))
		r.folders = append(r.folders, s)
	}
	r.Manager = NewManager(Config{Backend: &r.device, Base: llama(t), Slots: backend.AdapterSlots{Count: slots, Rank: 4}, Host: host})
	return r
}

func (r *rig) addAll() *rig {
	for i, folder := range r.folders {
		Must(r.t, r.Add(fmt.Sprint(i), folder.Folder))
	}
	return r
}

func (r *rig) use(name string) *Lease {
	r.t.Helper()
	lease, err := r.Use(r.t.Context(), name)
	Must(r.t, err)
	return lease
}

// stay is the simple model's adapter. The model keeps them in one list, least recently used first.
type stay struct {
	name                           string
	scale, leases, running         int
	host, active, pinned, nameless bool
}

type simple struct {
	slots, host int
	all         []*stay
}

func (s *simple) where(test func(*stay) bool) []*stay {
	return slices.DeleteFunc(slices.Clone(s.all), func(a *stay) bool { return !test(a) })
}

func (s *simple) find(name string) *stay {
	return append(s.where(func(a *stay) bool { return a.name == name && !a.nameless }), nil)[0]
}

func (s *simple) touch(a *stay) { s.all = append(s.where(func(b *stay) bool { return b != a }), a) }

func (s *simple) pins() int { return len(s.where(func(a *stay) bool { return a.pinned })) }

// room returns the stay to evict, or a dummy if there is a free place, or nil.
func (s *simple) room(places int, holds, busy func(*stay) bool) *stay {
	s.all = s.where(func(a *stay) bool { return !a.nameless || a.leases > 0 })
	if len(s.where(holds)) < places {
		return &stay{}
	}
	return append(s.where(func(a *stay) bool { return holds(a) && !a.pinned && !busy(a) }), nil)[0]
}

func (s *simple) hostRoom() *stay {
	return s.room(s.host, func(a *stay) bool { return a.host }, func(a *stay) bool { return a.leases > 0 })
}

func (s *simple) load(a *stay) {
	if victim := s.hostRoom(); !a.host && victim != nil {
		victim.host, victim.active, a.host = false, false, true
	}
	s.touch(a)
}

func (s *simple) activate(a *stay) bool {
	victim := s.room(s.slots, func(a *stay) bool { return a.active }, func(a *stay) bool { return a.running > 0 })
	if !a.active && victim != nil {
		victim.active, a.active = false, true
	}
	return a.active
}

func (s *simple) use(a *stay) error {
	switch {
	case a == nil:
		return ErrUnknown
	case s.pins() == s.slots && !a.pinned:
		return ErrAllPinned
	}
	s.load(a)
	return nil
}

// request is a lease in both the manager and the model.
type request struct {
	*Lease
	stay *stay
	slot int
}

// trial makes random calls on both, but for those that would wait.
type trial struct {
	*rig
	simple   simple
	random   *rand.Rand
	requests []*request
}

func (x *trial) call(name string) (got, want error) {
	s, ctx := &x.simple, x.t.Context()
	a, kind := s.find(name), x.random.IntN(12)
	if kind < 2 {
		return x.add(name, a, kind == 1)
	}
	if kind >= 6 {
		if a != nil && !a.host && s.hostRoom() == nil {
			return nil, nil
		}
		want = s.use(a)
	} else if a == nil {
		a, want = &stay{}, ErrUnknown
	}
	switch kind {
	case 2, 3:
		a.nameless, a.pinned = true, false
		return x.Remove(name), want
	case 4, 5:
		if a.pinned {
			want = ErrPinned
		} else if a.active = a.running > 0; a.active {
			want = ErrBusy
		}
		return x.Deactivate(name), want
	case 6:
		if want == nil && !s.activate(a) {
			want = ErrBusy
		}
		return x.Activate(ctx, name), want
	case 7:
		if want == nil && !a.pinned {
			others := s.where(func(b *stay) bool { return b != a && !b.pinned && b.leases > 0 })
			if a.pinned = (s.pins() < s.slots-1 || len(others) == 0) && s.activate(a); !a.pinned {
				want = ErrBusy
			}
		}
		return x.Pin(ctx, name), want
	}
	lease, got := x.Use(ctx, name)
	if got == nil && want == nil {
		a.leases++
		x.requests = append(x.requests, &request{Lease: lease, stay: a})
	}
	return got, want
}

func (x *trial) add(name string, old *stay, replace bool) (got, want error) {
	scale := x.random.IntN(len(x.folders))
	switch {
	case old != nil && !replace:
		want = ErrExists
	case old != nil && old.pinned:
		want = ErrPinned
	case old != nil:
		old.nameless = true
		fallthrough
	default:
		x.simple.load(&stay{name: name, scale: scale})
	}
	return x.Manager.add(name, x.folders[scale].Folder, replace), want
}

// advance starts, preempts or ends a request.
func (x *trial) advance(i int) {
	r := x.requests[i]
	if r.slot == 0 {
		var err error
		if r.slot, err = r.TakeSlot(); err != nil || (r.slot > 0) != x.simple.activate(r.stay) {
			x.t.Fatalf("%+v got slot %d, %v", r.stay, r.slot, err)
		}
		if r.slot > 0 {
			r.stay.running++
			x.simple.touch(r.stay)
		} else if !slices.ContainsFunc(x.requests, func(r *request) bool { return r.slot > 0 }) {
			x.t.Fatalf("%+v waits for nothing", r.stay)
		}
		return
	}
	r.LeaveSlot()
	r.slot, r.stay.running = 0, r.stay.running-1
	if x.simple.touch(r.stay); x.random.IntN(4) > 0 {
		r.Release()
		r.stay.leases--
		x.requests = slices.Delete(x.requests, i, i+1)
	}
}

func (x *trial) compare() {
	listed := x.List()
	if want := x.simple.where(func(a *stay) bool { return !a.nameless }); len(listed) != len(want) {
		x.t.Fatalf("%d are listed, want %d", len(listed), len(want))
	}
	for _, got := range listed {
		if want := x.simple.find(got.Name); (got.HostBytes > 0) != want.host || (got.Slot > 0) != want.active || got.Pinned != want.pinned {
			x.t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	for _, r := range x.requests {
		if r.slot > 0 && x.device.slots[r.slot] != float32(r.stay.scale) {
			x.t.Fatalf("%+v runs on the weights of %v", r.stay, x.device.slots[r.slot])
		}
	}
}

func TestTheManagerFollowsASimpleModel(t *testing.T) {
	for seed := range 12 {
		slots := 1 + seed%3
		host := slots + seed%4
		x := &trial{rig: newRig(t, slots, host), simple: simple{slots: slots, host: host}, random: rand.New(rand.NewPCG(uint64(seed), 0))}
		for step := range 1500 {
			if i := x.random.IntN(len(x.requests) + 3); i < len(x.requests) {
				x.advance(i)
			} else if got, want := x.call(fmt.Sprint(x.random.IntN(6))); !errors.Is(got, want) {
				t.Fatalf("seed %d, step %d: got %v, want %v", seed, step, got, want)
			}
			x.compare()
		}
	}
}

func TestRequestsWaitForHostMemoryInTurn(t *testing.T) {
	r := newRig(t, 1, 1).addAll()
	first, arrived := r.use("0"), make(chan *Lease)
	ask := func(ctx context.Context, name string, queued int) {
		go func() {
			lease, _ := r.Use(ctx, name)
			arrived <- lease
		}()
		for waits := false; !waits; runtime.Gosched() {
			r.mu.Lock()
			waits = len(r.queue) == queued && first.resident.retired()
			r.mu.Unlock()
		}
	}
	impatient, cancel := context.WithCancel(t.Context())
	ask(t.Context(), "1", 1)
	ask(impatient, "2", 2)
	ask(t.Context(), "0", 3)
	if slot, err := first.TakeSlot(); slot != 1 || err != nil {
		t.Fatalf("the first got slot %d, %v", slot, err)
	}
	if got := r.Usage(); fmt.Sprint(got.Slots, got.Running, got.Waiting) != "1 [0] [0 1 2]" {
		t.Errorf("the usage is %+v", got)
	}
	if cancel(); <-arrived != nil {
		t.Fatal("a cancelled request got a lease")
	}
	first.LeaveSlot()
	first.Release()
	for _, want := range []string{"1", "0"} {
		lease := <-arrived
		if lease.Name() != want {
			t.Errorf("%s came in the turn of %s", lease.Name(), want)
		}
		lease.Release()
	}
}

func TestAFolderThatHasChangedIsNotServedUnderItsOldName(t *testing.T) {
	r := newRig(t, 1, 1).addAll()
	r.folders[0].set(`"lora_alpha": 1`)
	r.folders[1].write(TensorsFile, "")
	for _, name := range []string{"0", "1"} {
		if _, err := r.Use(t.Context(), name); !errors.Is(err, ErrReload) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	Must(t, r.Replace("0", r.folders[0].Folder))
	if r.Replace("0", r.folders[1].Folder) == nil {
		t.Error("a damaged folder was taken")
	}
	r.use("0").Release()
}

func TestAFailedCopyIsMadeAgain(t *testing.T) {
	r := newRig(t, 1, 6).addAll()
	lease := r.use("3")
	r.device.fault = errors.New("no")
	if slot, err := lease.TakeSlot(); slot != 0 || err == nil {
		t.Errorf("got slot %d, %v", slot, err)
	}
	r.device.fault = nil
	allocations := testing.AllocsPerRun(5, func() {
		if slot, _ := lease.TakeSlot(); r.device.slots[slot] != 3 {
			t.Errorf("slot %d holds %v", slot, r.device.slots[slot])
		}
		lease.LeaveSlot()
	})
	if allocations > 0 {
		t.Errorf("taking a slot allocates %v times", allocations)
	}
}

func TestConcurrentUseLeavesNothingBehind(t *testing.T) {
	r := newRig(t, 2, 3).addAll()
	var engine sync.Mutex
	run := func(lease *Lease, scale int) (ran bool) {
		engine.Lock()
		defer engine.Unlock()
		slot, err := lease.TakeSlot()
		if err != nil || slot > 0 && r.device.slots[slot] != float32(scale) {
			t.Errorf("%d got slot %d of %v, %v", scale, slot, r.device.slots, err)
		}
		return slot > 0
	}
	var group sync.WaitGroup
	for seed := range uint64(8) {
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 100 {
				i := random.IntN(len(r.folders))
				name := fmt.Sprint(i)
				switch random.IntN(8) {
				case 0:
					_, _ = r.Remove(name), r.Replace(name, r.folders[i].Folder)
				case 1:
					_, _, _ = r.Pin(t.Context(), name), r.Remove(name), r.Replace(name, r.folders[i].Folder)
				}
				if lease, err := r.Use(t.Context(), name); err == nil {
					for !run(lease, i) {
						runtime.Gosched()
					}
					runtime.Gosched()
					lease.LeaveSlot()
					lease.Release()
				}
			}
		})
	}
	group.Wait()
	r.RemoveAll()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.names)+len(r.host)+len(r.queue)+len(r.leases) > 0 || r.slots[0] != nil || r.slots[1] != nil {
		t.Errorf("left are %v, %v, %v, %v and %v", r.names, r.host, r.queue, r.leases, r.slots)
	}
}

func TestNamesStayText(t *testing.T) {
	Must(t, CheckName(`org/sql "v2" é\`))
	for _, name := range []string{"", "a,b", "a\n", " a", "\xff", "a\u202e", strings.Repeat("a", MaxNameBytes+1)} {
		if CheckName(name) == nil {
			t.Errorf("%q is taken", name)
		}
	}
}
