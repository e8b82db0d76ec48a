package dense

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir/tile"
)

// panelSums is a warp's sums for one panel, by group of rows and by pair of the lane's outputs.
type panelSums [][]tile.Accumulator

func newPanelSums(b *tile.Builder, operands tile.Half, name string, rows int) panelSums {
	sums := make(panelSums, (rows+groupRows-1)/groupRows)
	for group := range sums {
		sums[group] = b.SumsOf(operands, fmt.Sprintf("%s%d", name, group), quadOutputs/2)
	}
	return sums
}

// operands reads the lane's i-th vector of each group of rows, from the lines at an offset.
func (s panelSums) operands(b *tile.Builder, lines, line tile.Val, i int) (x []vector) {
	at := lines.Add(laneVector(b, line, i)).Named("x_at")
	for group := range s {
		x = append(x, tile.Named("x", at.Load(group*groupRows*lineBytes, 4)))
	}
	return x
}

func (s panelSums) addProduct(operands tile.Half, w quad, x []vector) {
	for word := 0; word < 4; word += 2 {
		for group := range s {
			right := tile.B{Type: operands, Words: [2]tile.Val(x[group][word:])}
			for pair, sums := range s[group] {
				upper, lower := w[2*pair][word:], w[2*pair+1][word:]
				sums.AddProduct(tile.A{Type: operands, Words: [4]tile.Val{upper[0], lower[0], upper[1], lower[1]}}, right)
			}
		}
	}
}

// laneRows is the number of rows of which a lane holds sums.
func (s panelSums) laneRows() int { return 2 * len(s) }

// quad returns the lane's sums in the i-th of its rows.
func (s panelSums) quad(i int) []tile.Val {
	low, high := s[i/2][0].Get(), s[i/2][1].Get()
	return []tile.Val{low[i%2].ToFloat(), low[i%2+2].ToFloat(), high[i%2].ToFloat(), high[i%2+2].ToFloat()}
}

// laneRow returns the i-th of the rows of which a lane holds sums.
func laneRow(b *tile.Builder, i int) tile.Val { return b.InGroup().Mul(2).Add(i/2*groupRows + i%2) }
