package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Norm is the second half of an RMS norm, whose squares an epilogue wrote.
type Norm struct {
	*tile.Builder
	Squares, Rows, Channels, Eps tile.Val
}

// Scales returns one over the root mean square of each row, or 1 unless wanted. A team of
// adjacent lanes works on the same rows.
func (n Norm) Scales(wanted tile.Val, team int, rows ...tile.Val) []tile.Val {
	// A team reads the squares of 4,096 channels in one trip to memory.
	const tripVectors = 32
	scales := n.EqualVars("scale", len(rows), n.Float(1))
	n.If(wanted, func() {
		vectors := squareVectors(n.Channels).Named("vectors")
		totals := n.EqualVars("total", len(rows), n.Float(0))
		n.For("vector", n.Lane().Rem(team), vectors, tripVectors, func(first tile.Val) {
			for r, total := range totals {
				squares := n.Squares.At(rows[r].Min(n.Rows.Sub(1)).Mul(vectors), vectorBytes).Named("squares")
				for i := 0; i < tripVectors; i += team {
					x := loadFloats(squares.At(first.Add(i).Min(vectors.Sub(1)), vectorBytes), 0)
					total.Set(total.Add(first.Add(i).Lt(vectors).Select(x[0].Add(x[1]).Add(x[2].Add(x[3])), 0)))
				}
			}
		})
		for r, total := range totals {
			scales[r].Set(total.Sum(tile.Lanes(team - 1)).Div(n.Channels.ToFloat()).Add(n.Eps).Apply(ir.Rsqrt))
		}
	})
	return tile.Values(scales)
}
