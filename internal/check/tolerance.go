package check

import "fmt"

// Unit roundoffs: the most that rounding changes a normal number, relatively.
const (
	roundoffF32  = 0x1p-24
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
	r := Result{Kernel: name}
	if off := distance(got, e.want); off != 0 {
		r.Error = off / (magnitude(e.want) + e.slack/e.tolerance)
	}
	if r.OK = r.Error <= e.tolerance; !r.OK {
		r.Detail = fmt.Sprintf("%s: error %.3g, above %.3g", where(), r.Error, e.tolerance)
	}
	return r
}
