package codebook

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/half"
)

func TestEveryShapeHasDistinctExactEntries(t *testing.T) {
	for _, dims := range []int{1, 2, 4} {
		for bits := dims; bits <= min(8, 4*dims); bits++ {
			values, err := Entries(bits, dims)
			if err != nil || len(values) != dims<<bits {
				t.Fatalf("Entries(%d, %d): %d values, error %v", bits, dims, len(values), err)
			}
			for _, v := range values {
				if half.FromF16(half.F16(v)) != v || half.FromBF16(half.BF16(v)) != v {
					t.Errorf("Entries(%d, %d): %g is not exact in 16 bits", bits, dims, v)
				}
			}
			entries := slices.Collect(slices.Chunk(values, dims))
			for i := 1; i < len(entries); i++ {
				if slices.Compare(entries[i-1], entries[i]) >= 0 {
					t.Errorf("Entries(%d, %d): entry %d does not follow its predecessor", bits, dims, i)
				}
			}
		}
	}
}

func TestOtherShapesAreRefused(t *testing.T) {
	for _, shape := range [][2]int{{0, 1}, {5, 1}, {1, 2}, {9, 2}, {6, 3}, {3, 4}, {-1, -1}} {
		if _, err := Entries(shape[0], shape[1]); err == nil {
			t.Errorf("Entries(%d, %d) succeeded", shape[0], shape[1])
		}
	}
}

func TestScalarLevelsAreLloydMax(t *testing.T) {
	for bits, positive := range map[int][]float64{
		1: {math.Sqrt(2 / math.Pi)},
		2: {0.4528, 1.510},
		3: {0.2451, 0.7560, 1.344, 2.152},
	} {
		levels, err := Entries(bits, 1)
		if err != nil {
			t.Fatal(err)
		}
		for i, want := range positive {
			got, mirror := levels[len(positive)+i], levels[len(positive)-1-i]
			if math.Abs(float64(got)-want) > want/256 || mirror != -got {
				t.Errorf("%d bits: levels %g and %g, want ±%g", bits, mirror, got, want)
			}
		}
	}
}

func TestSignsFollowSplitMix64(t *testing.T) {
	// The generator's first two outputs from state zero.
	for i, word := range []uint64{0xe220a8397b1dcdaf, 0x6e789e6aa1b965f4} {
		want := []byte(strings.NewReplacer("0", "+", "1", "-").Replace(fmt.Sprintf("%064b", word)))
		slices.Reverse(want)
		if got := Signs(0)[64*i:][:64]; got != string(want) {
			t.Errorf("word %d: got %s, want %s", i, got, want)
		}
	}
}

func TestDefaultSignsNeverChange(t *testing.T) {
	const want = "59780b3a113da7e33a7d12a7198032807a4de90842d2a8435e54df300f5c950b"
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(Signs(1)))); got != want {
		t.Errorf("the signs of seed 1 hash to %s, want %s", got, want)
	}
}
