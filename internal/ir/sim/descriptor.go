package sim

// descriptor is wgmma's description of a matrix in shared memory. It follows the
// manual's canonical layouts, and on purpose shares nothing with the compiler's.
type descriptor struct {
	start, leading, stride uint32
	// width is the bytes that a swizzle spans, or 16 for none.
	width uint32
}

func (w *warp) descriptor(low, high reg) descriptor {
	const field, unused = 1<<14 - 1, 0x3fff_c000_c000_c000
	bits := uint64(w.uniform(high))<<32 | uint64(w.uniform(low))
	if bits&unused != 0 {
		w.fail(0, "descriptor %#016x has a base offset or reserved bits", bits)
	}
	bytes := func(from int) uint32 { return uint32(bits>>from) & field << 4 }
	return descriptor{start: bytes(0), leading: bytes(16), stride: bytes(32), width: [...]uint32{16, 128, 64, 32}[bits>>62]}
}

// uniform returns a word that all lanes must agree on.
func (w *warp) uniform(r reg) uint32 {
	for lane, x := range &w.regs[r] {
		if x != w.regs[r][0] {
			w.fail(lane, "a product's descriptors and flag must be the same in all lanes")
		}
	}
	return w.regs[r][0]
}

// offset swizzles an address, by its own higher bits.
func (d descriptor) offset(fromStart uint32) uint32 {
	address := d.start + fromStart
	return (address ^ address>>3&(d.width-16)) - sharedBase
}

// alongTerms returns the offset of the 8 terms from 8·half on, of a row of A or a
// column of B, in a K-major matrix.
func (d descriptor) alongTerms(line, half uint32) uint32 {
	between := uint32(16)
	if d.width == 16 {
		between = d.leading
	}
	return d.offset(line/8*d.stride + line%8*d.width + half*between)
}

// alongColumns returns the offset of a term's 8 columns from 8·group on, in an MN-major matrix.
func (d descriptor) alongColumns(term, group uint32) uint32 {
	panels, eights := d.leading, d.stride
	if d.width == 16 {
		panels, eights = eights, panels
	}
	return d.offset(16*group/d.width*panels + 16*group%d.width + term/8*eights + term%8*d.width)
}
