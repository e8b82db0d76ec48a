package dense

import (
	"cmp"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Epilogue is what a matmul does with its sums.
type Epilogue int32

// The epilogues, which are also bits of the kernels' flags.
const (
	// Store writes f32 [rows][Outputs].
	Store Epilogue = iota
	// Add adds to f32 [rows][Outputs].
	Add
	// Gate writes silu(gate)·up as bf16 [rows][Outputs/2], for a matrix from Interleave.
	Gate
)

const (
	biasFlag = 4 << iota
	scaleFlag
	normFlag
	pairFlag
	geluFlag
)

func (e Epilogue) String() string { return [...]string{"store", "add", "gate"}[e] }

// Normed is the first half of an RMS norm, which the writer of the residual stream does.
// The product that takes Values as X and these Squares does the rest.
type Normed struct {
	Gains Gains
	// Values receives the stream times the gains, as bf16.
	Values kernel.Ptr
	// Squares has SquaresBytes, which must be zero before their first use.
	Squares kernel.Ptr
}

// SquaresBytes returns the size of Normed.Squares.
func SquaresBytes(rows, channels int) int64 {
	return int64(rows) * int64(intmath.CeilDiv(channels, 4*panelOutputs)) * vectorBytes
}

// Pairs is the rows' adapters, whose first half lowrank's Shrink has launched. The kernels' parameters describe the fields.
type Pairs struct {
	RowSlots, Slots, Thin                          kernel.Ptr
	SlotBytes, StepBytes, UpOffset, TopRank, Parts int32
	Splits, SecondPanel, ThirdPanel, Sides         int32
}

// Product is one matmul.
type Product struct {
	Out kernel.Ptr
	// X is bf16 [Rows][Weights.Inputs].
	X        kernel.Ptr
	Weights  Matrix
	Rows     int
	Epilogue Epilogue
	// GELU has a Gate use that in place of SiLU.
	GELU bool
	// Squares, if set, are those of a Normed whose Values are X. Eps is the norm's.
	Squares kernel.Ptr
	Eps     float32
	// Addend, if set, is f32 [Rows][Weights.Outputs], and is added to the sums, before
	// any Gate. For Add it takes the place of Out.
	Addend kernel.Ptr
	// Pairs, if set, is added likewise. It needs TakesPairs.
	Pairs Pairs
	// Rounded has RoundedBytes, for weights that round their inputs.
	Rounded kernel.Ptr
	// Bias, if set, is f32 [Weights.Outputs].
	Bias kernel.Ptr
	// Next, if set, starts a norm of Out. A Gate cannot have one.
	Next Normed
}

func (p *Product) flags() int32 {
	flags := int32(p.Epilogue)
	if p.Addend != 0 {
		flags |= int32(Add)
	}
	if p.Pairs.Slots != 0 {
		flags |= pairFlag
	}
	if p.GELU {
		flags |= geluFlag
	}
	if p.Bias != 0 {
		flags |= biasFlag
	}
	if p.Squares != 0 {
		flags |= scaleFlag
	}
	if p.Next.Values != 0 {
		flags |= normFlag
	}
	return flags
}

// Launched returns the names of the kernels that a product launches.
func (k *Kernels) Launched(p Product) []string {
	s := k.schedule(&p)
	names := []string{s.tiling.Name}
	if s.splits > 1 {
		names = append(names, k.sum.Name)
	}
	if p.Weights.Scaled.RoundsInputs() {
		names = append(names, k.scheme.round.Name)
	}
	return names
}

// TakesPairs reports whether the matmul of a product can add adapters. It then uses no scratch memory.
func (k *Kernels) TakesPairs(p Product) bool {
	return p.Weights.Data != 0 && k.schedule(&p).tiling.takesPairs
}

// HiddenRank is the highest rank of pairs that a matmul adds in less time than it takes to read a panel of so many bits.
func HiddenRank(bits int) int { return max(16, 2*bits) }

// Matmul launches a product, whose weights must have the kernels' width or their scheme.
func (k *Kernels) Matmul(p Product, scratch kernel.Ptr) (err error) {
	s := k.schedule(&p)
	if p.Weights.Scaled.RoundsInputs() {
		if p, err = k.Round(p); err != nil {
			return err
		}
	}
	a := generated.MatmulArgs{
		Out: p.Out, Addend: cmp.Or(p.Addend, p.Out), Bias: p.Bias, XSquares: p.Squares, Gains: p.Next.Gains.Data, Normed: p.Next.Values, Squares: p.Next.Squares,
		Rows: int32(p.Rows), Outputs: int32(p.Weights.Outputs), Inputs: int32(p.Weights.Inputs), Flags: p.flags(), Eps: p.Eps,
		X: p.X, Weights: p.Weights.Data,
		SplitSlabs: int32(s.splitSlabs), Blocks: int32(s.blocks), TailSlabs: int32(s.tailSlabs),
		RowSlots: p.Pairs.RowSlots, Slots: p.Pairs.Slots, Thin: p.Pairs.Thin, SlotBytes: p.Pairs.SlotBytes, StepBytes: p.Pairs.StepBytes,
		UpOffset: p.Pairs.UpOffset, TopRank: p.Pairs.TopRank, Parts: p.Pairs.Parts, ThinSplits: p.Pairs.Splits,
		SecondPanel: p.Pairs.SecondPanel, ThirdPanel: p.Pairs.ThirdPanel, Sides: p.Pairs.Sides,
	}
	if s.splits == 1 {
		return s.tiling.Launch(kernel.Grid{X: s.blocks}, a)
	}
	a.Out, a.Addend, a.Flags = scratch, scratch, a.Flags&scaleFlag
	if err := s.tiling.Launch(kernel.Grid{X: s.blocks}, a); err != nil {
		return err
	}
	return k.addSplits(&p, scratch, s.splits)
}

// Finish launches a product's epilogue as if its sums were zero. It reads neither X nor the weights' data.
func (k *Kernels) Finish(p Product) error { return k.addSplits(&p, 0, 0) }

func (k *Kernels) addSplits(p *Product, partials kernel.Ptr, splits int) error {
	return k.sum.Launch(kernel.Grid{X: p.Rows, Y: intmath.CeilDiv(p.Weights.Outputs, k.sum.Constants["tile_outputs"])}, generated.SumSplitsArgs{
		Out: p.Out, Addend: cmp.Or(p.Addend, p.Out), Bias: p.Bias, Gains: p.Next.Gains.Data, Normed: p.Next.Values, Squares: p.Next.Squares,
		Rows: int32(p.Rows), Outputs: int32(p.Weights.Outputs), Flags: p.flags(), Partials: partials, Splits: int32(splits),
	})
}
