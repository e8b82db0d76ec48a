// Package quant rounds weights to the formats that the matmuls read.
package quant

import (
	"fmt"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

var ops = vec.Native()

// Supported returns nil if weights can be stored in f, and otherwise the reason.
func Supported(f *kernel.Format) error {
	var reason string
	switch {
	case f.Code != kernel.BF16 && f.Code != kernel.Affine:
		reason = fmt.Sprintf("its code is %s, and the matmuls read bf16 or affine", f.Code)
	case f.Basis != "" || f.Outliers != nil:
		reason = "a basis and outliers are for keys"
	case f.Signs != "":
		reason = "it has a transform, and the matmuls rotate nothing"
	case f.Code == kernel.BF16:
		return nil
	case f.Bits != 4 && f.Bits != 8:
		reason = fmt.Sprintf("it has %g bits, and the matmuls read 4 or 8", f.Bits)
	case f.Scale != kernel.PerGroup:
		reason = fmt.Sprintf("it has `scale: %s`, and the matmuls need `scale: group`", f.Scale)
	default:
		return nil
	}
	return fmt.Errorf("format %q cannot hold weights: %s", f.Name, reason)
}

// Row encodes values in kernel.Affine's code, in groups of kernel.GroupChannels of
// which the last may be short. Each code, level + 2^(bits-1), takes a byte. numbers[g] has
// group g's bf16 scale in its low half and its bf16 offset in its high half; they are
// not finite if one of its values is not.
//
// With 8 bits the numbers are those of a page. With 4 they go on from there by
// least squares, which may clip a group's extremes.
func Row(bits int, values []float32, codes []uint8, numbers []uint32) {
	ops.Quantize(codes, numbers, values, bits, refits(bits))
}

// refits is how often numbers are fitted to their levels. At 8 bits there is little error to save.
func refits(bits int) int {
	if bits == 4 {
		return 3
	}
	return 0
}
