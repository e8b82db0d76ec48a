package attention

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// A page's basis is stored like keys, a sheet for every 16 rows. Its rows are in
// the order that makes the result of a product a quad of coefficients as it stands.

// floatSheet is a sheet of keys before rounding.
type floatSheet map[kernel.Cell][]tile.Val

func keyCell(half, channel int) kernel.Cell {
	return kernel.Cell{Token: half * plan.PatchTokens, Channel: channel}
}

func (x floatSheet) rounded(channels int) sheet {
	numbers := sheet{}
	for channel := 0; channel < channels; channel += kernel.BlockChannels {
		for half := range 2 {
			numbers[keyCell(half, channel)] = roundQuad(tile.F16, x[keyCell(half, channel)])
		}
	}
	return numbers
}

// operand returns 16 channels of all 16 tokens.
func (s sheet) operand(channel int) tile.A {
	x, y := s[keyCell(0, channel)], s[keyCell(1, channel)]
	return tile.A{Type: tile.F16, Words: [4]tile.Val{x[0], y[0], x[1], y[1]}}
}

func (x floatSheet) set(channel int, first, second tile.C) {
	for half := range 2 {
		x[keyCell(half, channel)] = slices.Concat(first[2*half:][:2], second[2*half:][:2])
	}
}

// project returns the coefficients of keys.
func project(b *tile.Builder, keys sheet, basis []sheet, headDim int) sheet {
	coefficients := floatSheet{}
	for e, rows := range basis {
		products := [2]tile.C{b.Zero(), b.Zero()}
		for half := range products {
			for channel := 0; channel < headDim; channel += kernel.BlockChannels {
				right := tile.B{Type: tile.F16, Words: rows[keyCell(half, channel)]}
				products[half] = tile.Mma(keys.operand(channel), right, products[half])
			}
			products[half] = tile.C(times(products[half][:], 1/float64(headDim)))
		}
		coefficients.set(e*kernel.BlockChannels, products[0], products[1])
	}
	return coefficients.rounded(len(basis) * kernel.BlockChannels)
}

// rebuild returns the keys that coefficients stand for.
func rebuild(b *tile.Builder, coefficients sheet, basis []sheet, headDim int) floatSheet {
	keys := floatSheet{}
	for channel := 0; channel < headDim; channel += kernel.BlockChannels {
		sums := [2]tile.C{b.Zero(), b.Zero()}
		for w := range sums {
			for e, rows := range basis {
				words := [2]tile.Val{rows[keyCell(0, channel)][w].Transpose(), rows[keyCell(1, channel)][w].Transpose()}
				sums[w] = tile.Mma(coefficients.operand(e*kernel.BlockChannels), tile.B{Type: tile.F16, Words: words}, sums[w])
			}
		}
		keys.set(channel, sums[0], sums[1])
	}
	return keys
}

// basisFitter holds a basis while it grows. A row is the words of one token.
type basisFitter struct {
	b       *tile.Builder
	headDim int
	// rows has, for each half of each sheet, row g.
	rows [][]*tile.Var
}

func (f *basisFitter) zeroRow(name string) []*tile.Var {
	return f.b.EqualVars(name, f.headDim/8, f.b.Int(0))
}

func rowsToSheet(first, second []tile.Val) sheet {
	s := sheet{}
	for half, row := range [][]tile.Val{first, second} {
		for w := 0; w < len(row); w += 2 {
			s[keyCell(half, w/2*kernel.BlockChannels)] = quad(row[w:])
		}
	}
	return s
}

func (f *basisFitter) basis() []sheet {
	var sheets []sheet
	for i := 0; i < len(f.rows); i += 2 {
		sheets = append(sheets, rowsToSheet(tile.Values(f.rows[i]), tile.Values(f.rows[i+1])))
	}
	return sheets
}

// nearUnit scales each token by a power of two, which rounds nothing, to an rms near
// one. The f16 coefficients of a tiny token would underflow, and drown its remainder.
func (f *basisFitter) nearUnit(keys sheet) (scaled sheet, factors [2]tile.Val) {
	const exponentBits = 0xff << 23
	floats := floatSheet{}
	for half := range factors {
		sum := f.b.Float(0)
		for channel := 0; channel < f.headDim; channel += kernel.BlockChannels {
			for _, y := range keys[keyCell(half, channel)].floats() {
				sum = y.Fma(y, sum)
			}
		}
		square := sum.Sum(tile.WithinGroup).Div(f.headDim)
		factors[half] = square.Gt(0).Select(square.Apply(ir.Rsqrt).AsInt().And(exponentBits).AsFloat(), 1).Named("factor")
		for channel := 0; channel < f.headDim; channel += kernel.BlockChannels {
			floats[keyCell(half, channel)] = times(keys[keyCell(half, channel)].floats(), factors[half])
		}
	}
	return floats.rounded(f.headDim), factors
}

// remainders returns what the basis leaves of tokens g and g+8, as rows with rms 1,
// and the mean square that they had.
func (f *basisFitter) remainders(keys sheet) (rows [2][]tile.Val, squares [2]tile.Val) {
	basis := f.basis()
	keys, factors := f.nearUnit(keys)
	covered := rebuild(f.b, project(f.b, keys, basis, f.headDim), basis, f.headDim)
	for half := range rows {
		var left []tile.Val
		sum := f.b.Float(0)
		for channel := 0; channel < f.headDim; channel += kernel.BlockChannels {
			for c, y := range keys[keyCell(half, channel)].floats() {
				rest := y.Sub(covered[keyCell(half, channel)][c])
				left, sum = append(left, rest), rest.Fma(rest, sum)
			}
		}
		square := sum.Sum(tile.WithinGroup).Div(f.headDim)
		squares[half] = square.Div(factors[half].Mul(factors[half])).Named("square")
		left = times(left, square.Gt(1e-30).Select(square.Apply(ir.Rsqrt), 0))
		for c := 0; c < len(left); c += 2 {
			rows[half] = append(rows[half], tile.F16.Pack(left[c], left[c+1]))
		}
	}
	return rows, squares
}

// largestRemainder returns, in every group, the largest remainder in the page.
func (f *basisFitter) largestRemainder(eachTile func(func(sheet))) []tile.Val {
	b := f.b
	largest, row := b.Var("largest", b.Float(0)), f.zeroRow("candidate")
	eachTile(func(keys sheet) {
		rows, squares := f.remainders(keys)
		for half, square := range squares {
			b.If(square.Gt(largest), func() {
				largest.Set(square)
				tile.Assign(row, rows[half])
			})
		}
	})
	holder := largest.Eq(largest.Highest(tile.AcrossGroups)).Select(b.Lane(), ir.WarpLanes-1).Reduce(tile.AcrossGroups, tile.Val.Min)
	words := tile.Values(row)
	for w := range words {
		words[w] = words[w].Shuffle(holder)
	}
	return words
}

// fitBasis runs Gram-Schmidt with pivoting over the tiles of a page.
func fitBasis(b *tile.Builder, sheets, headDim int, eachTile func(func(sheet))) []sheet {
	f := &basisFitter{b: b, headDim: headDim}
	for i := range 2 * sheets {
		f.rows = append(f.rows, f.zeroRow(fmt.Sprintf("basis%d_", i)))
	}
	b.For("coefficient", 0, sheets*kernel.TileTokens, 1, func(c tile.Val) {
		b.Note("The next row is the largest remainder of a token.")
		candidate := f.largestRemainder(eachTile)
		b.Note("Rounding leaves some of the earlier rows in it, so project them out again. If that takes half of it, it was only rounding.")
		rows, squares := f.remainders(rowsToSheet(candidate, candidate))
		own := squares[0].Gt(0.5).And(b.Group().Eq(c.Rem(16).Div(4).Mul(2).Add(c.Rem(2))))
		for i, row := range f.rows {
			b.If(own.And(c.Div(16).Mul(2).Add(c.Div(2).Rem(2)).Eq(i)), func() { tile.Assign(row, rows[0]) })
		}
	})
	return f.basis()
}
