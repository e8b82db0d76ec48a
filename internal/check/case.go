package check

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// suite runs cases, and keeps a result for each kernel that they launch.
type suite struct {
	dev     kernel.Device
	results ledger
}

func newSuite(dev kernel.Device) *suite { return &suite{dev: dev, results: ledger{}} }

// require fails those of the kernels that no case has launched.
func (s *suite) require(kernels []string) {
	for _, name := range kernels {
		if !s.results.has(name) {
			s.results.fail(name, "no case launches it")
		}
	}
}

// list returns the results in the order of their names.
func (s *suite) list() (results []Result) {
	for _, name := range slices.Sorted(maps.Keys(s.results)) {
		results = append(results, s.results[name])
	}
	return results
}

// sizedDevice has a fixed number of multiprocessors, so that the same products
// are split on every device.
type sizedDevice struct{ kernel.Device }

func (d sizedDevice) Info() kernel.DeviceInfo {
	info := d.Device.Info()
	info.Multiprocessors = 6
	return info
}

// testCase is one launch and its comparison. It keeps its first failure, and
// touches the device no more after one.
type testCase struct {
	dev     kernel.Device
	random  *rand.Rand
	buffers []kernel.Ptr
	worst   float64
	err     error
}

// run charges the outcome of a case to the kernels that it launches.
func (s *suite) run(title string, kernels []string, body func(*testCase)) {
	c := &testCase{dev: s.dev, random: rand.New(rand.NewPCG(1, 2))} //nolint:gosec // repeatable test data
	body(c)
	for _, p := range c.buffers {
		c.err = cmp.Or(c.err, s.dev.Free(p))
	}
	result := Result{Error: c.worst, OK: c.err == nil}
	if c.err != nil {
		result.Detail = fmt.Sprintf("%s: %v", title, c.err)
		if !errors.Is(c.err, errInexact) {
			result.Error = math.NaN()
		}
	}
	for _, result.Kernel = range kernels {
		s.results.add(result)
	}
}

func (c *testCase) do(action func() error) {
	if c.err == nil {
		c.err = action()
	}
}

var errInexact = errors.New("differs from the reference")

// judge records an error, and fails the case if it is past the tolerance or NaN.
func (c *testCase) judge(row int, relative, tolerance float64) {
	c.worst = max(c.worst, relative)
	if c.err == nil && (relative > tolerance || math.IsNaN(relative)) {
		c.err = fmt.Errorf("row %d %w by %.3g, more than %.3g", row, errInexact, relative, tolerance)
	}
}

// compare judges each row by its relative L2 error. A row of zeros must be exact.
func (c *testCase) compare(got []float64, want [][]float64, tolerance float64) {
	for row, values := range want {
		if off := distance(got[row*len(values):], values); off != 0 {
			c.judge(row, off/magnitude(values), tolerance)
		}
	}
}
