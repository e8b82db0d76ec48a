package dense

// Flags returns the bits that ask a kernel with a matmul's epilogue for that of the product.
func (p *Product) Flags() int32 { return p.flags() }

// TailSlabs is how many slabs a block with so many outputs has left when it admits the next kernel.
func (m Matrix) TailSlabs(outputs int) int {
	slabs := tailBytes / (outputs / panelOutputs * m.slabBytes())
	if m.Scaled.RoundsInputs() {
		// The next matmul's rounding must be launched too.
		return 2 * slabs
	}
	return slabs
}
