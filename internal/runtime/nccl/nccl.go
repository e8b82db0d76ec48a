// Package nccl sums and gathers across the GPUs of one process. It opens NCCL at run time.
package nccl

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/dynlib"
	"github.com/kerf/kerf/runtime/kernel"
)

// ErrMissing means that the library cannot be opened, or is too old.
var ErrMissing = errors.New("tensor parallelism across GPUs needs NCCL 2.9 or later")

var errEnded = errors.New("the NCCL communicator has been closed")

const (
	// abortGrace is how long an abort waits for a rank to leave NCCL. One that stays is waiting for the rank that failed.
	abortGrace = time.Second
	// closeGrace bounds Close. The graphs of a GPU that has faulted cannot be destroyed, and NCCL would wait for them for ever.
	closeGrace = 20 * time.Second
)

// Device is a CUDA device.
type Device interface {
	Ordinal() int
	OnStream(queue func(stream uintptr) error) error
}

// Clique has a communicator on each of some GPUs.
type Clique struct {
	library *library
	ranks   []*rank
	ended   atomic.Bool
	ending  sync.WaitGroup
}

type rank struct {
	*Clique
	index  int
	device Device
	comm   uintptr
	// calling is full while the communicator is in use.
	calling chan struct{}
	// These are kept, so that a call allocates nothing.
	function *collective
	args     []uintptr
	queue    func(stream uintptr) error
	err      error
}

// Open joins devices, no two of which are the same GPU.
func Open(devices []Device) (*Clique, error) { return open(libraryName, devices) }

// Find says how to install the library, unless one that is new enough loads.
func Find() error {
	_, err := openLibrary(libraryName)
	return err
}

const libraryName = "libnccl.so.2"

func open(name string, devices []Device) (*Clique, error) {
	l, err := openLibrary(name)
	if err != nil {
		return nil, err
	}
	comms, ordinals := make([]uintptr, len(devices)), make([]int32, len(devices))
	for i, device := range devices {
		ordinals[i] = int32(device.Ordinal())
	}
	if err := l.check("ncclCommInitAll", l.initAll(&comms[0], int32(len(comms)), &ordinals[0])); err != nil {
		return nil, err
	}
	c := &Clique{library: l}
	for i, device := range devices {
		r := &rank{Clique: c, index: i, device: device, comm: comms[i], calling: make(chan struct{}, 1)}
		r.queue, c.ranks = r.call, append(c.ranks, r)
	}
	return c, nil
}

// Rank returns the collective of one device. Each needs a goroutine of its own.
func (c *Clique) Rank(index int) backend.Collective { return c.ranks[index] }

// Captures says that a graph can hold the collectives.
func (*Clique) Captures() bool { return true }

func (r *rank) Ranks() int { return len(r.ranks) }

func (r *rank) AllReduce(values backend.Floats) error {
	return r.reduce(values.Device, values.Device, values.Count)
}

// AllGather is in place, which NCCL knows by the address of what is sent.
func (r *rank) AllGather(values backend.Floats) error {
	count := values.Count / len(r.ranks)
	return r.gather(values.Device, values.Device.Add(4*int64(r.index)*int64(count)), count)
}

func (r *rank) reduce(to, from kernel.Ptr, count int) error {
	return r.start(&r.library.allReduce, uintptr(from), uintptr(to), uintptr(count), float32Type, sum)
}

func (r *rank) gather(to, from kernel.Ptr, count int) error {
	return r.start(&r.library.allGather, uintptr(from), uintptr(to), uintptr(count), float32Type)
}

func (r *rank) start(function *collective, args ...uintptr) error {
	if r.ended.Load() {
		return errEnded
	}
	r.function, r.args = function, append(r.args[:0], args...)
	return r.device.OnStream(r.queue)
}

func (r *rank) call(stream uintptr) error {
	r.calling <- struct{}{}
	defer func() { <-r.calling }()
	if r.ended.Load() {
		return errEnded
	}
	r.args = append(r.args, r.comm, stream)
	return r.library.check(r.function.name, result(dynlib.Call(r.function.address, r.args)))
}

// Abort ends the collectives that are queued, and refuses later ones. Any goroutine may call it.
// It does not wait, since NCCL returns only once the graphs that hold its collectives are gone.
func (c *Clique) Abort() { c.end("ncclCommAbort", c.library.abort) }

// Close waits for the communicators to be freed. Their graphs must be closed first, and their devices after.
func (c *Clique) Close() (err error) {
	c.end("ncclCommDestroy", c.library.destroy)
	freed := make(chan struct{})
	go func() {
		c.ending.Wait()
		close(freed)
	}()
	select {
	case <-freed:
	case <-time.After(closeGrace):
		return errors.New("NCCL does not free its communicators")
	}
	for _, r := range c.ranks {
		err = cmp.Or(err, r.err)
	}
	return err
}

// end calls for all ranks at once, as each may wait for the others.
func (c *Clique) end(name string, function func(comm uintptr) result) {
	if c.ended.Swap(true) {
		return
	}
	for _, r := range c.ranks {
		c.ending.Go(func() {
			select {
			case r.calling <- struct{}{}:
				<-r.calling
			case <-time.After(abortGrace):
			}
			r.err = c.library.check(name, function(r.comm))
		})
	}
}
