package check

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// ledger keeps each kernel's worst error and first failure.
type ledger map[string]Result

func (l ledger) has(name string) bool {
	_, seen := l[name]
	return seen
}

func (l ledger) add(r Result) {
	r.OK = r.OK && finite(r.Error)
	if earlier, seen := l[r.Kernel]; seen {
		r.Error, r.OK, r.Detail = max(r.Error, earlier.Error), r.OK && earlier.OK, cmp.Or(earlier.Detail, r.Detail)
	}
	l[r.Kernel] = r
}

func (l ledger) addAll(results []Result) {
	for _, r := range results {
		l.add(r)
	}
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
		if !l.has(k.Name) {
			l.fail(k.Name, "no check reached it")
		}
		results, listed[k.Name] = append(results, l[k.Name]), true
	}
	return results
}
