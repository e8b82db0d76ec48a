package cpu

import (
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// stateFloats is what a task's states are held to, so that they stay in a core's own cache.
const stateFloats = 32 << 10

// chain is a train that is not Plain, laid out for a sweep from one of its ends.
//
// Before each core, a row's state is [output digits so far][bond][input digits left], with
// the last input mode padded to whole blocks. A core turns the middle, a bond and one input
// digit, into an output digit and a bond. So each state is the next one's panel as it lies,
// and a lower rank is fewer and shorter rows of the same core.
type chain struct {
	// in and out are the modes in the order of the sweep, padding included in the last of in.
	in, out []int
	rank    int
	// cores has all but the last as [right bond][output digit] rows of [left bond][input digit].
	cores []vec.Grid
	// last is [left bond][input digit] rows of output digits.
	last vec.Grid
	// inputPlaces is where the first state has each input, and outputs which one each result is.
	inputPlaces, outputs []int32
	// digitFloats is the largest state for one value of the first output digit.
	digitFloats int
}

func newChain(t *model.Train) *chain {
	order := make([]int, len(t.In))
	for k := range order {
		order[k] = k
	}
	reversed := slices.Clone(order)
	slices.Reverse(reversed)
	c := sweep(t, order)
	if other := sweep(t, reversed); other.cost() < c.cost() {
		c, order = other, reversed
	}
	for k := range order {
		c.addCore(t, order, k)
	}
	c.inputPlaces, c.outputs = places(t.In, order, c.in), make([]int32, productOf(t.Out))
	for output, place := range places(t.Out, order, c.out) {
		c.outputs[place] = int32(output)
	}
	return c
}

// sweep returns the sizes of a chain that takes the cores in an order.
func sweep(t *model.Train, order []int) *chain {
	c, last := &chain{rank: t.Rank}, len(order)-1
	for _, k := range order {
		c.in, c.out = append(c.in, t.In[k]), append(c.out, t.Out[k])
	}
	c.in[last] = vec.Pad(c.in[last])
	c.digitFloats = max(productOf(c.in), productOf(c.out[1:last])*vec.Pad(c.out[last]))
	for k := 1; k <= last; k++ {
		c.digitFloats = max(c.digitFloats, productOf(c.out[1:k])*c.rank*productOf(c.in[k:]))
	}
	return c
}

// cost is a row's multiply-adds at the top rank, padding included.
func (c *chain) cost() (total float64) {
	for k := range c.in {
		left, right := bonds(k, len(c.in), c.rank)
		outputs := c.out[k]
		if k == len(c.in)-1 {
			outputs = vec.Pad(outputs)
		}
		total += float64(productOf(c.out[:k])*outputs*right) * float64(left*productOf(c.in[k:]))
	}
	return total
}

func bonds(core, cores, rank int) (left, right int) {
	left, right = rank, rank
	if core == 0 {
		left = 1
	}
	if core == cores-1 {
		right = 1
	}
	return left, right
}

func productOf(modes []int) int {
	size := 1
	for _, mode := range modes {
		size *= mode
	}
	return size
}

// addCore repacks the kth core of the sweep.
func (c *chain) addCore(t *model.Train, order []int, k int) {
	stored, in, out := t.Cores[order[k]], t.In[order[k]], c.out[k]
	values := make([]float32, stored.Rows*stored.Cols)
	vec.Widen(values, stored.Data, stored.DType)
	left, right := bonds(k, len(order), c.rank)
	isLast, storedRight := k == len(order)-1, stored.Cols/(out*in)
	if isLast {
		c.last = vec.NewGrid(left*c.in[k], out)
	} else {
		c.cores = append(c.cores, vec.NewGrid(right*out, left*in))
	}
	for at, v := range values {
		a, o, i, b := at/stored.Cols, at/storedRight/in%out, at/storedRight%in, at%storedRight
		if order[0] != 0 {
			a, b = b, a
		}
		if isLast {
			c.last.At(a*c.in[k]+i, o).Data[0] = v
		} else {
			c.cores[k].At(b*out+o, a*in+i).Data[0] = v
		}
	}
}

// places maps each index over some modes to the one with its digits in another order, over other sizes.
func places(modes, order, sizes []int) []int32 {
	all := make([]int32, productOf(modes))
	for index := range all {
		place := 0
		for k, mode := range order {
			place = place*sizes[k] + index/productOf(modes[mode+1:])%modes[mode]
		}
		all[index] = int32(place)
	}
	return all
}

func (c *chain) bytes() int64 {
	floats := len(c.last.Data) + len(c.inputPlaces) + len(c.outputs)
	for _, core := range c.cores {
		floats += len(core.Data)
	}
	return 4 * int64(floats)
}

// digitsPerTask cuts a row into about so many tasks, by its first output digit.
func (c *chain) digitsPerTask(tasks int) int {
	return min(intmath.CeilDiv(c.out[0], tasks), max(1, stateFloats/c.digitFloats))
}

// add adds to out the results for an input whose first output digit is among count from first.
func (c *chain) add(w *worker, out, input []float32, rank, first, count int) {
	state, next := w.states[0][:productOf(c.in)], w.states[1]
	clear(state)
	for i, place := range c.inputPlaces {
		state[place] = input[i]
	}
	prefixes, depth := 1, c.in[0]
	for k, core := range c.cores {
		digits, width := c.out[k], productOf(c.in[k+1:])
		if k == 0 {
			core, digits = core.At(first, 0), count
		}
		next = next[:prefixes*digits*rank*width]
		clear(next)
		for p := range prefixes {
			w.operand = vec.Panel{Data: vec.Bytes(state[p*depth*width:]), DType: vec.F32, Depth: depth, Width: width}
			w.contract(next[p*digits*rank*width:], core, c.out[k], digits, rank)
		}
		state, next, prefixes, depth = next, state, prefixes*digits, rank*c.in[k+1]
	}
	width := c.out[len(c.cores)]
	results := vec.Grid{Data: next[:prefixes*vec.Pad(width)], Stride: vec.Pad(width)}
	clear(results.Data)
	w.operand = vec.Panel{Data: vec.Bytes(c.last.Data), DType: vec.F32, Depth: depth, Width: results.Stride, Stride: c.last.Stride}
	w.ops.Accumulate(results, vec.Grid{Data: state, Stride: depth}, prefixes, &w.operand)
	outputs := c.outputs[first*productOf(c.out[1:]):]
	for p := range prefixes {
		for j, v := range results.Row(p, width) {
			out[outputs[p*width+j]] += v
		}
	}
}

// contract multiplies the operand by some digits of a core that has mode of them, into
// [digit][bond] rows. The loops are fastest on many rows, so it gives them the longer axis.
func (w *worker) contract(dst []float32, core vec.Grid, mode, digits, rank int) {
	width := w.operand.Width
	if digits >= rank {
		for b := range rank {
			w.ops.Accumulate(vec.Grid{Data: dst[b*width:], Stride: rank * width}, core.At(b*mode, 0), digits, &w.operand)
		}
		return
	}
	for o := range digits {
		byBond := vec.Grid{Data: core.At(o, 0).Data, Stride: mode * core.Stride}
		w.ops.Accumulate(vec.Grid{Data: dst[o*rank*width:], Stride: width}, byBond, rank, &w.operand)
	}
}
