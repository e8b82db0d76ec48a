package shard

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

var errAborted = errors.New("another rank has failed")

// local sums in host memory, in the order of the ranks.
type local struct {
	// values has each rank's, between the two meetings of an AllReduce.
	values [][]float32
	ranks  []*localRank

	mu      sync.Mutex
	changed sync.Cond
	// arrived counts the ranks at the meeting that follows so many others.
	arrived, meetings int
	aborted           bool
}

type localRank struct {
	*local
	index  int
	device kernel.Device
	staged []float32
}

// newLocal takes nil for a rank on the CPU.
func newLocal(devices []kernel.Device) *local {
	l := &local{values: make([][]float32, len(devices))}
	l.changed.L = &l.mu
	for i, device := range devices {
		l.ranks = append(l.ranks, &localRank{local: l, index: i, device: device})
	}
	return l
}

func (l *local) Rank(index int) backend.Collective { return l.ranks[index] }
func (l *local) Ranks() int                        { return len(l.ranks) }
func (*local) Captures() bool                      { return false }
func (*local) Close() error                        { return nil }

func (l *local) Abort() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.aborted = true
	l.changed.Broadcast()
}

// meet returns once all ranks have called it, or with abortable, once one has failed.
func (l *local) meet(abortable bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	meeting := l.meetings
	if l.arrived++; l.arrived == len(l.ranks) && (!abortable || !l.aborted) {
		l.arrived, l.meetings = 0, meeting+1
		l.changed.Broadcast()
	}
	for l.meetings == meeting {
		if abortable && l.aborted {
			return errAborted
		}
		l.changed.Wait()
	}
	return nil
}

func (r *localRank) AllReduce(values backend.Floats) error {
	if values.Device == 0 {
		return r.sum(values.Host)
	}
	r.staged = slices.Grow(r.staged[:0], values.Count)[:values.Count]
	if err := r.device.Read(vec.Bytes(r.staged), values.Device); err != nil {
		return err
	}
	if err := r.sum(r.staged); err != nil {
		return err
	}
	return r.device.Write(values.Device, vec.Bytes(r.staged))
}

// sum has each rank add up one stretch for all.
func (r *localRank) sum(own []float32) error {
	r.values[r.index] = own
	if err := r.meet(true); err != nil {
		return err
	}
	for _, other := range r.values {
		if len(other) != len(own) {
			return fmt.Errorf("the ranks are out of step: they sum %d and %d values", len(own), len(other))
		}
	}
	first, end := r.index*len(own)/len(r.ranks), (r.index+1)*len(own)/len(r.ranks)
	total := r.values[0][first:end]
	for _, other := range r.values[1:] {
		for i, value := range other[first:end] {
			total[i] += value
		}
	}
	for _, other := range r.values[1:] {
		copy(other[first:end], total)
	}
	// No rank may leave while another writes its values.
	return r.meet(false)
}
