package parity

import (
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/engine"
)

func TestLogitsMatchTransformers(t *testing.T) {
	all := fixtures(t)
	for _, d := range devices {
		t.Run(d.name, func(t *testing.T) {
			for _, f := range all {
				t.Run(f.name, func(t *testing.T) { d.check(t, &f) })
			}
		})
	}
}

func (d *device) check(t *testing.T, f *fixture) {
	options := d.options(t, f)
	for i, s := range f.Cases {
		if i > 0 && d.name == simulator && !*simulateAll {
			break
		}
		largest, tolerance := 0.0, d.tolerance(&s)
		for _, r := range d.runs() {
			distance := f.distance(t, options, &s, r)
			if largest = max(largest, distance); !(distance <= tolerance) {
				t.Errorf("%s, in steps of %d rows: a logit is off by %.4f", s.Name, r.rows, distance)
			}
		}
		t.Logf("%s %s: within %.4f, of %.4f allowed", f.name, s.Name, largest, tolerance)
	}
}

// Before an activation has tipped over, the CPU must agree far better than it must for a whole sequence.
func TestEightBitActivationsRoundAlike(t *testing.T) {
	exact := device{"cpu", onCPU, func() []run { return []run{{8, 7}} }, func(*sequence) float64 { return exactLogits }}
	for _, f := range eightBitFixtures(t) {
		t.Run(f.name, func(t *testing.T) {
			exact.check(t, &f)
			// With dynamic scales, each rank finds its own.
			if strings.HasSuffix(f.name, "-static") {
				sharded := exact.sharded(engine.Parallel{Tensor: 2})
				sharded.runs = exact.runs
				sharded.check(t, &f)
			}
		})
	}
}
