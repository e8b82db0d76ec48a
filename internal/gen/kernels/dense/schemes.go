package dense

import (
	"strings"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// With 8-bit weights and activations, two adjacent inputs take the place of one 16-bit input,
// in memory and in a product's operands alike. So those matmuls are the 16-bit ones with
// another instruction, and with a scale for each row and each output.

// BuildScheme returns the kernels for a checkpoint's 8-bit matrices, and the role of each.
func BuildScheme(scheme kernel.Scheme) (kernel.Decoder, []*ir.Kernel, error) {
	name, programs := strings.ReplaceAll(string(scheme), "-", "_"), []program{sumSplits()}
	bits, operands := blockFloats, tile.BF16
	if scheme != kernel.BlockFP8 {
		bits, operands = wide, map[kernel.Scheme]tile.Half{kernel.W8A8Int8: tile.Int8, kernel.W8A8FP8: tile.E4M3}[scheme]
		programs = append(programs, round(name, operands))
	}
	for _, t := range schemeTiles(scheme) {
		programs = append(programs, t.program(name, bits, operands))
	}
	return buildAll(kernel.Decoder{Weights: string(scheme), Bits: 8, Scheme: scheme}, programs)
}

// schemeTiles are fewer than those of a weight format, and are not tuned. The first two are for every chip.
func schemeTiles(scheme kernel.Scheme) []Tile {
	if scheme == kernel.BlockFP8 {
		return []Tile{{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 5}, {Stream, 16, 32, 8, 6}, {Stream, 32, 32, 8, 3}, {Warpgroup, 256, 128, 8, 4}}
	}
	return []Tile{
		{Stream, 16, 32, 6, 2}, {Staged, 64, 128, 4, 4},
		{Stream, 16, 32, 8, 4}, {Stream, 32, 32, 4, 6},
		{Warpgroup, 64, 128, 4, 5}, {Warpgroup, 128, 128, 8, 6}, {Warpgroup, 128, 256, 8, 4},
	}
}
