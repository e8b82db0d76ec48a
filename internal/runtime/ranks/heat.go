package ranks

import (
	"sync/atomic"
	"time"
)

const (
	// A GPU is hot from hotHeadroom degrees below its slowdown temperature, until it has cooled to coolHeadroom.
	hotHeadroom, coolHeadroom = 5, 8
	pollInterval              = time.Second
)

// Thermometer measures a GPU.
type Thermometer interface {
	// Headroom is in degrees Celsius below the slowdown temperature.
	Headroom() (int, error)
	Close() error
}

// Heat is whether a GPU is hot. Its zero value is cool.
type Heat struct{ hot atomic.Bool }

// Hot may be called on any goroutine, and never waits.
func (h *Heat) Hot() bool { return h.hot.Load() }

// Watch opens and polls a thermometer on a goroutine of its own, since a driver can take longer than a
// step to answer. It reports only the first failure, and a GPU that cannot be read counts as cool.
func (h *Heat) Watch(open func() (Thermometer, error), report func(error)) (stop func()) {
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		thermometer, err := open()
		if err != nil {
			report(err)
			return
		}
		h.poll(thermometer, report, quit)
		_ = thermometer.Close() // nothing depends on it any more
	}()
	return func() {
		close(quit)
		<-done
	}
}

func (h *Heat) poll(thermometer Thermometer, report func(error), quit <-chan struct{}) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for reported := false; ; {
		headroom, err := thermometer.Headroom()
		h.hot.Store(err == nil && (headroom <= hotHeadroom || h.Hot() && headroom < coolHeadroom))
		if err != nil && !reported {
			reported = true
			report(err)
		}
		select {
		case <-quit:
			return
		case <-ticker.C:
		}
	}
}
