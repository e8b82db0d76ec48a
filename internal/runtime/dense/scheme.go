package dense

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// The 8-bit matrices of a checkpoint keep their codes.
//
// Where activations are rounded too, two adjacent codes lie where one 16-bit weight would, so a
// slab has 128 inputs. An f32 scale for each output of each panel follows the last panel.
//
// Block-scaled floats lie as 8-bit codes do, but a slab ends with one word for each [g 8][output in
// quad 4]: its scale times 2^120, as the sum of a bf16 in the low half and a smaller one in the high half.
const (
	blockNumbersBytes = 4 * panelOutputs
	blockGain         = 0x1p120
)

// schemeKernels multiplies by the matrices of one scheme.
type schemeKernels struct {
	round   Rounder
	tilings []tiling
}

func schemeLoader(dev kernel.Device, lib *kernel.Library, scheme kernel.Scheme) *loader {
	i := slices.IndexFunc(lib.Decoders, func(d kernel.Decoder) bool { return d.Scheme == scheme })
	if i < 0 {
		return &loader{err: fmt.Errorf("no kernel folder has the matmuls for %s weights; build them with `kerfc build`", scheme)}
	}
	return &loader{dev: dev, lib: lib, decoder: &lib.Decoders[i]}
}

// LoadScheme adds the kernels for a checkpoint's 8-bit matrices. Matmul takes them for those alone.
func (k *Kernels) LoadScheme(dev kernel.Device, lib *kernel.Library, scheme kernel.Scheme, maxRows int) error {
	return k.loadScheme(schemeLoader(dev, lib, scheme), maxRows)
}

func (k *Kernels) loadScheme(l *loader, maxRows int) error {
	if k.scheme.round = l.rounder(); l.err != nil {
		return l.err
	}
	if k.scheme.tilings = loadTilings(l, maxRows); l.err == nil && len(k.scheme.tilings) == 0 {
		return errNoMatmul
	}
	return l.err
}

// loadSchemeAlone returns kernels that do nothing but multiply.
func loadSchemeAlone(l *loader, maxRows int) (*Kernels, error) {
	k := &Kernels{multiprocessors: l.dev.Info().Multiprocessors, sum: load(l, generated.LoadSumSplits, "sum", "tile_outputs")}
	if l.err != nil {
		return nil, l.err
	}
	err := k.loadScheme(l, maxRows)
	k.tilings = k.scheme.tilings
	return k, err
}

// scaledAs gives a source the type of its parts if that is scaled, and the largest of their input scales.
func (s Source) scaledAs(parts ...model.Matrix) Source {
	for _, part := range parts {
		if part.DType.Scaled() && part.Scales != nil {
			s.scaled, s.inputScale = part.DType, max(s.inputScale, part.Scales.Input)
		}
	}
	return s
}

// outputScales returns what follows the panels of a matrix that rounds its inputs.
func (s Source) outputScales() (data []byte) {
	for output := range intmath.RoundUp(s.outputs, panelOutputs) {
		var scale float32
		if row := s.row(output); len(row.Data) > 0 {
			scale = row.Scale(0, 0)
		}
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(scale))
	}
	return data
}

// packBlockFloats lays out one output of a BlockFP8 matrix.
func (p *packer) packBlockFloats(dst []byte, output, g, q int) {
	const size = panelOutputs*slabInputs + blockNumbersBytes
	row := p.source.row(output)
	clear(p.halves[copy(p.halves, row.Data):])
	for slab := range len(p.halves) / slabInputs {
		to, codes := dst[slab*size:][:size], p.halves[slab*slabInputs:]
		for v := range slabInputs / vectorInputs {
			vector := evenFirst(binary.LittleEndian.Uint64(codes[v*vectorInputs:]))
			binary.LittleEndian.PutUint64(to[(4*g+v/2)*vectorBytes+(v%2*2+q/2)*pieceBytes+q%2*8:], vector)
		}
		var scale float32
		if len(row.Data) > 0 {
			scale = row.Scale(0, slab*slabInputs) * blockGain
		}
		high := half.BF16(scale)
		binary.LittleEndian.PutUint32(to[codeBytes(8)+g*vectorBytes+4*q:], uint32(high)|uint32(half.BF16(scale-half.FromBF16(high)))<<16)
	}
}

// fitsSlabs refuses block-scaled weights whose scale changes within a slab.
func (s Source) fitsSlabs() error {
	if s.scaled != vec.BlockFP8 {
		return nil
	}
	if row := s.row(0); row.FirstCol%slabInputs != 0 {
		return fmt.Errorf("a share of block-scaled weights starts at column %d, and the GPU needs a multiple of %d; use fewer ranks", row.FirstCol, slabInputs)
	}
	return nil
}
