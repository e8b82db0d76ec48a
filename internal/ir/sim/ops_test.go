package sim

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

func TestEveryOpHasOneMeaning(t *testing.T) {
	for _, op := range ir.Ops {
		compiled := op.Class == ir.Control || op == ir.Note
		if lanewise, general := lanewiseOps[op] != nil, warpOps[op] != nil; !compiled && lanewise == general {
			t.Errorf("%s: lanewise meaning %t, general meaning %t", op.Name, lanewise, general)
		}
	}
}

// apply runs one op on arguments from memory, which the builder cannot fold.
func apply(t *testing.T, op ir.Op, args []uint32) []uint32 {
	return execute(t, lanes, args, len(op.Out), func(b *tile.Builder, src, dst tile.Val) {
		var operands []any
		for i, want := range op.In {
			x := src.Word(i)
			switch want {
			case ir.F32:
				x = x.AsFloat()
			case ir.Pred:
				x = x.Ne(0)
			}
			operands = append(operands, x)
		}
		for i, x := range b.Emit(op, 0, operands...) {
			if x.Type() == ir.Pred {
				x = x.Select(b.Int(1), 0)
			}
			dst.Store(4*i, x)
		}
	})
}

func TestScalarOps(t *testing.T) {
	type words = []uint32
	const minus1, nan, infinity = 0xffffffff, 0x7fc00000, 0x7f800000
	f := math.Float32bits
	for _, c := range []struct {
		op         ir.Op
		args, want words
	}{
		{ir.IAdd, words{minus1, 3}, words{2}},
		{ir.ISub, words{2, 3}, words{minus1}},
		{ir.IMul, words{0x10001, 0x10000}, words{0x10000}},
		{ir.UDiv, words{minus1, 3}, words{0x55555555}},
		{ir.URem, words{minus1, 7}, words{3}},
		{ir.IMin, words{minus1, 3}, words{minus1}},
		{ir.IMax, words{minus1, 3}, words{3}},
		{ir.And, words{12, 10}, words{8}},
		{ir.Or, words{12, 10}, words{14}},
		{ir.Xor, words{12, 10}, words{6}},
		{ir.Shl, words{3, 31}, words{1 << 31}},
		{ir.Shr, words{minus1, 31}, words{1}},
		{ir.ILt, words{minus1, 0}, words{1}},
		{ir.ILt, words{4, 4}, words{0}},
		{ir.ILe, words{4, 4}, words{1}},
		{ir.ILe, words{0, minus1}, words{0}},
		{ir.IEq, words{4, 4}, words{1}},
		{ir.INe, words{4, 4}, words{0}},
		{ir.ISelect, words{1, 5, 6}, words{5}},
		{ir.FSelect, words{0, 5, 6}, words{6}},
		{ir.FunnelShr, words{0x33221100, 0x77665544, 8}, words{0x44332211}},
		{ir.FunnelShr, words{0x33221100, 0x77665544, 40}, words{0x77665544}},
		{ir.Prmt, words{0x33221100, 0x77665544, 0xffff0527}, words{0x00552277}},
		{ir.Prmt, words{0x33229100, 0x87665544, 0xf1a9}, words{0xff9100ff}},
		{ir.PAnd, words{1, 0}, words{0}},
		{ir.POr, words{1, 0}, words{1}},
		{ir.PNot, words{0}, words{1}},
		{ir.FAdd, words{f(1.5), f(2)}, words{f(3.5)}},
		{ir.FSub, words{f(1.5), f(2)}, words{f(-0.5)}},
		{ir.FMul, words{f(1.5), f(2)}, words{f(3)}},
		{ir.FDiv, words{f(1.5), f(2)}, words{f(0.75)}},
		{ir.Fma, words{f(1 + 0x1p-12), f(1 + 0x1p-12), f(-1)}, words{f(0x1p-11 + 0x1p-24)}},
		// The product is a tie, which only the tiny addend breaks.
		{ir.Fma, words{f(1 + 0x1p-12), f(1 + 0x1p-12), f(0x1p-80)}, words{f(1 + 0x1p-11 + 0x1p-23)}},
		{ir.Fma, words{infinity, f(1), f(1)}, words{infinity}},
		{ir.FMin, words{nan, f(2)}, words{f(2)}},
		{ir.FMin, words{0, signBit}, words{signBit}},
		{ir.FMin, words{f(-3), f(2)}, words{f(-3)}},
		{ir.FMax, words{f(2), nan}, words{f(2)}},
		{ir.FMax, words{f(-3), f(2)}, words{f(2)}},
		{ir.FNeg, words{0}, words{signBit}},
		{ir.FLt, words{f(-1), f(1)}, words{1}},
		{ir.FLe, words{nan, f(1)}, words{0}},
		{ir.FEq, words{0, signBit}, words{1}},
		{ir.IToF, words{minus1}, words{f(-1)}},
		{ir.Rint, words{f(2.5)}, words{f(2)}},
		{ir.Exp2, words{f(-3)}, words{f(0.125)}},
		{ir.Exp2, words{f(-130)}, words{0}},
		{ir.Log2, words{f(8)}, words{f(3)}},
		{ir.Rsqrt, words{f(16)}, words{f(0.25)}},
		{ir.Rcp, words{1}, words{infinity}},
		{ir.Sin, words{f(math.Pi / 2)}, words{f(1)}},
		{ir.Cos, words{f(math.Pi)}, words{f(-1)}},
		{ir.PackF16, words{f(1), f(70000)}, words{0x7c003c00}},
		{ir.FiniteF16, words{0x7c007fff}, words{0x7bfffbff}},
		{ir.LimitF16, words{0xfc003c00}, words{0xfbff3c00}},
		{ir.PackBF16, words{f(1 + 0x3p-8), nan}, words{0x7fff3f82}},
		{ir.FmaF16, words{0x40000001, 0x42005c00, 0x3c000000}, words{0x47000100}},
		{ir.FmaBF16, words{0x40000010, 0x40407b80, 0x3f800000}, words{0x40e03b00}},
		{ir.UnpackF16, words{0xc0000001}, words{f(0x1p-24), f(-2)}},
	} {
		if got := apply(t, c.op, c.args); !cmp.Equal(got, c.want) {
			t.Errorf("%s %#x = %#x, want %#x", c.op.Name, c.args, got, c.want)
		}
	}
}

func TestShufflesAndVotes(t *testing.T) {
	got := execute(t, 64, counting(1), 4*64, func(b *tile.Builder, _, dst tile.Val) {
		x := b.Thread()
		dst.At(x, 16).Store(0, x.Shuffle(x.Add(33)), x.ShuffleXor(5), x.Eq(40).Any().Select(b.Int(1), 0), x.Sum(tile.WholeWarp))
	})
	want := sequence(4*64, func(i int) int {
		x := i / 4
		return [4]int{x&32 + (x+1)%32, x ^ 5, x / 32, 496 + x&32*32}[i%4]
	})
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// A·B + C from row-major matrices: ldmatrix loads A, its transposed form loads
// B, and only the map of C is written here.
func TestMatrixProduct(t *testing.T) {
	for kind, narrow := range map[tile.Half]func(float32) uint16{tile.F16: half.F16, tile.BF16: half.BF16} {
		var m [32][16]float32 // A above B
		input, rng := make([]uint32, 256), rand.New(rand.NewPCG(1, 2))
		for i := range 512 {
			m[i/16][i%16] = float32(rng.IntN(31) - 15)
			input[i/2] |= uint32(narrow(m[i/16][i%16])) << (i % 2 * 16)
		}
		got := execute(t, lanes, input, 128, func(b *tile.Builder, src, dst tile.Val) {
			lane := b.Lane()
			for offset := b.Shared(1024); offset < 1024; offset += 512 {
				lane.Mul(16).Store(offset, src.At(lane, 16).Load(offset, 4)...)
			}
			b.Barrier()
			row := lane.Rem(16).Mul(32).Add(lane.Div(16).Mul(16))
			left, right := row.LoadMatrices(0, false), row.LoadMatrices(512, true)
			c := tile.C{b.Float(0.5), b.Float(1.5), b.Float(2.5), b.Float(3.5)}
			c = tile.Mma(tile.A{Type: kind, Words: left}, tile.B{Type: kind, Words: [2]tile.Val(right[:2])}, c)
			dst.At(lane, 8).Store(0, c[0], c[1])
			dst.At(lane, 8).Store(256, c[2], c[3])
		})
		for i, x := range got {
			row, column := i/8, i%8
			want := 0.5 + float32(row/8*2+column%2)
			for k := range 16 {
				want += m[row][k] * m[16+k][column]
			}
			if float(x) != want {
				t.Fatalf("type %d: element (%d, %d) is %g, want %g", kind, row, column, float(x), want)
			}
		}
	}
}

func TestAsyncCopiesLandByGroup(t *testing.T) {
	got := execute(t, lanes, counting(128), 256, func(b *tile.Builder, src, dst tile.Val) {
		b.Shared(1024)
		mine, others := b.Lane().Mul(16), b.Lane().Xor(1).Mul(16)
		b.Emit(ir.CopyAsync, 0, mine, src.Offset(mine), 16)
		b.Emit(ir.CommitAsync, 0)
		b.Emit(ir.CopyAsync, 512, mine, src.At(1<<20, 16), 0)
		b.Emit(ir.CommitAsync, 0)
		b.Emit(ir.WaitAsync, 1)
		b.Barrier()
		dst.Offset(mine).Store(0, others.Load(0, 4)...)
		b.Emit(ir.WaitAsync, 0)
		dst.Offset(mine).Store(512, mine.Load(512, 4)...)
	})
	want := append(sequence(128, func(i int) int { return i ^ 4 }), make([]uint32, 128)...)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTablesAndPrefetch(t *testing.T) {
	squares := sequence(lanes, func(i int) int { return i * i })
	got := execute(t, lanes, counting(1), lanes, func(b *tile.Builder, src, dst tile.Val) {
		src.At(1<<30, 1<<30).Prefetch(3)
		dst.At(b.Lane(), 4).Store(0, b.Table("squares", squares).Word(b.Lane()))
	})
	if diff := cmp.Diff(squares, got); diff != "" {
		t.Error(diff)
	}
}
