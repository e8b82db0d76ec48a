package check

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// ledger keeps each kernel's worst error and first failure.
type ledger map[string]Result

func (l ledger) add(r Result) {
	r.OK = r.OK && finite(r.Error)
	if earlier, seen := l[r.Kernel]; seen {
		r.Error, r.OK, r.Detail = max(r.Error, earlier.Error), r.OK && earlier.OK, cmp.Or(earlier.Detail, r.Detail)
	}
	l[r.Kernel] = r
}

func (l ledger) merge(other ledger) {
	for _, r := range other {
		l.add(r)
	}
}

func (l ledger) fail(name, detail string) {
	l.add(Result{Kernel: name, Error: math.Inf(1), Detail: detail})
}

// skipUnfit replaces the results of the kernels that the device cannot run.
func (l ledger) skipUnfit(kernels []kernel.Kernel, device kernel.DeviceInfo) {
	for _, k := range kernels {
		if k.RunsOn(device) {
			continue
		}
		need := k.Arch
		if k.SharedBytes > device.SharedBytes {
			need = fmt.Sprint(k.SharedBytes, " bytes of shared memory")
		}
		l[k.Name] = Result{Kernel: k.Name, OK: true, Skipped: true, Detail: "it needs " + need}
	}
}

func (l ledger) results(kernels []kernel.Kernel, wanted func(string) bool) []Result {
	results, listed := []Result{}, map[string]bool{}
	for _, k := range kernels {
		if !wanted(k.Name) || listed[k.Name] {
			continue
		}
		if _, seen := l[k.Name]; !seen {
			l.fail(k.Name, "no check reached it")
		}
		results, listed[k.Name] = append(results, l[k.Name]), true
	}
	return results
}

// Unit roundoffs: the most that rounding changes a normal number, relatively.
const (
	roundoffF16  = 0x1p-11
	roundoffBF16 = 0x1p-8
	// roundoffSums covers a chain of float32 operations on one vector: a few
	// dozen roundings of 2^-24, and the hardware's sine, which is within 2^-20.
	roundoffSums = 0x1p-18
	// underflowF16 is the most that rounding changes a subnormal f16, absolutely.
	underflowF16 = 0x1p-25
	// underflowF32 is the least normal float32 or bf16. Smaller results may be flushed.
	underflowF32 = 0x1p-126
)

// expectation is a vector, and how far a correct kernel's may lie from it:
// tolerance times its length, plus slack.
type expectation struct {
	want             []float64
	tolerance, slack float64
}

// judge returns the relative L2 error of got. The slack is added to the length
// that it is relative to, so that the error passes when it is within tolerance.
func (e expectation) judge(name string, got []float64, where func() string) Result {
	var squares float64
	for i, x := range e.want {
		squares += (got[i] - x) * (got[i] - x)
	}
	r := Result{Kernel: name}
	if squares != 0 {
		r.Error = math.Sqrt(squares) / (magnitude(e.want) + e.slack/e.tolerance)
	}
	if r.OK = r.Error <= e.tolerance; !r.OK {
		r.Detail = fmt.Sprintf("%s: error %.3g, above %.3g", where(), r.Error, e.tolerance)
	}
	return r
}
