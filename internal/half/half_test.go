package half

import (
	"math"
	"testing"
)

var formats = []struct {
	name     string
	narrow   func(float32) uint16
	widen    func(uint16) float32
	infinity uint16
	// least is the value of the bits 1, and one the bits of the value 1.
	least float32
	one   uint16
}{
	{"f16", F16, FromF16, 0x7c00, 0x1p-24, 0x3c00},
	{"bf16", BF16, FromBF16, 0x7f80, 0x1p-133, 0x3f80},
}

func TestKnownValues(t *testing.T) {
	for _, f := range formats {
		if f.widen(1) != f.least || f.widen(f.one) != 1 || f.narrow(-1) != f.one|0x8000 {
			t.Errorf("%s: the least value is %g, one is %g, and -1 has the bits %#x", f.name, f.widen(1), f.widen(f.one), f.narrow(-1))
		}
		if got := f.narrow(math.MaxFloat32); got != f.infinity || !math.IsInf(float64(f.widen(got)), 1) {
			t.Errorf("%s: overflow gives %#x", f.name, got)
		}
	}
	if got := FromF16(0x7bff); got != MaxF16 {
		t.Errorf("the largest f16 is %g", got)
	}
}

func TestEveryValueRoundsToNearestEven(t *testing.T) {
	for _, f := range formats {
		for bits := range f.infinity - 1 {
			low, high := f.widen(bits), f.widen(bits+1)
			middle := low + (high-low)/2
			for x, want := range map[float32]uint16{
				low: bits, math.Nextafter32(middle, low): bits, middle: bits + bits&1, math.Nextafter32(middle, high): bits + 1,
			} {
				if got, negated := f.narrow(x), f.narrow(-x); got != want || negated != want|0x8000 {
					t.Fatalf("%s: ±%g gives %#x and %#x, want %#x", f.name, x, got, negated, want)
				}
			}
		}
	}
}

func TestNaNStaysNaN(t *testing.T) {
	for _, f := range formats {
		for _, bits := range []uint32{0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff} {
			if got := f.widen(f.narrow(math.Float32frombits(bits))); !math.IsNaN(float64(got)) {
				t.Errorf("%s: %#x becomes %g", f.name, bits, got)
			}
		}
	}
}
