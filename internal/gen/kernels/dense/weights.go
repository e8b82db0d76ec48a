package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A weight matrix is stored as the tensor cores take it, padded with zeros. A panel is 32
// outputs, and is a run of slabs of 64 inputs. A vector is 8 adjacent inputs of one output.
//
// In a slab, lane 4g+t takes vectors 2t and 2t+1 of the four outputs from quadOf(g) on.
// The order of a sum's terms is free, so a vector of activations is the right operand of
// two products as it stands, and a lane's results are one 16-byte store.
//
// A slab of 16-bit weights is [output of the quad][g][vector ^ g], which is also the
// swizzled operand of a warpgroup. A slab of codes is [piece][lane] in pieces of 16 bytes,
// and then a word of scale and offset for each [g][group of 32 inputs][output of the quad].
const (
	panelOutputs = 32
	slabInputs   = 64
	quadOutputs  = 4
	vectorInputs = 8
	// laneVectors is the number of vectors of each output that a lane takes from a slab.
	laneVectors = 2

	vectorBytes = 16
	pieceBytes  = ir.WarpLanes * vectorBytes
	// lineBytes is the size of a slab's inputs at 16 bits: for one output, or one row of activations.
	lineBytes   = 2 * slabInputs
	lineVectors = lineBytes / vectorBytes
	// groupRows is the number of lines in the operand of an mma, and in a swizzle's period.
	groupRows = 8

	numbersBytes = panelOutputs * 2 * 4
)

// weightBits is the width of a stored weight: 16, or that of an affine code. Or it is blockFloats.
type weightBits int

const (
	wide weightBits = 16
	// blockFloats is E4M3 codes, with one word of numbers for each [g][output of the quad]:
	// two bf16, the larger first, whose sum is the scale times 2^120.
	blockFloats weightBits = -8
)

func (w weightBits) width() int { return int(max(w, -w)) }

func (w weightBits) codeBytes() int { return panelOutputs * slabInputs * w.width() / 8 }

func (w weightBits) slabBytes() int {
	switch w {
	case wide:
		return w.codeBytes()
	case blockFloats:
		return w.codeBytes() + numbersBytes/2
	}
	return w.codeBytes() + numbersBytes
}

// panelAt returns the address of a panel's first slab.
func (w weightBits) panelAt(weights, panel, inputs tile.Val) tile.Val {
	return weights.At(panel, inputs.CeilDiv(slabInputs).Named("slabs").Mul(w.slabBytes()).Named("panel_bytes"))
}

// quadOf returns the first output in a panel of a group of lanes. With this order, adjacent
// lanes of a warpgroup's product hold adjacent quads.
func quadOf(g tile.Val) tile.Val { return g.Div(2).Add(g.Rem(2).Mul(4)).Mul(quadOutputs) }

// swizzled returns the offset of a vector among lines.
func swizzled(line, vector tile.Val) tile.Val {
	return line.Mul(lineBytes).Add(vector.Xor(line.Rem(groupRows)).Mul(vectorBytes))
}

// laneVector returns the offset of the lane's i-th vector in a line.
func laneVector(b *tile.Builder, line tile.Val, i int) tile.Val {
	return swizzled(line, b.InGroup().Mul(laneVectors).Add(i))
}

// vector is four words, with two inputs in each.
type vector = []tile.Val

// quad is a vector of each of a lane's outputs.
type quad [quadOutputs]vector

// read returns a lane's words of the slab at an address or a shared offset.
func (w weightBits) read(b *tile.Builder, slab tile.Val) (words []tile.Val) {
	if w == wide {
		for i := range laneVectors {
			at := slab.At(laneVector(b, b.Group(), i), 1).Named("w_at")
			for q := range quadOutputs {
				words = append(words, at.Load(q*groupRows*lineBytes, 4)...)
			}
		}
		return tile.Named("w", words)
	}
	at := slab.At(b.Lane(), vectorBytes).Named("w_at")
	for offset := 0; offset < w.codeBytes(); offset += pieceBytes {
		words = append(words, at.Load(offset, 4)...)
	}
	sharing := 2
	if w == blockFloats {
		sharing = 4
	}
	numbers := slab.At(b.Lane().Div(sharing), vectorBytes).Load(w.codeBytes(), quadOutputs)
	return append(tile.Named("codes", words), tile.Named("numbers", numbers)...)
}

// expand returns the i-th vectors of the words that read gave, as bf16.
func (w weightBits) expand(words []tile.Val, i int) (vectors quad) {
	size := w.width() / 4
	for q := range vectors {
		stored := words[(i*quadOutputs+q)*size:][:size]
		if w == wide {
			vectors[q] = stored
			continue
		}
		numbers := words[len(words)-quadOutputs+q]
		scale, offset := numbers.Prmt(0, 0x1010).Named("scale"), numbers.Prmt(0, 0x3232).Named("offset")
		for _, word := range stored {
			if w == blockFloats {
				vectors[q] = append(vectors[q], scaleFloats(word.Shl(8), scale, offset), scaleFloats(word, scale, offset))
				continue
			}
			for shift := 0; shift < 16; shift += int(w) {
				vectors[q] = append(vectors[q], tile.BF16.Fma(w.levels(word.Shr(shift)), scale, offset))
			}
		}
	}
	return vectors
}

// scaleFloats widens the E4M3 codes at the top of a word's halves. In a bf16's fields, a code is 2^-120 of its value.
func scaleFloats(word, larger, smaller tile.Val) tile.Val {
	tiny := word.AndOr(0x80008000, word.Shr(4).And(0x07f007f0))
	return tile.BF16.Fma(tiny, larger, tile.BF16.Fma(tiny, smaller, 0))
}

// levels turns the codes at the bottom of a word's halves into exact bf16 numbers, by
// way of the mantissa of 128. That has room for seven bits, so an 8-bit code is signed,
// and its sign picks what is subtracted.
func (w weightBits) levels(word tile.Val) tile.Val {
	one, base := tile.BF16.Both(1), tile.BF16.Both(128)
	if w == 8 {
		return tile.BF16.Fma(word.AndOr(0x007f007f, base), one, word.AndOr(0x00800080, tile.BF16.Both(-128)))
	}
	return tile.BF16.Fma(word.AndOr((int(1)<<w-1)*0x10001, base), one, tile.BF16.Both(-128-float32(int(1)<<(w-1))))
}

// copySlab starts a warp's copy of a slab. Both places are those of the lane's first vector.
func (w weightBits) copySlab(b *tile.Builder, target, source, bytes tile.Val) {
	for offset := 0; offset < w.slabBytes(); offset += pieceBytes {
		start := func() { b.Emit(ir.CopyAsync, offset, target, source.Offset(b.Int(offset)), bytes) }
		if left := w.slabBytes() - offset; left < pieceBytes {
			b.If(b.Lane().Lt(left/vectorBytes), start)
		} else {
			start()
		}
	}
}
