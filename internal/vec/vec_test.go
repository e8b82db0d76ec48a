package vec

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/half"
)

func eachImplementation(t *testing.T, test func(*testing.T, Ops, *rand.Rand)) {
	t.Helper()
	for name, ops := range map[string]Ops{"native": Native(), "portable": Portable{}} {
		t.Run(name, func(t *testing.T) { test(t, ops, rand.New(rand.NewPCG(1, 2))) })
	}
}

func randomGrid(random *rand.Rand, rows, width int) Grid {
	g := NewGrid(rows, width)
	for i := range g.Data {
		g.Data[i] = float32(random.NormFloat64())
	}
	return g
}

// randomMatrix returns a misaligned matrix with NaN all round it, and its values.
func randomMatrix(random *rand.Rand, rows, cols int) (Matrix, []float32) {
	dtype, values := F32+DType(random.IntN(3)), make([]float32, rows*cols)
	skew := random.IntN(8)
	data := slices.Repeat([]byte{0xff}, skew+len(values)*dtype.Size()+Slack)[skew:]
	for i := range values {
		switch v := float32(random.NormFloat64()); dtype {
		case F32:
			values[i] = v
			binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(v))
		case F16:
			values[i] = half.FromF16(half.F16(v))
			binary.LittleEndian.PutUint16(data[2*i:], half.F16(v))
		case BF16:
			values[i] = half.FromBF16(half.BF16(v))
			binary.LittleEndian.PutUint16(data[2*i:], half.BF16(v))
		}
	}
	return Matrix{Rows: rows, Cols: cols, DType: dtype, Data: data[:len(values)*dtype.Size()]}, values
}

func near(got float32, want, tolerance float64) bool { return math.Abs(float64(got)-want) <= tolerance }

func TestProjectIsTheSameInEveryBlock(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for range 300 {
			rows, cols := 1+random.IntN(8), 1+random.IntN([]int{20, 600}[random.IntN(2)])
			w, values := randomMatrix(random, 1+random.IntN(14), cols)
			x, out := randomGrid(random, rows, cols), randomGrid(random, rows, w.Rows)
			want := slices.Clone(out.Data)
			ops.Project(out, x, rows, w)
			for r := range rows {
				for n := range w.Rows {
					alone := Grid{Data: want[r*out.Stride+n:][:1]}
					ops.Project(alone, x.At(r, 0), 1, Matrix{Rows: 1, Cols: cols, DType: w.DType, Data: w.Data[n*cols*w.DType.Size():]})
					var sum float64
					for k, v := range x.Row(r, cols) {
						sum += float64(v) * float64(values[n*cols+k])
					}
					if !near(alone.Data[0], sum, 1e-4) {
						t.Fatalf("type %d, %d columns: got %v, want %v", w.DType, cols, alone.Data[0], sum)
					}
				}
			}
			if !slices.Equal(out.Data, want) {
				t.Fatalf("type %d: %d rows by %d×%d differ from their elements alone", w.DType, rows, w.Rows, cols)
			}
		}
	})
}

func TestAccumulateIsTheSameInEveryBlock(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for range 200 {
			rows := 1 + random.IntN(14)
			m, values := randomMatrix(random, 1+random.IntN(20), 1+random.IntN(150))
			b := &Panel{Data: m.Data, DType: m.DType, Depth: m.Rows, Width: m.Cols}
			a, c := randomGrid(random, rows, b.Depth), randomGrid(random, rows, b.Width)
			before := Grid{slices.Clone(c.Data), c.Stride}
			ops.Accumulate(c, a, rows, b)
			for r := range rows {
				for j, got := range c.Row(r, b.Width) {
					sum := float64(before.Row(r, b.Width)[j])
					for k, v := range a.Row(r, b.Depth) {
						sum += float64(v) * float64(values[k*b.Width+j])
					}
					if !near(got, sum, 2e-5) {
						t.Fatalf("type %d, row %d of %d, column %d: got %v, want %v", b.DType, r, rows, j, got, sum)
					}
				}
				ops.Accumulate(before.At(r, 0), a.At(r, 0), 1, b)
				if !slices.Equal(c.Row(r, b.Width), before.Row(r, b.Width)) {
					t.Fatalf("type %d: row %d of %d differs from that row alone", b.DType, r, rows)
				}
			}
		}
	})
}

func TestTranspose(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for width := 1; width < 40; width++ {
			src, dst := randomGrid(random, Block, width).Data, make([]float32, Block*Pad(width))
			ops.Transpose(dst, src, width)
			for i, want := range src[:Block*width] {
				if got := dst[i%width*Block+i/width]; got != want {
					t.Fatalf("width %d, value %d: got %v, want %v", width, i, got, want)
				}
			}
		}
	})
}

func TestRescale(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		var scales, offsets []byte
		for r := range Block {
			scales = binary.LittleEndian.AppendUint16(scales, half.BF16(float32(r)/4))
			offsets = binary.LittleEndian.AppendUint16(offsets, half.BF16(float32(3-r)))
		}
		for width := Block; width <= 4*Block; width += Block {
			src, dst := randomGrid(random, Block, width), NewGrid(Block, 5*Block)
			ops.Rescale(dst, src, width, scales, offsets)
			for i, got := range dst.Data {
				r, j, want := i/dst.Stride, i%dst.Stride, 0.0
				if j < width {
					want = float64(src.Row(r, width)[j])*float64(r)/4 + float64(3-r)
				}
				if !near(got, want, 4e-6) {
					t.Fatalf("width %d, row %d, column %d: got %v, want %v", width, r, j, got, want)
				}
			}
		}
	})
}

func TestBitStrings(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		const count = 5 * Block
		for bits := 1; bits <= 8; bits++ {
			packed, entries := make([]byte, count*bits/8+BitSlack), randomGrid(random, 1, 256).Data
			for i := range packed {
				packed[i] = byte(random.Uint32())
			}
			var integers, found [count]float32
			ops.Integers(integers[:], packed, bits)
			ops.Lookup(found[:], packed, bits, entries)
			for i := range count {
				index := 0
				for b := range bits {
					index |= int(packed[(i*bits+b)/8]) >> ((i*bits + b) % 8) & 1 << b
				}
				if integers[i] != float32(index-1<<(bits-1)) || found[i] != entries[index] {
					t.Fatalf("%d bits: index %d read as %v and %v", bits, index, integers[i], found[i])
				}
			}
		}
	})
}

func TestE4M3(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, _ *rand.Rand) {
		codes, levels := make([]byte, 256), make([]float32, 256)
		for i := range codes {
			codes[i] = byte(i)
		}
		ops.E4M3(levels, codes)
		for code, got := range levels[:128] {
			want := math.Ldexp(float64(code%8+8*min(code/8, 1)), max(code/8, 1)-10)
			if float64(got) != want || levels[128+code] != -got {
				t.Errorf("code %#x is %v, and %v with the sign; want %v", code, got, levels[128+code], want)
			}
		}
	})
}

func TestExponentiate(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for blocks := 1; blocks < 40; blocks++ {
			x := make([]float32, blocks*Block)
			for i := range x {
				x[i] = 30 - 120*random.Float32()
			}
			x[random.IntN(len(x))] = float32(math.Inf(-1))
			y := slices.Clone(x)
			peak, sum := ops.Exponentiate(y)
			var total float64
			for i, v := range x {
				want := math.Exp(float64(v - peak))
				if total += want; !near(y[i], want, 2e-7*want+1e-32) {
					t.Fatalf("exp(%v) = %v, want %v", v-peak, y[i], want)
				}
			}
			if peak != slices.Max(x) || !near(sum, total, 1e-6*total) {
				t.Fatalf("peak %v and sum %v, want %v and %v", peak, sum, slices.Max(x), total)
			}
			x[random.IntN(len(x))] = float32(math.NaN())
			if _, sum := ops.Exponentiate(x); !math.IsNaN(float64(sum)) {
				t.Fatalf("a NaN gave the sum %v", sum)
			}
		}
	})
}

func TestSoftCap(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		const limit = 50
		x := []float32{float32(math.NaN()), 0, 1e-20, -1e-3, 1e30, -1e30, float32(math.Inf(1))}
		for len(x) < 20*Block {
			x = append(x, float32(limit*random.NormFloat64()))
		}
		got := slices.Clone(x)
		if ops.SoftCap(got, limit); !math.IsNaN(float64(got[0])) {
			t.Errorf("NaN became %v", got[0])
		}
		for i := 1; i < len(x); i++ {
			if want := limit * math.Tanh(float64(x[i])/limit); !near(got[i], want, 2e-7*limit) {
				t.Fatalf("%v became %v, want %v", x[i], got[i], want)
			}
		}
	})
}

func TestGate(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		gate := []float32{0, 1e-20, -1e-20, 80, -80, 200, -200, 1e30, -1e30}
		for len(gate) < 20*Block {
			gate = append(gate, float32(8*random.NormFloat64()))
		}
		got, up := slices.Clone(gate), randomGrid(random, 1, len(gate)).Data
		ops.Gate(got, up)
		for i, g := range gate {
			if want := float64(g) / (1 + math.Exp(-float64(g))) * float64(up[i]); !near(got[i], want, 4e-7*math.Abs(want)+1e-30) {
				t.Fatalf("SiLU(%v)·%v = %v, want %v", g, up[i], got[i], want)
			}
		}
	})
}

func TestGateGELU(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		gate := []float32{0, 1e-20, -1e-20, 80, -80, 1e30, -1e30}
		for len(gate) < 20*Block {
			gate = append(gate, float32(3*random.NormFloat64()))
		}
		got, up := slices.Clone(gate), randomGrid(random, 1, len(gate)).Data
		ops.GateGELU(got, up)
		for i := range gate {
			g := float64(gate[i])
			if want := g / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(g+0.044715*g*g*g))) * float64(up[i]); !near(got[i], want, 1e-6*math.Abs(want)+1e-8) {
				t.Fatalf("GELU(%v)·%v = %v, want %v", g, up[i], got[i], want)
			}
		}
	})
}

// Small whole numbers make distances exact, and ties common.
func TestNearestTakesTheLowestAmongEquals(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		whole := func(count int) (x []float32) {
			for range count {
				x = append(x, float32(random.IntN(9)-4))
			}
			return x
		}
		for trial := range 48 {
			dims := 1 << (trial % 3)
			points, entries := whole(dims*Block), whole(dims*2<<(trial%8))
			var indices [Block]int32
			ops.Nearest(&indices, points, entries, dims)
			for j, got := range indices {
				distances := make([]float32, len(entries)/dims)
				for i, v := range entries {
					distances[i/dims] += (v - points[i%dims*Block+j]) * (v - points[i%dims*Block+j])
				}
				if want := slices.Index(distances, slices.Min(distances)); int(got) != want {
					t.Fatalf("%d dims, point %d: got entry %d, want %d", dims, j, got, want)
				}
			}
		}
	})
}

func BenchmarkProject(b *testing.B) {
	const rows, cols, outputs = 96, 576, 96
	random := rand.New(rand.NewPCG(1, 2))
	x, out := randomGrid(random, rows, cols), NewGrid(rows, outputs)
	for name, dtype := range map[string]DType{"F32": F32, "F16": F16, "BF16": BF16} {
		w := Matrix{Rows: outputs, Cols: cols, DType: dtype, Data: slices.Repeat([]byte{0x3c}, outputs*cols*dtype.Size())}
		b.Run(name, func(b *testing.B) {
			ops := Native()
			for b.Loop() {
				ops.Project(out, x, rows, w)
			}
			b.ReportMetric(2*rows*cols*outputs*float64(b.N)/float64(b.Elapsed().Nanoseconds()), "GFLOP/s")
		})
	}
}

func TestWiden(t *testing.T) {
	eachImplementation(t, func(t *testing.T, ops Ops, random *rand.Rand) {
		for count := range 60 {
			m, want := randomMatrix(random, 1, count)
			got := make([]float32, count)
			if ops.Widen(got, m.Data, m.DType); !slices.Equal(got, want) {
				t.Fatalf("type %d: got %v, want %v", m.DType, got, want)
			}
		}
	})
}

func TestLeavesDoNotMixSSEWithAVX(t *testing.T) {
	source, err := os.ReadFile("avx2_amd64.s")
	if err != nil {
		t.Fatal(err)
	}
	sse := regexp.MustCompile(`(?m)^\t[^V].*\bX\d.*`)
	for _, leaf := range strings.Split(string(source), "\nTEXT ")[1:] {
		if wide, _, _ := strings.Cut(leaf, "VZEROUPPER"); sse.MatchString(wide) {
			t.Errorf("%s has %s", strings.Fields(leaf)[0], sse.FindString(wide))
		}
	}
}
