package vec

func (avx2) Quantize(codes []uint8, numbers []uint32, x []float32, bits, refits int) {
	var (
		ranges [2][Block]float32
		found  [Block]uint32
	)
	h := float32(int(1) << (bits - 1))
	for len(x) >= Group {
		groups := min(Block, len(x)/Group)
		extremes(&ranges[0][0], &x[0], groups)
		affineNumbers(&found[0], &ranges[0][0], (groups+quad-1)/quad, h)
		if refits > 0 {
			refitBlock(&found, x[:groups*Group], h, refits)
		}
		affineCodes(&codes[:groups*Group][0], &x[0], &found[0], groups, -h, h-1)
		copy(numbers[:groups], found[:])
		codes, numbers, x = codes[groups*Group:], numbers[groups:], x[groups*Group:]
	}
	Portable{}.Quantize(codes, numbers, x, bits, refits)
}

// refitBlock gives each of up to Block groups a lane, so that no sum crosses lanes.
func refitBlock(numbers *[Block]uint32, x []float32, h float32, refits int) {
	var byGroup, byColumn [Block * Group]float32
	copy(byGroup[:], x)
	avx2{}.Transpose(byColumn[:], byGroup[:], Group)
	for range refits {
		for first := 0; first*Group < len(x); first += lanes {
			refitLanes(&numbers[first], &byColumn[first], -h, h-1)
		}
	}
}
