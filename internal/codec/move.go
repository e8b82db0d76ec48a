package codec

// Move copies one token's codes, scales and offsets into a slot of the same page or another.
// The format must have no table or basis in its pages.
func (c *Codec) Move(dst []byte, to int, src []byte, from int) {
	for i := range c.parts {
		p := &c.parts[i]
		bits := p.Channels / p.Dims * p.bits
		copyBits(dst[p.codes:], to*bits, src[p.codes:], from*bits, bits)
		for numbers := p.scales; numbers < p.table; numbers += 2 * p.tokens {
			copy(dst[numbers+2*to:][:2], src[numbers+2*from:])
		}
	}
}

func copyBits(dst []byte, to int, src []byte, from, count int) {
	if (to|from|count)%8 == 0 {
		copy(dst[to/8:][:count/8], src[from/8:])
		return
	}
	for end := to + count; to < end; to, from = to+1, from+1 {
		dst[to/8] = dst[to/8]&^(1<<(to%8)) | src[from/8]>>(from%8)&1<<(to%8)
	}
}
