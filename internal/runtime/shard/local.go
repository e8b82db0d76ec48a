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

// local sums and gathers in host memory, in the order of the ranks.
type local struct {
	// values has each rank's, between the two meetings of a collective.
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
		return r.exchange(values.Host, (*localRank).sum)
	}
	return r.exchangeStaged(values, span{0, values.Count}, (*localRank).sum)
}

func (r *localRank) AllGather(values backend.Floats) error {
	if values.Device == 0 {
		return r.exchange(values.Host, (*localRank).own)
	}
	return r.exchangeStaged(values, span{r.index, 1}.times(values.Count/len(r.ranks)), (*localRank).own)
}

// exchangeStaged reads only the values that the rank brings.
func (r *localRank) exchangeStaged(values backend.Floats, brought span, settle func(*localRank) []float32) error {
	r.staged = slices.Grow(r.staged[:0], values.Count)[:values.Count]
	if err := r.device.Read(vec.Bytes(r.staged[brought.first:][:brought.count]), values.Device.Add(4*int64(brought.first))); err != nil {
		return err
	}
	if err := r.exchange(r.staged, settle); err != nil {
		return err
	}
	return r.device.Write(values.Device, vec.Bytes(r.staged))
}

// exchange has each rank settle its stretch of the values, and hand that to all.
func (r *localRank) exchange(values []float32, settle func(*localRank) []float32) error {
	r.values[r.index] = values
	if err := r.meet(true); err != nil {
		return err
	}
	for _, other := range r.values {
		if len(other) != len(values) {
			return fmt.Errorf("the ranks are out of step: they bring %d and %d values", len(values), len(other))
		}
	}
	settled := settle(r)
	for _, other := range r.values {
		copy(r.stretch(other), settled)
	}
	// No rank may leave while another writes its values.
	return r.meet(false)
}

func (r *localRank) stretch(values []float32) []float32 {
	return values[r.index*len(values)/len(r.ranks) : (r.index+1)*len(values)/len(r.ranks)]
}

func (r *localRank) own() []float32 { return r.stretch(r.values[r.index]) }

func (r *localRank) sum() []float32 {
	total := r.stretch(r.values[0])
	for _, other := range r.values[1:] {
		for i, value := range r.stretch(other) {
			total[i] += value
		}
	}
	return total
}
