// Package experts builds the kernels of a mixture of experts. A pair is a row and one of its
// choices, numbered row·chosen + choice. Routing gives each pair an expert, sorting puts each
// expert's pairs in tiles, two grouped matmuls give each pair its result, and combining adds those of a row.
package experts

import (
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	mostExperts = 512
	mostChosen  = 16
	// none stands for no expert, and for no pair.
	none = -1
)

// program is a kernel before it is built.
type program struct {
	head ir.Kernel
	body func(*tile.Builder)
}

// Build returns the kernels for the decoders' weights, and their names.
func Build(decoders []kernel.Decoder) (names []string, kernels []*ir.Kernel, err error) {
	programs := []program{route(), sortPairs(), combine()}
	for _, decoder := range decoders {
		programs = append(programs, matmuls(decoder)...)
	}
	for _, p := range programs {
		if slices.Contains(names, p.head.Name) {
			continue
		}
		k, err := tile.Build(p.head, p.body)
		if err != nil {
			return nil, nil, err
		}
		names, kernels = append(names, k.Name), append(kernels, k)
	}
	return names, kernels, nil
}

// held is the range of experts whose weights the device has.
type held struct{ first, count tile.Val }

func heldParams(b *tile.Builder) held {
	return held{
		b.Param("first_held", ir.I32, "is the first expert whose weights are here"),
		b.Param("held", ir.I32, "is the number of experts whose weights are here"),
	}
}

// place returns an expert's index among those held, or none.
func (h held) place(expert tile.Val) tile.Val {
	index := expert.Sub(h.first)
	return index.Ge(0).And(index.Lt(h.count)).Select(index, none).Named("place")
}

func chosenParam(b *tile.Builder) tile.Val {
	return b.Param("chosen", ir.I32, "is the number of experts that a row takes")
}

const (
	picksDoc   = "each pair's expert, or -1 in a row of padding, i32 [pairs]"
	scoresDoc  = "each pair's score, f32 [pairs]"
	ownersDoc  = "each tile's expert among those held, or -1 for an empty tile, i32 [tiles]"
	usedDoc    = "the number of tiles in use, i32"
	membersDoc = "the pair on each line of each tile, or -1, i32 [tiles][tile_rows]"
)

func loadFloat(offset tile.Val, list int) tile.Val { return offset.Mul(4).Load(list, 1)[0].AsFloat() }
