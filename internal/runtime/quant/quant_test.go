package quant

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func gaussian(n int, deviation float64) []float32 {
	r, values := rand.New(rand.NewPCG(1, uint64(n))), make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64() * deviation)
	}
	return values
}

func encode(bits int, values []float32) (codes []uint8, numbers []uint32) {
	codes, numbers = make([]uint8, len(values)), make([]uint32, (len(values)+kernel.GroupChannels-1)/kernel.GroupChannels)
	Row(bits, values, codes, numbers)
	return codes, numbers
}

func TestRowIsTheSameOnEveryProcessor(t *testing.T) {
	for _, bits := range []int{4, 8} {
		for _, n := range []int{0, 1, 31, 32, 33, 576, 2100} {
			for _, deviation := range []float64{0, 1e-41, 0.02, 1e30} {
				values := gaussian(n, deviation)
				codes, numbers := encode(bits, values)
				wantCodes, wantNumbers := make([]uint8, len(codes)), make([]uint32, len(numbers))
				vec.Portable{}.Quantize(wantCodes, wantNumbers, values, bits, refits(bits))
				if !slices.Equal(codes, wantCodes) || !slices.Equal(numbers, wantNumbers) {
					t.Errorf("%d values of deviation %g at %d bits differ", n, deviation, bits)
				}
			}
		}
	}
}

func TestRowTakesTheNearestLevel(t *testing.T) {
	values := gaussian(1000, 0.02)
	for _, bits := range []int{4, 8} {
		codes, numbers := encode(bits, values)
		for i, v := range values {
			scale, offset := vec.SplitNumbers(numbers[i/kernel.GroupChannels])
			value := func(code int) float64 { return float64(scale)*float64(code-1<<(bits-1)) + float64(offset) }
			gap := math.Abs(value(int(codes[i])) - float64(v))
			for code := range 1 << bits {
				if math.Abs(value(code)-float64(v)) < gap-1e-4*float64(scale) {
					t.Fatalf("value %d at %d bits has code %d, and %d is nearer", i, bits, codes[i], code)
				}
			}
		}
	}
}

func squaredError(values []float32, codes []uint8, numbers uint32) (sum float64) {
	scale, offset := vec.SplitNumbers(numbers)
	for i, v := range values {
		gap := float64(scale)*float64(int(codes[i])-8) + float64(offset) - float64(v)
		sum += gap * gap
	}
	return sum
}

func TestFittingLowersTheError(t *testing.T) {
	// Far from zero, the rounding of the offset is most of the error.
	for mean, most := range map[float32]float64{0: 0.9, 30: 0.95, 3000: 1} {
		var fitted, plain float64
		for values := range slices.Chunk(gaussian(4090, 1), kernel.GroupChannels) {
			for i := range values {
				values[i] += mean
			}
			codes, numbers := encode(4, values)
			got := squaredError(values, codes, numbers[0])
			ops.Quantize(codes, numbers, values, 4, 0)
			before := squaredError(values, codes, numbers[0])
			// Rounding the scale can undo a very small gain.
			if fitted, plain = fitted+got, plain+before; got > 1.01*before {
				t.Errorf("around %g, a group's error rises from %g to %g", mean, before, got)
			}
		}
		if fitted > most*plain {
			t.Errorf("around %g, the error goes from %g to %g", mean, plain, fitted)
		}
	}
}

func TestEqualValuesStayExact(t *testing.T) {
	for _, v := range []float32{0, -0.375} {
		values := slices.Repeat([]float32{v}, kernel.GroupChannels)
		if codes, numbers := encode(4, values); squaredError(values, codes, numbers[0]) != 0 {
			t.Errorf("%g has codes %v and numbers %#x", v, codes, numbers)
		}
	}
}

func TestRowKeepsAFaultInItsGroup(t *testing.T) {
	for _, fault := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		for at := range 70 {
			values := gaussian(70, 1)
			values[at] = float32(fault)
			codes, numbers := encode(4, values)
			for g, n := range numbers {
				scale, offset := vec.SplitNumbers(n)
				if sum := float64(scale + offset); (math.IsNaN(sum) || math.IsInf(sum, 0)) != (g == at/kernel.GroupChannels) {
					t.Fatalf("with %g at %d, group %d has scale %g and offset %g", fault, at, g, scale, offset)
				}
			}
			if most := slices.Max(codes); most > 15 {
				t.Fatalf("with %g at %d, a code is %d", fault, at, most)
			}
		}
	}
}

func BenchmarkRow(b *testing.B) {
	values := gaussian(4096, 0.02)
	for _, bits := range []int{4, 8} {
		b.Run(fmt.Sprint(bits), func(b *testing.B) {
			codes, numbers := encode(bits, values)
			for b.Loop() {
				Row(bits, values, codes, numbers)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(values)), "ns/weight")
		})
	}
}
