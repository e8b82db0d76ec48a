package model

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// scaleBlock is the side of a block of BlockFP8 weights.
const scaleBlock = 128

var schemeTypes = map[kernel.Scheme]DType{kernel.W8A8Int8: vec.Int8, kernel.W8A8FP8: vec.FP8, kernel.BlockFP8: vec.BlockFP8}

// TypeOf returns the type of a scheme's matrices, or zero if there is no such scheme.
func TypeOf(scheme kernel.Scheme) DType { return schemeTypes[scheme] }

// scaleGrid returns a matrix's scales without their values, and how many there are.
func scaleGrid(m Matrix) (*vec.Scales, int) {
	s := &vec.Scales{BlockRows: 1, BlockCols: m.Cols, Across: 1}
	if m.DType == vec.BlockFP8 {
		s = &vec.Scales{BlockRows: scaleBlock, BlockCols: scaleBlock, Across: (m.Cols + scaleBlock - 1) / scaleBlock}
	}
	return s, (m.Rows + s.BlockRows - 1) / s.BlockRows * s.Across
}

// SeedCodes turns matrices into seeded ones of a scaled type, whose weights have about this deviation.
// They are windows of one buffer. An input scale of zero is dynamic.
func SeedCodes(matrices []*Matrix, dtype DType, deviation float64, input float32, seed uint64) {
	random, largest := rand.New(rand.NewPCG(seed, uint64(dtype))), 0
	for _, m := range matrices {
		largest = max(largest, m.Rows*m.Cols)
	}
	spread := float64(dtype.Reach()) / 3
	var quantiles [256]byte
	for i := range quantiles {
		quantiles[i] = dtype.Code(float32(spread * math.Sqrt2 * math.Erfinv((float64(i)-127.5)/128)))
	}
	buffer := make([]byte, (largest+windowSlack)/8*8)
	for i := 0; i < len(buffer); i += 8 {
		binary.LittleEndian.PutUint64(buffer[i:], random.Uint64())
	}
	for i, x := range buffer {
		buffer[i] = quantiles[x]
	}
	for _, m := range matrices {
		size := m.Rows * m.Cols
		start := windowAlign * random.IntN((len(buffer)-size)/windowAlign)
		m.DType, m.Data = dtype, buffer[start:start+size:start+size]
		scales, count := scaleGrid(*m)
		for range count {
			scales.Values = append(scales.Values, float32(deviation/spread*(0.75+random.Float64()/2)))
		}
		m.Scales, scales.Input = scales, input
	}
}
