package codebook

// SignCount is the length of a string of signs, and so the largest head dim that it can rotate.
const SignCount = 512

// Signs returns the diagonal of a seed's rotation, as '+' and '-'.
// They are the output bits of SplitMix64, lowest first, a set bit being '-'.
// A seed's signs are part of the page format and must never change.
func Signs(seed uint32) string {
	signs := make([]byte, 0, SignCount)
	state := uint64(seed)
	for len(signs) < SignCount {
		state += 0x9e3779b97f4a7c15
		word := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		word = (word ^ word>>27) * 0x94d049bb133111eb
		word ^= word >> 31
		for bit := range 64 {
			signs = append(signs, "+-"[word>>bit&1])
		}
	}
	return string(signs)
}
