package dense

import (
	"cmp"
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
	Name string
	// Scheme is empty for a weight format.
	Scheme   kernel.Scheme
	bits     weightBits
	operands tile.Half
}

// Plain returns the kind for the weight formats of 16, 8 or 4 bits.
func Plain(bits int) Weights { return Weights{fmt.Sprint("b", bits), "", weightBits(bits), tile.BF16} }

// Scaled returns the kind for a checkpoint's own 8-bit matrices.
func Scaled(scheme kernel.Scheme) Weights {
	name := strings.ReplaceAll(string(scheme), "-", "_")
	switch scheme {
	case kernel.W8A8Int8:
		return Weights{name, scheme, wide, tile.Int8}
	case kernel.W8A8FP8:
		return Weights{name, scheme, wide, tile.E4M3}
	}
	return Weights{name, scheme, blockFloats, tile.BF16}
}

// WeightsOf returns the kind that a decoder's bits and scheme stand for.
func WeightsOf(d kernel.Decoder) Weights {
	if d.Scheme != "" {
		return Scaled(d.Scheme)
	}
	return Plain(d.Bits)
}

func (w Weights) String() string {
	return cmp.Or(string(w.Scheme), fmt.Sprint(w.SlabBits(), "-bit")) + " weights"
}

// NeedsWarpgroups reports whether only a warpgroup has tensor cores for them on Hopper, where an FP8 mma widens its operands.
func (w Weights) NeedsWarpgroups() bool { return w.operands == tile.E4M3 }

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
func BuildScheme(scheme kernel.Scheme, tiles []Tile) (kernel.Decoder, []*ir.Kernel, error) {
	programs := []program{sumSplits()}
	if w := Scaled(scheme); w.operands != tile.BF16 {
		programs = append(programs, round(w.Name, w.operands))
	}
	return buildAll(kernel.Decoder{Weights: string(scheme), Bits: 8, Scheme: scheme}, programs, tiles)
}

// schemeTiles are fewer than those of a weight format. The first three are for every chip.
func schemeTiles(scheme kernel.Scheme) []Tile {
	if scheme == kernel.BlockFP8 {
		return []Tile{{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 5}, {Staged, 128, 128, 4, 3}, {Warpgroup, 256, 128, 8, 4}}
	}
	return []Tile{
		{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 4}, {Staged, 128, 128, 4, 3},
		{Piped, 8, 32, 4, 10}, {Piped, 16, 32, 4, 8}, {Piped, 32, 32, 4, 6},
		{Warpgroup, 64, 128, 4, 7}, {Warpgroup, 128, 128, 8, 6}, {Warpgroup, 128, 256, 8, 4},
	}
}
