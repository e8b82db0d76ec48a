package vec

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// randomPacked returns a packed matrix, and the values that it stands for.
func randomPacked(random *rand.Rand, rows, cols int) (Matrix, []float64) {
	bits := 4 << random.IntN(2)
	m := Matrix{Rows: rows, Cols: cols, DType: PackedType(bits), Data: make([]byte, MatrixBytes(rows, cols, PackedType(bits)))}
	var values []float64
	for row := range rows {
		codes, numbers := make([]uint8, Groups(cols)*Group), make([]uint32, Groups(cols))
		Portable{}.Quantize(codes, numbers, randomGrid(random, 1, cols).Row(0, cols), bits, 0)
		m.SetRow(row, codes, numbers)
		for i, code := range codes[:cols] {
			scale, offset := SplitNumbers(numbers[i/Group])
			values = append(values, float64(scale)*float64(int(code)-1<<(bits-1))+float64(offset))
		}
	}
	return m, values
}

func fixRows(ops Ops, x Grid, rows, cols int) []Fixed {
	fixed := make([]Fixed, rows*Groups(cols))
	for r := range rows {
		ops.Fix(fixed[r*Groups(cols):], x.Row(r, cols))
	}
	return fixed
}

func TestProjectPackedIsTheSameInEveryBlock(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for range 150 {
			rows, cols := 1+random.IntN(10), 1+random.IntN([]int{40, 300}[random.IntN(2)])
			w, values := randomPacked(random, 1+random.IntN(40), cols)
			x, out := randomGrid(random, rows, cols), randomGrid(random, rows, w.Rows)
			want, fixed := Grid{slices.Clone(out.Data), out.Stride}, fixRows(ops, x, rows, cols)
			ops.ProjectPacked(out, fixed, rows, w)
			for r := range rows {
				for first := 0; first < w.Rows; first += Block {
					ops.ProjectPacked(want.At(r, first), fixed[r*Groups(cols):], 1, w.Band(first, Block))
				}
				for n, got := range want.Row(r, w.Rows) {
					var sum float64
					for k, v := range x.Row(r, cols) {
						sum += float64(v) * values[n*cols+k]
					}
					// An input is off by up to 2⁻¹⁶ of about 3, and the errors add at random.
					if !near(got, sum, 2e-4*math.Sqrt(float64(cols))) {
						t.Fatalf("type %d, %d columns: got %v, want %v", w.DType, cols, got, sum)
					}
				}
			}
			if !slices.Equal(out.Data, want.Data) {
				t.Fatalf("type %d: %d rows by %d×%d differ from their blocks alone", w.DType, rows, w.Rows, cols)
			}
		}
	})
}

func TestFixIsTheSameOnEveryProcessor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []float32{0, 1e-42, 1e-36, 1, 1e37} {
		x := randomGrid(random, 1, 100)
		for i := range x.Data {
			x.Data[i] *= size
		}
		if got, want := fixRows(Native(), x, 1, 100), fixRows(Portable{}, x, 1, 100); !slices.Equal(got, want) {
			t.Errorf("at size %g: got %v, want %v", size, got, want)
		}
	}
}

func TestProjectPackedHidesNoFault(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		const cols = 40
		for at := range 2 * cols {
			w, _ := randomPacked(random, 1, cols)
			x, out := randomGrid(random, 1, cols), NewGrid(1, 1)
			x.Data[at/2] = float32([]float64{math.NaN(), math.Inf(-1)}[at%2])
			if ops.ProjectPacked(out, fixRows(ops, x, 1, cols), 1, w); out.Data[0]*0 == 0 {
				t.Fatalf("with %g in column %d, the product is %g", x.Data[at/2], at/2, out.Data[0])
			}
		}
	})
}

// BenchmarkOneInput compares the widths of weights while they stay in the cache.
func BenchmarkOneInput(b *testing.B) {
	const rows, cols = 96, 576
	x, out := randomGrid(rand.New(rand.NewPCG(1, 2)), 1, cols), NewGrid(1, rows)
	for name, ops := range map[string]Ops{"native": Native(), "portable": Portable{}} {
		for width, dtype := range map[string]DType{"bf16": BF16, "int8": Affine8, "int4": Affine4} {
			w, fixed := Matrix{Rows: rows, Cols: cols, DType: dtype, Data: make([]byte, MatrixBytes(rows, cols, dtype))}, fixRows(ops, x, 1, cols)
			b.Run(name+"/"+width, func(b *testing.B) {
				for b.Loop() {
					if dtype.Packed() {
						ops.ProjectPacked(out, fixed, 1, w)
					} else {
						ops.Project(out, x, 1, w)
					}
				}
			})
		}
	}
}
