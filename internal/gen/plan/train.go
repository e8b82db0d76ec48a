package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// A packed core is an array of square patches, each an operand of the tensor cores in the order of a warp's lanes.
const (
	PatchSide  = 16
	PatchBytes = 2 * PatchSide * PatchSide
)

// Train is a manifest entry, with what only the compiler needs.
type Train struct {
	kernel.Train
	// Stages are the cores, in the order of contraction. A plain train has none.
	Stages []Stage
	// Shapes has that of each tiling.
	Shapes []ChainShape
}

// Stage is a core's place in the contraction. Its bond with the stage before is behind it, and the other ahead.
//
// Its patches are indexed [Outs][Aheads][Behinds][Ins]. Two of those count patches along the axes
// of a patch, and the others single places:
//
//	stage   rows of a patch   summed along
//	first   output mode       input mode
//	second  bond ahead        input mode
//	later   bond ahead        bond behind
//
// The last stage has no bond ahead, and takes its output mode for rows.
type Stage struct {
	// In and Out are the modes, and the strides those of their digits in a row.
	In, Out, InStride, OutStride int
	Outs, Aheads, Behinds, Ins   int
	// Offset is where the packed core starts, in bytes.
	Offset int
}

// SliceBytes returns the size of the patches at one place in Outs.
func (s *Stage) SliceBytes() int { return s.Aheads * s.Behinds * s.Ins * PatchBytes }

// OutStep returns the number of outputs at each place in a stage's Outs.
func (t *Train) OutStep(stage int) int {
	if stage == 0 || stage == len(t.Stages)-1 {
		return PatchSide
	}
	return 1
}

// planTrain contracts from the end that costs less over many rows.
func planTrain(s spec.Train) *Train {
	entry := kernel.Train{In: s.In, Out: s.Out, Ranks: s.Ranks}
	if entry.Plain() {
		return &Train{Train: entry}
	}
	t, mirror := orderTrain(entry, false), orderTrain(entry, true)
	if mirror.rowCycles(mirror.bestShape(manyRows, blockWarps)) < t.rowCycles(t.bestShape(manyRows, blockWarps)) {
		t = mirror
	}
	t.chooseShapes()
	t.layOut()
	for i := range t.Shapes {
		shape := &t.Shapes[i]
		shape.Resident = t.residents(*shape)
		t.Tilings = append(t.Tilings, kernel.TrainTiling{
			Kernel: t.kernelName(shape.purpose), Tiles: t.tiles(*shape), Blocks: shape.Blocks(), Cycles: t.cycles(*shape),
		})
	}
	return t
}

func orderTrain(entry kernel.Train, backward bool) *Train {
	t := &Train{Train: entry}
	last := len(t.In) - 1
	for position := range t.In {
		k := position
		if backward {
			k = last - position
		}
		s := Stage{In: t.In[k], Out: t.Out[k], InStride: intmath.Product(t.In[k+1:]), OutStride: intmath.Product(t.Out[k+1:])}
		s.Outs, s.Aheads, s.Behinds, s.Ins = s.Out, patches(t.TopRank()), patches(t.TopRank()), s.In
		switch position {
		case 0:
			s.Outs, s.Aheads, s.Behinds, s.Ins = patches(s.Out), t.TopRank(), 1, patches(s.In)
		case 1:
			s.Behinds, s.Ins = t.TopRank(), patches(s.In)
		}
		if position == last {
			s.Outs, s.Aheads = patches(s.Out), 1
		}
		t.Order, t.Stages = append(t.Order, k), append(t.Stages, s)
	}
	return t
}

// layOut pads the stages to whole steps of every shape, and packs them.
func (t *Train) layOut() {
	bare := slices.Clone(t.Stages)
	t.Cores = make([]kernel.PackedCore, len(t.Stages))
	for position, k := range t.Order {
		s := &t.Stages[position]
		for _, shape := range t.Shapes {
			s.Outs = max(s.Outs, intmath.RoundUp(bare[position].Outs, shape.Chunks[position]))
			s.Ins = max(s.Ins, intmath.RoundUp(bare[position].Ins, shape.InStep(position)))
		}
		t.Cores[k] = t.pack(position)
	}
	for position, k := range t.Order {
		for _, core := range t.Cores[:k] {
			t.Stages[position].Offset += 2 * core.Values()
		}
	}
}

func (t *Train) pack(position int) kernel.PackedCore {
	ahead, behind := kernel.RightBond, kernel.LeftBond
	if t.Order[0] != 0 {
		ahead, behind = behind, ahead
	}
	rows, summed := ahead, behind
	if t.OutStep(position) == PatchSide {
		rows = kernel.OutputMode
	}
	if position < 2 {
		summed = kernel.InputMode
	}
	digit := func(axis kernel.Axis, count, step int) kernel.Digit {
		return kernel.Digit{Axis: axis, Count: count, Step: step}
	}
	s := t.Stages[position]
	core := kernel.PackedCore{digit(kernel.OutputMode, s.Outs, 1), digit(ahead, s.Aheads, 1), digit(behind, s.Behinds, 1), digit(kernel.InputMode, s.Ins, 1)}
	for i, d := range core {
		if d.Axis == rows || d.Axis == summed {
			core[i].Step = PatchSide
		}
	}
	// A lane's four words are two right operands, or one left operand in the first stage.
	words := []kernel.Digit{digit(rows, 2, 8), digit(summed, 2, 8)}
	if position == 0 {
		slices.Reverse(words)
	}
	core = append(core, digit(rows, 8, 1), digit(summed, 4, 2), words[0], words[1], digit(summed, 2, 1))
	return slices.DeleteFunc(core, func(d kernel.Digit) bool { return d.Count == 1 })
}

func (t *Train) kernelName(p purpose) string {
	modes := func(list []int) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", "x") }
	return fmt.Sprintf("chain_%s_%s_r%d_%s", modes(t.In), modes(t.Out), t.TopRank(), p)
}

func patches(size int) int { return intmath.CeilDiv(size, PatchSide) }
