package vec

// packedRows is the most inputs that a leaf takes.
const packedRows = 4

func (avx2) Fix(dst []Fixed, x []float32) {
	whole := len(x) / Group
	if whole > 0 {
		fix(&dst[:whole][0].values[0], &x[0], whole)
	}
	Portable{}.Fix(dst[whole:], x[whole*Group:])
}

func (avx2) ProjectPacked(out Grid, x []Fixed, rows int, w Matrix) {
	groups := Groups(w.Cols)
	stride := groups * w.DType.tileBytes()
	for t := 0; t < rows; t += packedRows {
		inputs := x[t*groups : min(t+packedRows, rows)*groups]
		count := len(inputs) / groups
		for first := 0; first < w.Rows; first += Block {
			var sums [packedRows][Block]float32
			projectTiles(&sums[0][0], &inputs[0].values[0], count, &w.Data[first/Block*stride:][:stride][0], w.DType, groups)
			for i := range count {
				copy(out.Row(t+i, w.Rows)[first:], sums[i][:])
			}
		}
	}
}

// projectTiles calls its leaves directly, which keeps sums on the stack.
func projectTiles(sums *float32, x *int16, rows int, w *byte, dtype DType, groups int) {
	stride := groups * fixedBytes
	switch narrow := dtype == Affine4; {
	case narrow && rows == 1:
		projectAffine4x1(sums, x, stride, w, groups)
	case narrow && rows == 2:
		projectAffine4x2(sums, x, stride, w, groups)
	case narrow && rows == 3:
		projectAffine4x3(sums, x, stride, w, groups)
	case narrow:
		projectAffine4x4(sums, x, stride, w, groups)
	case rows == 1:
		projectAffine8x1(sums, x, stride, w, groups)
	case rows == 2:
		projectAffine8x2(sums, x, stride, w, groups)
	case rows == 3:
		projectAffine8x3(sums, x, stride, w, groups)
	default:
		projectAffine8x4(sums, x, stride, w, groups)
	}
}
