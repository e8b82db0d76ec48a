package cuda

import (
	"math"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/ir"
)

// Integers from here up are more often bit patterns than counts.
const largestDecimal = 1 << 20

// literal prints a constant. Unless typed is set, an integer may have C++'s type int.
func literal(v *ir.Value, typed bool) expr {
	switch v.Type {
	case ir.Pred:
		return atom("%t", v.Bits != 0)
	case ir.F32:
		return floatLiteral(uint32(v.Bits))
	case ir.Ptr:
		return atom("reinterpret_cast<char*>(%#xull)", v.Bits)
	}
	suffix := map[ir.Type]string{ir.I32: "u", ir.I64: "ull"}[v.Type]
	switch {
	case v.Bits >= largestDecimal:
		return atom("%#x%s", v.Bits, suffix)
	case typed:
		return atom("%d%s", v.Bits, suffix)
	}
	return atom("%d", v.Bits)
}

func floatLiteral(bits uint32) expr {
	const smallestNormal = 0x1p-126
	f := float64(math.Float32frombits(bits))
	var text string
	switch size := math.Abs(f); {
	case math.IsNaN(f) || size > 0 && size < smallestNormal:
		return atom("__uint_as_float(%#x)", bits)
	case math.IsInf(f, 0):
		text = "INFINITY"
	default:
		if text = strconv.FormatFloat(size, 'g', -1, 32); !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		text += "f"
	}
	if math.Signbit(f) {
		return expr{text: "-" + text, level: unary}
	}
	return atom("%s", text)
}
