package dense

import (
	"fmt"
	"strings"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// With 8-bit weights and activations, two adjacent inputs take the place of one 16-bit input,
// in memory and in a product's operands alike. So those matmuls are the 16-bit ones with
// another instruction, and with a scale for each row and each output.

// Weights is a kind of matrix that the matmuls read.
type Weights struct {
	// Name is its part of a kernel's name.
	Name     string
	bits     weightBits
	operands tile.Half
}

// WeightsOf returns the kind that a decoder's bits and scheme stand for.
func WeightsOf(d kernel.Decoder) Weights {
	name := strings.ReplaceAll(string(d.Scheme), "-", "_")
	switch d.Scheme {
	case kernel.W8A8Int8:
		return Weights{name, wide, tile.Int8}
	case kernel.W8A8FP8:
		return Weights{name, wide, tile.E4M3}
	case kernel.BlockFP8:
		return Weights{name, blockFloats, tile.BF16}
	}
	return Weights{fmt.Sprint("b", d.Bits), weightBits(d.Bits), tile.BF16}
}

// SlabBits is the size of a slab's codes, as the bits of a format whose slabs are as large.
func (w Weights) SlabBits() int { return w.bits.width() }

// findOutputScales looks after a matrix's last panel, if the activations have 8 bits.
func (m *matmul) findOutputScales(matrix tile.Val) {
	if m.operands != tile.BF16 {
		m.outputScales = new(m.bits.panelAt(matrix, m.panels, m.inputs).Named("output_scales"))
	}
}

// pastMatrices moves an address on by whole matrices, which have so many panels in all.
func (m *matmul) pastMatrices(address, panels tile.Val) tile.Val {
	if address = m.bits.panelAt(address, panels, m.inputs); m.operands != tile.BF16 {
		return address.At(panels, 4*panelOutputs)
	}
	return address
}

// BuildScheme returns the kernels for a checkpoint's 8-bit matrices, and the role of each.
func BuildScheme(scheme kernel.Scheme) (kernel.Decoder, []*ir.Kernel, error) {
	decoder, programs := kernel.Decoder{Weights: string(scheme), Bits: 8, Scheme: scheme}, []program{sumSplits()}
	w := WeightsOf(decoder)
	if w.operands != tile.BF16 {
		programs = append(programs, round(w.Name, w.operands))
	}
	for _, t := range schemeTiles(scheme) {
		programs = append(programs, t.program(w))
	}
	return buildAll(decoder, programs)
}

// schemeTiles are fewer than those of a weight format, and are not tuned. The first three are for every chip.
func schemeTiles(scheme kernel.Scheme) []Tile {
	if scheme == kernel.BlockFP8 {
		return []Tile{
			{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 5}, {Staged, 128, 128, 4, 3},
			{Stream, 16, 32, 8, 6}, {Stream, 32, 32, 8, 3}, {Warpgroup, 256, 128, 8, 4},
		}
	}
	tiles := []Tile{
		{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 4}, {Staged, 128, 128, 4, 3},
		{Stream, 16, 32, 8, 4}, {Warpgroup, 64, 128, 4, 7}, {Warpgroup, 128, 128, 8, 6}, {Warpgroup, 128, 256, 8, 4},
	}
	// On Hopper only a warpgroup has FP8 tensor cores. An mma widens its operands, which 32 rows make too slow.
	if scheme == kernel.W8A8Int8 {
		tiles = append(tiles, Tile{Stream, 32, 32, 4, 6})
	}
	return tiles
}
