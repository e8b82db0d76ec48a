package dense

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

// Epilogue is what a matmul does with its sums.
type Epilogue int

// The epilogues.
const (
	// Store writes f32 [rows][Outputs].
	Store Epilogue = iota
	// Add adds to f32 [rows][Outputs].
	Add
	// Gate writes silu(gate)·up as bf16 [rows][Outputs/2], for a matrix from Interleave.
	Gate
	epilogues
)

func (e Epilogue) String() string { return [...]string{"store", "add", "gate"}[e] }

// tiling is the matmuls of one tile size.
type tiling struct {
	rows, outputs, minSplitSlabs int
	kernels                      [epilogues]generated.Matmul
}

// TileRows returns the heights of the matmuls' tiles, in order.
func TileRows(lib *kernel.Library, decoder *kernel.Decoder) []int {
	var heights []int
	for _, name := range decoder.Kernels {
		if k := lib.Kernel(name); k != nil && k.Family == "matmul" {
			heights = append(heights, k.Constants["tile_rows"])
		}
	}
	slices.Sort(heights)
	return slices.Compact(heights)
}

func loadTilings(l *loader, maxRows int) []tiling {
	var tilings []tiling
	for _, rows := range TileRows(l.lib, l.decoder) {
		t := tiling{rows: rows}
		for e := range epilogues {
			t.kernels[e] = load(l, generated.LoadMatmul, fmt.Sprintf("matmul%d_%s", rows, e), "tile_rows", "tile_outputs", "min_split_slabs")
		}
		if l.err != nil {
			return nil
		}
		constants := t.kernels[Store].Constants
		t.outputs, t.minSplitSlabs = constants["tile_outputs"], constants["min_split_slabs"]
		if tilings = append(tilings, t); rows >= maxRows {
			break
		}
	}
	return tilings
}

// Product is one matmul.
type Product struct {
	Out kernel.Ptr
	// X is bf16 [Rows][Weights.Inputs].
	X        kernel.Ptr
	Weights  Matrix
	Rows     int
	Epilogue Epilogue
}

// schedule is how a product is spread over the device.
type schedule struct {
	tiling *tiling
	// grid has a Z above one when the inputs are split over blocks.
	grid       kernel.Grid
	splitSlabs int
}

// schedule takes the lowest tile that holds the rows. Where that would leave
// most multiprocessors idle, it splits the inputs too.
func (k *Kernels) schedule(p Product) schedule {
	t := &k.tilings[0]
	for i := 1; i < len(k.tilings) && t.rows < p.Rows; i++ {
		t = &k.tilings[i]
	}
	grid := kernel.Grid{X: ceilDiv(p.Rows, t.rows), Y: ceilDiv(p.Weights.Outputs, t.outputs)}
	slabs := ceilDiv(p.Weights.Inputs, slabInputs)
	splits := max(1, min(k.multiprocessors/max(1, grid.X*grid.Y), slabs/t.minSplitSlabs))
	splitSlabs := ceilDiv(slabs, splits)
	grid.Z = ceilDiv(slabs, splitSlabs)
	return schedule{tiling: t, grid: grid, splitSlabs: splitSlabs}
}

// LastKernel returns the name of the kernel that writes a product's result.
func (k *Kernels) LastKernel(p Product) string {
	if s := k.schedule(p); s.grid.Z == 1 {
		return s.tiling.kernels[p.Epilogue].Name
	}
	return k.sums[p.Epilogue].Name
}

// MatmulScratchBytes is the most scratch memory that any product needs. A
// split product has at most one block for each multiprocessor.
func (k *Kernels) MatmulScratchBytes() int64 {
	sums := 0
	for _, t := range k.tilings {
		sums = max(sums, t.rows*t.outputs)
	}
	return 4 * int64(sums) * int64(k.multiprocessors)
}

// Matmul launches a product.
func (k *Kernels) Matmul(p Product, scratch kernel.Ptr) error {
	s := k.schedule(p)
	args := generated.MatmulArgs{
		Out: p.Out, X: p.X, Weights: p.Weights.Data,
		Rows: int32(p.Rows), Outputs: int32(p.Weights.Outputs), Inputs: int32(p.Weights.Inputs), SplitSlabs: int32(s.splitSlabs),
	}
	if s.grid.Z == 1 {
		return s.tiling.kernels[p.Epilogue].Launch(s.grid, args)
	}
	args.Out = scratch
	if err := s.tiling.kernels[Store].Launch(s.grid, args); err != nil {
		return err
	}
	sum, count := &k.sums[p.Epilogue], p.Rows*p.Weights.Outputs
	return sum.Launch(kernel.Grid{X: ceilDiv(count, sum.Constants["tile_sums"])},
		generated.SumSplitsArgs{Out: p.Out, Partials: scratch, Count: int32(count), Splits: int32(s.grid.Z)})
}
