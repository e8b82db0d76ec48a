package vec

func (avx2) Quantize(codes []uint8, numbers []uint32, x []float32, bits int) {
	var ranges [32][2]float32
	h := float32(int(1) << (bits - 1))
	for len(x) >= Group {
		groups := min(len(ranges), len(x)/Group)
		extremes(&ranges[0][0], &x[0], groups)
		for g, r := range ranges[:groups] {
			numbers[g] = joinNumbers(AffineNumbers(r[0], r[1], bits))
		}
		affineCodes(&codes[:groups*Group][0], &x[0], &numbers[0], groups, -h, h-1)
		codes, numbers, x = codes[groups*Group:], numbers[groups:], x[groups*Group:]
	}
	Portable{}.Quantize(codes, numbers, x, bits)
}
