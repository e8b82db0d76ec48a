package irtest

import "github.com/kerf/kerf/internal/ir"

// Replace plants a fault: one op takes the place of another throughout the kernel of that name.
func Replace(kernels []*ir.Kernel, name string, from, to ir.Op) {
	for _, k := range kernels {
		k.Body.Walk(func(in *ir.Instr) {
			if k.Name == name && in.Op == from {
				in.Op = to
			}
		})
	}
}
