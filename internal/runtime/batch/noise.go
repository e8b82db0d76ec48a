package batch

// Noise returns a uniform number in (0, 1) for one token of one draw. Every
// device draws the token with the highest logit/temperature - ln(-ln(Noise)),
// so a seed means the same on all of them.
func Noise(seed, token uint32) float32 {
	return (float32(mix(mix(token)+seed)>>9) + 0.5) / (1 << 23)
}

// mix is a bijection in which every input bit affects every output bit.
func mix(x uint32) uint32 {
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}
