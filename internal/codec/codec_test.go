package codec

// Random formats are compared with a float64 reference in package cpu, whose
// reference model shares that code.

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func normal(count int) []float32 {
	random, y := rand.New(rand.NewPCG(1, 2)), make([]float32, count)
	for i := range y {
		y[i] = float32(random.NormFloat64())
	}
	Round(kernel.F16, y)
	return y
}

func formats(tb testing.TB) []*kernel.Format {
	tb.Helper()
	coding := func(code kernel.Code, indexBits, dims int, scale kernel.Scale) (c kernel.Coding) {
		c = kernel.Coding{Code: code, Bits: float64(indexBits) / float64(dims), Dims: dims, Scale: scale}
		if code == kernel.Codebook || code == kernel.Table {
			var err error
			if c.Entries, err = codebook.Entries(indexBits, dims); err != nil {
				tb.Fatal(err)
			}
		}
		return c
	}
	int8s := coding(kernel.Affine, 8, 1, kernel.PerGroup)
	return []*kernel.Format{
		{Name: "int8", Coding: int8s},
		{Name: "int3", Coding: coding(kernel.Affine, 3, 1, kernel.PerToken)},
		{Name: "fp8", Coding: coding(kernel.E4M3, 8, 1, kernel.PerToken)},
		{Name: "tq3", Coding: coding(kernel.Codebook, 3, 1, kernel.PerToken)},
		{Name: "vq4", Coding: coding(kernel.Codebook, 8, 2, kernel.PerToken)},
		{Name: "vq2", Coding: coding(kernel.Codebook, 8, 4, kernel.PerGroup)},
		{Name: "table", Coding: coding(kernel.Table, 4, 1, kernel.NoScale)},
		{Name: "fixed", Coding: int8s, Basis: kernel.CalibratedBasis, Rank: 48},
		{Name: "page", Coding: coding(kernel.F16, 16, 1, kernel.NoScale), Basis: kernel.PageBasis, Rank: 16},
		{Name: "split", Coding: coding(kernel.Codebook, 5, 2, kernel.PerToken), Outliers: &kernel.Outliers{Channels: 16, Coding: int8s}},
	}
}

func TestPagesTakeExactlyPackedBytes(t *testing.T) {
	const dim, tokens = 80, 48
	for _, f := range formats(t) {
		c, s, size := New(f, true, dim, tokens), NewScratch(vec.Native(), dim, tokens), f.PackedBytes(dim, tokens)
		var pages [2][]byte
		var decoded [2][dim * tokens]float32
		for i, stale := range []byte{0, 0xff} {
			pages[i] = slices.Repeat([]byte{stale}, size+Slack)
			c.Encode(pages[i][:size], normal(dim*tokens), s)
			c.Decode(decoded[i][:], pages[i][:size], s)
			if !slices.Equal(pages[i][size:], slices.Repeat([]byte{stale}, Slack)) {
				t.Errorf("%s: Encode wrote past the page", f.Name)
			}
		}
		if !slices.Equal(pages[0][:size], pages[1][:size]) || decoded[0] != decoded[1] {
			t.Errorf("%s: stale bytes had an effect", f.Name)
		}
	}
}

func TestZerosAndNaNAreKept(t *testing.T) {
	for _, f := range formats(t) {
		c, y := New(f, true, 64, 32), make([]float32, 64*32)
		if c.RoundTrip(y, y); slices.Min(y) != 0 || slices.Max(y) != 0 {
			t.Errorf("%s: zeros read as %v to %v", f.Name, slices.Min(y), slices.Max(y))
		}
		y[3] = float32(math.NaN())
		if c.RoundTrip(y, y); !math.IsNaN(float64(slices.Max(y))) {
			t.Errorf("%s: NaN was hidden", f.Name)
		}
	}
}

func TestKnownPages(t *testing.T) {
	for _, c := range []struct {
		coding  kernel.Coding
		y, want []float32
	}{
		// The offset is 2 and the scale 1.
		{kernel.Coding{Code: kernel.Affine, Bits: 2, Dims: 1, Scale: kernel.PerToken}, []float32{0, 3, 1.4, 1.6}, []float32{0, 3, 1, 2}},
		{kernel.Coding{Code: kernel.Affine, Bits: 4, Dims: 1, Scale: kernel.PerGroup}, []float32{-5}, []float32{-5}},
		{
			kernel.Coding{Code: kernel.E4M3, Bits: 8, Dims: 1, Scale: kernel.NoScale},
			[]float32{1e4, -470, 17, 19, 0x1p-10, 0x3p-10, -0xfp-10, 15.6}, []float32{448, -448, 16, 20, 0, 0x1p-8, -0x1p-6, 16},
		},
		{kernel.Coding{Code: kernel.Table, Bits: 1, Dims: 1, Scale: kernel.NoScale, Entries: []float32{-1, 1}}, []float32{10, 12, 30, 34}, []float32{11, 11, 32, 32}},
	} {
		y := slices.Repeat(c.y, 256/len(c.y))
		if New(&kernel.Format{Coding: c.coding}, false, 16, 16).RoundTrip(y, y); !slices.Equal(y, slices.Repeat(c.want, 256/len(c.y))) {
			t.Errorf("%s: %v reads as %v, want %v", c.coding.Code, c.y, y[:len(c.y)], c.want)
		}
	}
}

// Rows fitted to the rounding noise of earlier ones would count those twice.
func TestPageBasisKeepsPagesOfLowerRank(t *testing.T) {
	const dim, tokens = 64, 32
	f := &kernel.Format{Coding: kernel.Coding{Code: kernel.F16, Bits: 16, Dims: 1, Scale: kernel.NoScale}, Basis: kernel.PageBasis, Rank: 16}
	for _, rank := range []int{1, 2, 16} {
		y, got := slices.Repeat(normal(rank*dim), tokens/rank), make([]float32, dim*tokens)
		New(f, true, dim, tokens).RoundTrip(got, y)
		for i, v := range y {
			if !(math.Abs(float64(got[i]-v)) < 4e-3) {
				t.Fatalf("rank %d: %v reads as %v", rank, v, got[i])
			}
		}
	}
}

func TestRotationFollowsItsFormula(t *testing.T) {
	signs := codebook.Signs(1)
	for _, dim := range []int{2, 16, 32, 48, 80, 128, 240, 496, 512} {
		r, x, n := NewRotation(signs, dim), normal(dim), dim&-dim
		query, y := slices.Clone(x), slices.Clone(x)
		r.Query(query)
		r.Forward(y)
		back := slices.Clone(y)
		r.Backward(back)
		for i := range dim {
			var want float64
			for j, v := range x {
				sin, cos := math.Sincos(2 * math.Pi * float64(i/n*(j/n)) / float64(dim/n))
				want += (cos + sin) * float64(1-bits.OnesCount(uint(i&j%n))%2*2) * float64(','-int(signs[j])) * float64(v)
			}
			if gap := max(math.Abs(float64(query[i])-want), math.Abs(float64(y[i])*float64(dim)-want), math.Abs(float64(back[i]-x[i]))); !(gap < 1e-4) {
				t.Fatalf("dim %d, channel %d is off by %v", dim, i, gap)
			}
		}
	}
}

func BenchmarkPage(b *testing.B) {
	const dim, tokens = 64, 32
	for _, f := range formats(b) {
		c, s, y := New(f, true, dim, tokens), NewScratch(vec.Native(), dim, tokens), normal(dim*tokens)
		packed, dst := make([]byte, f.PackedBytes(dim, tokens)+Slack), vec.NewGrid(vec.Block, dim)
		b.Run(f.Name+"/encode", func(b *testing.B) {
			for b.Loop() {
				c.Encode(packed, y, s)
			}
		})
		b.Run(f.Name+"/expand", func(b *testing.B) {
			for b.Loop() {
				c.Expand(dst, packed, 0, s)
			}
		})
	}
}
