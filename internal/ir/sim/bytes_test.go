package sim

import (
	"math"
	"testing"

	"github.com/kerf/kerf/internal/ir"
)

func TestByteOps(t *testing.T) {
	f := math.Float32bits
	if got := apply(t, ir.PackE4M3, []uint32{f(17), f(-1000), f(0x3p-10), f(float32(math.NaN()))}); got[0] != 0x7f02fe58 {
		t.Errorf("pack_e4m3 gives %#x", got[0])
	}
	// All lanes are alike, so a sum is four times the products of one lane's bytes. A's odd words are the lower rows.
	if got := apply(t, ir.MmaInt8, []uint32{0x80, 0x0300, 0x01000000, 0, 0x027f, 0xff000000, 1, 0, 5, 0}); int32(got[0]) != 1+4*(-128*127-1) || got[2] != 5+4*6 {
		t.Errorf("mma_s8 gives %d", got)
	}
	if got := apply(t, ir.MmaE4M3, []uint32{0x7e, 0x0100, 0, 0, 0x40b8, 0, f(1), 0, 0, 0}); got[0] != f(1-4*448) || got[2] != f(4*0x1p-8) {
		t.Errorf("mma_e4m3 gives %#x", got)
	}
}
