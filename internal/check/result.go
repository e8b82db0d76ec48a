package check

import (
	"encoding/json"
	"math"
)

// Result is the verdict on one kernel.
type Result struct {
	Kernel string `json:"kernel"`
	// Error is the worst relative L2 error of an output vector. It is NaN or
	// infinite if an output was, or if the kernel could not run.
	Error float64 `json:"error"`
	OK    bool    `json:"ok"`
	// Skipped says that the device cannot run the kernel, which is no failure.
	Skipped bool `json:"skipped,omitempty"`
	// Detail says where a kernel failed, or why it was skipped.
	Detail string `json:"detail,omitempty"`
}

// MarshalJSON writes an error that is not finite as the largest float64, since
// JSON has no number for it.
func (r Result) MarshalJSON() ([]byte, error) {
	type plain Result
	if !finite(r.Error) {
		r.Error, r.OK = math.MaxFloat64, false
	}
	return json.Marshal(plain(r))
}

func finite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }
