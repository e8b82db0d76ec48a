package kernel

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Train is the kernels of one tensor train, and the layout in which they read its cores.
// Core k is [left bond][Out[k]][In[k]][right bond]; the chain's outer bonds have size one.
type Train struct {
	In  []int `json:"in"`
	Out []int `json:"out"`
	// Ranks rise. Cores are stored at the last, and a row may run at any rank up to it.
	Ranks []int `json:"ranks"`
	// Order lists the cores as they are contracted. A plain train has none, nor cores or tilings.
	Order   []int         `json:"order,omitempty"`
	Cores   []PackedCore  `json:"cores,omitempty"`
	Tilings []TrainTiling `json:"tilings,omitempty"`
}

// TrainTiling is one kernel for a whole train. All read the same packed cores.
type TrainTiling struct {
	Kernel string `json:"kernel"`
	// Tiles is the number of blocks that share a row's outputs.
	Tiles int `json:"tiles"`
	// Blocks is how many blocks a multiprocessor should get.
	Blocks int `json:"blocks"`
	// Cycles estimates a multiprocessor's time for one tile of one row, at the top rank.
	Cycles int `json:"cycles"`
}

// PackedCore is the order of a core's bf16 values, as the digits of their position, the
// slowest first. What lies outside the core is zero. Packed cores follow one another.
type PackedCore []Digit

// Digit runs from 0 to Count − 1, and each of its units moves Step places along an axis.
type Digit struct {
	Axis  Axis `json:"axis"`
	Count int  `json:"count"`
	Step  int  `json:"step"`
}

// Axis numbers a core's indices.
type Axis int

// The axes.
const (
	LeftBond Axis = iota
	OutputMode
	InputMode
	RightBond
	// Axes is how many a core has.
	Axes
)

const maxPackedValues = 1 << 30

// Values returns the number of values, padding included.
func (c PackedCore) Values() int {
	values := 1
	for _, d := range c {
		values *= d.Count
	}
	return values
}

// TopRank returns the rank at which the cores are stored.
func (t *Train) TopRank() int { return t.Ranks[len(t.Ranks)-1] }

// Plain reports whether the train is an ordinary pair of matrices, which needs no kernel of its own.
func (t *Train) Plain() bool { return len(t.In) == 2 && t.In[1] == 1 && t.Out[0] == 1 }

// Bytes returns the size of the packed cores.
func (t *Train) Bytes() (bytes int64) {
	for _, core := range t.Cores {
		bytes += 2 * int64(core.Values())
	}
	return bytes
}

// String returns the train as an entry of a spec.
func (t *Train) String() string {
	list := func(numbers []int) string {
		texts := make([]string, len(numbers))
		for i, n := range numbers {
			texts[i] = strconv.Itoa(n)
		}
		return strings.Join(texts, ", ")
	}
	return fmt.Sprintf("{in: [%s], out: [%s], ranks: [%s]}", list(t.In), list(t.Out), list(t.Ranks))
}

func (m *Manifest) runs(t *Train) bool {
	cores := len(t.In)
	sizes := slices.Concat(t.In, t.Out, t.Ranks)
	if cores < 2 || len(t.Out) != cores || len(t.Ranks) == 0 || slices.Min(sizes) < 1 || slices.Max(sizes) > maxPackedValues {
		return false
	}
	if t.Plain() {
		return len(t.Order)+len(t.Cores)+len(t.Tilings) == 0 && len(m.Pairs) > 0
	}
	if len(t.Order) != cores || len(t.Cores) != cores || len(t.Tilings) == 0 {
		return false
	}
	for k, core := range t.Cores {
		if !slices.Contains(t.Order, k) || !core.valid() {
			return false
		}
	}
	return !slices.ContainsFunc(t.Tilings, func(tiling TrainTiling) bool {
		return min(tiling.Tiles, tiling.Blocks, tiling.Cycles) < 1 || max(tiling.Tiles, tiling.Blocks, tiling.Cycles) > math.MaxInt32 ||
			m.Kernel(tiling.Kernel) == nil
	})
}

func (c PackedCore) valid() bool {
	values := 1
	for _, d := range c {
		if d.Axis < 0 || d.Axis >= Axes || d.Step < 1 || d.Step > maxConstant || d.Count < 1 || d.Count > maxPackedValues/values {
			return false
		}
		values *= d.Count
	}
	return len(c) > 0
}
