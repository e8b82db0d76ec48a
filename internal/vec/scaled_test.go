package vec

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSlicesKeepTheirScales(t *testing.T) {
	const rows, cols = 9, 75
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range []DType{Int8, BlockFP8} {
		m := Matrix{Rows: rows, Cols: cols, DType: dtype, Scales: &Scales{BlockRows: 4, BlockCols: 40, Across: 2, Values: []float32{1, 2, 3, 5, 7, 11}}}
		for range rows * cols {
			m.Data = append(m.Data, byte(random.IntN(127)|random.IntN(2)<<7))
		}
		part, got := m.Band(3, 6).Columns(7, 66).Band(1, 5).Columns(2, 63).Compact(), make([]float32, 63)
		for _, ops := range []Ops{Portable{}, Native()} {
			for row := range part.Rows {
				part.Decode(ops, got, row)
				for col, x := range got {
					if want := dtype.Level(m.Data[(4+row)*cols+9+col]) * m.Scales.Values[(4+row)/4*2+(9+col)/40]; x != want {
						t.Fatalf("%T gives %g for (%d, %d) of type %d, want %g", ops, x, row, col, dtype, want)
					}
				}
			}
		}
	}
}

func TestRoundInput(t *testing.T) {
	for _, c := range []struct {
		dtype   DType
		static  float32
		x, want []float32
	}{
		{Int8, 0, []float32{255, -255, 5, 7, 0.9}, []float32{254, -256, 4, 8, 0}},
		{Int8, 0.5, []float32{100, -100, 1.3}, []float32{63.5, -64, 1.5}},
		{FP8, 0, []float32{-896, 34, 38, 0x3p-9}, []float32{-896, 32, 40, 0x1p-7}},
		{FP8, 1, []float32{1000, -465, 0x1p-10}, []float32{448, -448, 0}},
		{FP8, 0, []float32{0, 0}, []float32{0, 0}},
	} {
		m, got := Matrix{DType: c.dtype, Scales: &Scales{Input: c.static}}, make([]float32, len(c.x))
		if m.RoundInput(got, c.x); !slices.Equal(got, c.want) {
			t.Errorf("type %d with the scale %g rounds %v to %v, want %v", c.dtype, c.static, c.x, got, c.want)
		}
		for _, spoiled := range []float64{math.Inf(-1), math.NaN()} {
			c.x[1] = float32(spoiled)
			if m.RoundInput(got, c.x); !math.IsNaN(float64(got[0])) {
				t.Errorf("type %d with the scale %g hides %g", c.dtype, c.static, spoiled)
			}
		}
	}
}
