package cpu

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// spinTime is how long a thread polls before it sleeps. It bridges the gaps
// within a step, which are shorter than a wake-up, and bounds what is wasted
// when the thread that is waited for has lost its core.
const spinTime = 200 * time.Microsecond

// pool runs numbered tasks on persistent goroutines, each with a W of its own.
// A job waits for its tasks and never for a goroutine, so one that gets no core
// delays nothing unless it holds a task.
type pool[W any] struct {
	states  []W
	helpers []sleeper
	caller  sleeper
	exited  sync.WaitGroup
	closed  atomic.Bool

	// task and count are read only by the holder of a claim, so they are stable.
	task      func(W, int)
	count     int
	unclaimed atomic.Int64
	pending   atomic.Int64
	panicked  atomic.Pointer[taskPanic]
}

// newPool starts a goroutine for each state but the first, which is the caller's.
func newPool[W any](states []W) *pool[W] {
	p := &pool[W]{states: states, helpers: make([]sleeper, len(states)-1)}
	p.caller.bell = make(chan struct{}, 1)
	for i := range p.helpers {
		helper := &p.helpers[i]
		helper.bell = make(chan struct{}, 1)
		p.exited.Go(func() {
			for !p.closed.Load() {
				helper.await(func() bool { return p.unclaimed.Load() > 0 || p.closed.Load() })
				p.work(states[i+1])
			}
		})
	}
	return p
}

// run calls task for each index below count, and returns when all are done.
func (p *pool[W]) run(count int, task func(W, int)) {
	if count <= 1 || len(p.helpers) == 0 {
		for i := range count {
			task(p.states[0], i)
		}
		return
	}
	p.task, p.count = task, count
	p.pending.Store(int64(count))
	p.unclaimed.Store(int64(count))
	for i := range min(count-1, len(p.helpers)) {
		p.helpers[i].wake()
	}
	p.work(p.states[0])
	p.caller.await(func() bool { return p.pending.Load() == 0 })
	if panicked := p.panicked.Load(); panicked != nil {
		panic(panicked)
	}
}

func (p *pool[W]) work(state W) {
	for {
		left := p.unclaimed.Add(-1)
		if left < 0 {
			return
		}
		p.try(state, p.count-1-int(left))
		if p.pending.Add(-1) == 0 {
			p.caller.wake()
		}
	}
}

// try keeps a task's panic for the caller of run, since a helper's own would end the process.
func (p *pool[W]) try(state W, index int) {
	defer func() {
		if value := recover(); value != nil {
			p.panicked.Store(&taskPanic{value, debug.Stack()})
		}
	}()
	p.task(state, index)
}

type taskPanic struct {
	value any
	stack []byte
}

func (t *taskPanic) String() string { return fmt.Sprintf("%v\n%s", t.value, t.stack) }

func (p *pool[W]) close() {
	p.closed.Store(true)
	for i := range p.helpers {
		p.helpers[i].wake()
	}
	p.exited.Wait()
}

// sleeper lets one goroutine wait for a condition that others bring about.
type sleeper struct {
	asleep atomic.Bool
	bell   chan struct{}
}

func (s *sleeper) await(ready func() bool) {
	if spin(ready) {
		return
	}
	for !ready() {
		s.asleep.Store(true)
		// Whoever clears the flag owes the ring, so none is lost or left over.
		if !ready() || !s.asleep.CompareAndSwap(true, false) {
			<-s.bell
		}
	}
}

func (s *sleeper) wake() {
	if s.asleep.Load() && s.asleep.CompareAndSwap(true, false) {
		s.bell <- struct{}{}
	}
}

func spin(ready func() bool) bool {
	const pollsPerYield = 1 << 13
	if ready() {
		return true
	}
	for start := time.Now(); time.Since(start) < spinTime; runtime.Gosched() {
		for range pollsPerYield {
			if ready() {
				return true
			}
		}
	}
	return false
}
