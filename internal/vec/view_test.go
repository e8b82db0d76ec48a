package vec

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestViewsCopyNothingUntilCompacted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 200 {
		whole := Matrix{Rows: 1 + random.IntN(80), Cols: 1 + random.IntN(80), DType: []DType{F32, BF16}[trial%2]}
		width, transposed := whole.DType.Size(), trial%4 >= 2
		whole.Data = make([]byte, whole.Rows*whole.Cols*width)
		m, top, left := whole, 0, 0
		if transposed {
			m = m.Transposed()
		}
		for range 2 {
			row, col := random.IntN(m.Rows), random.IntN(m.Cols)
			m, top, left = m.Columns(col, 1+random.IntN(m.Cols-col)).Band(row, 1+random.IntN(m.Rows)), top+row, left+col
		}
		// The data comes only now, so a view that had copied it would hold zeros.
		for i := range whole.Data {
			whole.Data[i] = byte(random.Uint32())
		}
		var want []byte
		for i := range m.Rows * m.Cols {
			row, col := top+i/m.Cols, left+i%m.Cols
			if transposed {
				row, col = col, row
			}
			want = append(want, whole.Data[(row*whole.Cols+col)*width:][:width]...)
		}
		if got := m.Compact(); got.IsView() || !bytes.Equal(got.Data, want) {
			t.Fatalf("trial %d: the %d×%d view at (%d, %d) has other data", trial, m.Rows, m.Cols, top, left)
		}
	}
}
