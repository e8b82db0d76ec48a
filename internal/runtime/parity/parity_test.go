package parity

import "testing"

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
