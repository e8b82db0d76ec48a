package tile

import "github.com/kerf/kerf/internal/ir"

// SharedAligned is Shared for an offset that is a multiple of align, a power of two up to 1,024.
func (b *Builder) SharedAligned(bytes, align int) int {
	b.kernel.SharedBytes = (b.kernel.SharedBytes + align - 1) &^ (align - 1)
	return b.Shared(bytes)
}

// Swizzle is how the 16-byte vectors of a matrix in shared memory are permuted: address
// bits 7 and up, of which 128-byte rows take three, are xored into bits 4 and up.
type Swizzle int

// The swizzles, numbered as in a descriptor.
const (
	NoSwizzle Swizzle = iota
	Swizzle128
	Swizzle64
	Swizzle32
)

// Descriptor is an operand of a warpgroup's product, in shared memory.
type Descriptor struct{ low, high Val }

// Describe returns the operand at offset x. The byte offsets are those of the PTX manual.
func (x Val) Describe(leadingBytes, strideBytes int, swizzle Swizzle) Descriptor {
	return Descriptor{
		low:  x.Apply(ir.SharedAddress).And(0x3ffff).Shr(4).Or(leadingBytes / 16 << 16).Named("descriptor"),
		high: x.b.Int(strideBytes/16 | int(swizzle)<<30),
	}
}

// Plus returns the like operand that lies a multiple of 16 bytes further on.
func (d Descriptor) Plus(bytes any) Descriptor {
	return Descriptor{d.low.Add(d.low.b.operand(bytes, ir.I32).Shr(4)), d.high}
}

// GroupSums is a warpgroup's 64 rows of results: an Accumulator for each 8 columns.
type GroupSums []Accumulator

// GroupProduct is the operands of a warpgroup's product.
type GroupProduct struct {
	Type Half
	// A is a tile.A with the warp's 16 rows, or a Descriptor.
	A           any
	B           Descriptor
	TransposedB bool
	// Accumulate is an I32 operand that is zero to replace the sums.
	Accumulate any
}

// StartProduct starts a product into the sums. ir.BeginProducts has the rules.
func (s GroupSums) StartProduct(p GroupProduct) {
	var vars []*Var
	var operands []any
	for _, acc := range s {
		for _, v := range acc {
			vars, operands = append(vars, v), append(operands, v)
		}
	}
	shape := ir.GroupShape{Columns: 8 * len(s), BF16: p.Type == BF16, TransposedB: p.TransposedB}
	shape.Bytes = map[Half]ir.ByteType{Int8: ir.Int8, E4M3: ir.E4M3}[p.Type]
	switch a := p.A.(type) {
	case A:
		operands = append(operands, a.Words[0], a.Words[1], a.Words[2], a.Words[3])
	case Descriptor:
		shape.SharedA, operands = true, append(operands, a.low, a.high)
	}
	Assign(vars, p.B.low.b.Emit(ir.GroupMma[shape], 0, append(operands, p.B.low, p.B.high, p.Accumulate)...))
}

// Settle pins the sums at this point of the program: after a wait, before other code
// uses them, and after other code has set them, before ir.BeginProducts.
func (s GroupSums) Settle() {
	for _, acc := range s {
		for _, v := range acc {
			v.Set(v.Apply(v.either(ir.SettleInt, ir.Settle)))
		}
	}
}

// Settled returns the operand, pinned at this point of the program. nvcc would otherwise
// compute it after ir.BeginProducts, and ptxas would then fence each product.
func (a A) Settled() A {
	words := Floats(a.Words[:])
	for i, word := range words {
		a.Words[i] = word.Apply(ir.Settle).AsInt()
	}
	return a
}
