package engine

import (
	"cmp"
	"context"
)

// call is work for the loop's goroutine.
type call struct {
	ctx  context.Context //nolint:containedctx // it crosses to the loop with its call
	work func() error
	done chan error
}

// Do runs work on the goroutine that owns the back end, between steps and behind those that are
// submitted. It is for calls that may fill or free a slot, such as an adapter's activation or pin.
// Work that has not begun when ctx ends is skipped.
func (s *Service) Do(ctx context.Context, work func() error) error {
	c := call{ctx: ctx, work: work, done: make(chan error, 1)}
	s.post(func(m *mail) { m.calls = append(m.calls, c) })
	select {
	case err := <-c.done:
		return err
	case <-s.done:
	}
	select {
	case err := <-c.done:
		return err
	default:
		return cmp.Or(s.Err(), ErrDraining)
	}
}

func (c *call) run() {
	err := context.Cause(c.ctx)
	if err == nil {
		err = c.work()
	}
	c.done <- err
}
