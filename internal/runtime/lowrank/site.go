package lowrank

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// The layout of a slot, which internal/gen/kernels/lowrank describes.
const (
	headerBytes  = 256
	stepRanks    = 16
	slabInputs   = 32
	panelOutputs = 32
	pieceBytes   = 512
	blockBytes   = 2 * pieceBytes
)

// Site is the matrices that one matmul multiplies an input by.
type Site struct {
	Inputs int
	// Outputs has the size of each of one to three parts. Stacked ones start at multiples of 4.
	Outputs []int
	// Interleaved has two parts of one size take turns, as dense.Interleave does.
	Interleaved bool
	// Width is the length of a row of results with its padding, a multiple of 4.
	Width int
}

func (s *Site) parts() int { return len(s.Outputs) }

func (s *Site) sides() int32 {
	if s.Interleaved {
		return 2
	}
	return 1
}

// Aligned reports whether each part starts a panel of the matmul.
func (s *Site) Aligned() bool {
	for _, end := range s.ends() {
		if end < s.Width && end%panelOutputs != 0 {
			return false
		}
	}
	return true
}

// ends returns where the results of each stacked part end.
func (s *Site) ends() [3]int {
	ends, end := [3]int{s.Width, s.Width, s.Width}, 0
	if !s.Interleaved {
		for part, size := range s.Outputs[:s.parts()-1] {
			end += size
			ends[part] = end
		}
	}
	return ends
}

// chunks returns the number of chunks of so many panels.
func (s *Site) chunks(chunkPanels int) (chunks int) {
	start := 0
	for _, end := range s.ends() {
		chunks, start = chunks+intmath.CeilDiv(end-start, chunkPanels*panelOutputs), end
	}
	return chunks
}

func (s *Site) partBytes() int { return intmath.CeilDiv(s.Inputs, slabInputs) * blockBytes }

func (s *Site) stepBytes() int { return s.parts()*s.partBytes() + s.chunks(1)*blockBytes }

// SlotBytes returns the room for pairs up to a rank.
func (s *Site) SlotBytes(rank int) int64 {
	return headerBytes + int64(intmath.CeilDiv(rank, stepRanks))*int64(s.stepBytes())
}

// Pack returns the start of a slot that holds a pair for each part.
func (s *Site) Pack(pairs ...model.Pair) []byte {
	rank := 0
	for i := range pairs {
		rank = max(rank, pairs[i].Rank())
	}
	slot := make([]byte, s.SlotBytes(rank))
	firstPanel := 0
	for part := range pairs {
		pair := &pairs[part]
		binary.LittleEndian.PutUint32(slot[4*part:], uint32(pair.Rank()))
		binary.LittleEndian.PutUint32(slot[16+4*part:], math.Float32bits(pair.Scale))
		if pair.Rank() > 0 {
			s.packDown(slot[headerBytes+part*s.partBytes():], &pair.Down)
			s.packUp(slot[headerBytes+s.parts()*s.partBytes()+firstPanel*blockBytes:], &pair.Up, part)
		}
		if !s.Interleaved {
			firstPanel += intmath.CeilDiv(s.Outputs[part], panelOutputs)
		}
	}
	return slot
}

func (s *Site) packDown(dst []byte, down *model.Matrix) {
	stepBytes := s.stepBytes()
	eachRow(down, func(rank int, values []float32) {
		line := dst[rank/stepRanks*stepBytes+rank%stepRanks*2*slabInputs:]
		for input, value := range values {
			binary.LittleEndian.PutUint16(line[input/slabInputs*blockBytes+2*(input%slabInputs):], half.BF16(value))
		}
	})
}

func (s *Site) packUp(dst []byte, up *model.Matrix, part int) {
	stepBytes := s.stepBytes()
	eachRow(up, func(output int, values []float32) {
		if s.Interleaved {
			output = 2*output + part
		}
		lanes := dst[output/panelOutputs*blockBytes+output%2*pieceBytes+output%panelOutputs/4*64+output/2%2*4:]
		for rank, value := range values {
			binary.LittleEndian.PutUint16(lanes[rank/stepRanks*stepBytes+rank%stepRanks/2*8+rank%2*2:], half.BF16(value))
		}
	})
}

func eachRow(m *model.Matrix, visit func(row int, values []float32)) {
	values := make([]float32, m.Cols)
	for row := range m.Rows {
		vec.Widen(values, m.Data[row*m.Cols*m.DType.Size():], m.DType)
		visit(row, values)
	}
}

// PairOf returns a plain train as a pair.
func PairOf(t *model.Train) model.Pair {
	return model.Pair{Down: transposed(t.Cores[0], t.In[0], t.Rank), Up: transposed(t.Cores[1], t.Rank, t.Out[1]), Scale: 1}
}

// transposed takes a core's elements as a matrix of the given size.
func transposed(core model.Matrix, rows, cols int) model.Matrix {
	core.Rows, core.Cols = rows, cols
	values := make([]float32, rows*cols)
	eachRow(&core, func(row int, line []float32) {
		for col, value := range line {
			values[col*rows+row] = value
		}
	})
	return model.Matrix{Rows: cols, Cols: rows, DType: model.F32, Data: vec.Bytes(values)}
}
