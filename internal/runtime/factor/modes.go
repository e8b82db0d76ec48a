package factor

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
)

// trainShape returns a plain product for two cores, and otherwise balanced modes.
func trainShape(outputs, inputs, cores int, replaces bool) *model.TrainShape {
	if cores == model.MinCores {
		return &model.TrainShape{In: []int{inputs, 1}, Out: []int{1, outputs}, Replaces: replaces}
	}
	return &model.TrainShape{In: balanced(inputs, cores), Out: balanced(outputs, cores), Replaces: replaces}
}

// balanced returns the rising factors of size that have the least sum.
func balanced(size, count int) []int {
	best := append(slices.Repeat([]int{1}, count-1), size)
	for first := 2; count > 1 && first*first <= size; first++ {
		if size%first != 0 {
			continue
		}
		if modes := append(balanced(size/first, count-1), first); sum(modes) < sum(best) {
			best = modes
		}
	}
	slices.Sort(best)
	return best
}

func sum(values []int) (total int) {
	for _, v := range values {
		total += v
	}
	return total
}

// folding lays a matrix out as a train's tensor, [o₀][i₀][o₁][i₁]….
// An element's place there is the sum of its row's offset and its column's.
type folding struct{ rows, cols []int }

func newFolding(shape *model.TrainShape) folding {
	f := folding{[]int{0}, []int{0}}
	for k, in := range shape.In {
		pair := shape.Out[k] * in
		f.rows, f.cols = addDigit(f.rows, pair, shape.Out[k], in), addDigit(f.cols, pair, in, 1)
	}
	return f
}

func addDigit(offsets []int, base, digits, step int) (longer []int) {
	for _, offset := range offsets {
		for digit := range digits {
			longer = append(longer, offset*base+digit*step)
		}
	}
	return longer
}

// fold returns the tensor as one row.
func (f folding) fold(m matrix) matrix {
	tensor := newMatrix(1, len(m.data))
	for i, offset := range f.rows {
		for j, v := range m.row(i) {
			tensor.data[offset+f.cols[j]] = v
		}
	}
	return tensor
}

func (f folding) unfold(tensor matrix) matrix {
	m := newMatrix(len(f.rows), len(f.cols))
	for i, offset := range f.rows {
		row := m.row(i)
		for j := range row {
			row[j] = tensor.data[offset+f.cols[j]]
		}
	}
	return m
}
