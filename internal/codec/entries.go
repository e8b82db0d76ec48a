package codec

import (
	"math"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// encodeEntries serves codebooks and tables. It leaves the indices in s.
func (p *part) encodeEntries(packed []byte, y vec.Grid, s *Scratch) {
	points, entries := s.points[:p.tokens*p.Channels], p.Entries
	for i := range p.spanCount() {
		sp := p.spanOf(y, i)
		p.normalize(points[sp.first:], sp.y)
	}
	if p.Code == kernel.Table {
		entries = s.fitTable(points, p.Entries)
		Round(p.tableCode(), entries)
		putFloats(packed[p.table:], p.tableCode(), entries)
	}
	s.choose(points, entries, p.Dims)
	if p.Scale == kernel.NoScale {
		return
	}
	for i := range p.spanCount() {
		sp := p.spanOf(y, i)
		putNumber(packed[p.scales+sp.number:], p.fitScale(sp.y, s.indices[sp.first/p.Dims:][:len(sp.y)/p.Dims], entries))
	}
}

func (p *part) tableCode() kernel.Code {
	if p.keys {
		return kernel.F16
	}
	return kernel.BF16
}

// normalize writes y/rms(y), or y if there is no scale.
func (p *part) normalize(dst, y []float32) {
	squares, inverse := 0.0, 1.0
	for _, v := range y {
		squares += float64(v) * float64(v)
	}
	if p.Scale != kernel.NoScale && squares > 0 {
		inverse = math.Sqrt(float64(len(y)) / squares)
	}
	for d, v := range y {
		dst[d] = float32(float64(v) * inverse)
	}
}

func (p *part) fitScale(y []float32, indices []uint8, entries []float32) float32 {
	var yy, yq, qq float64
	for run, index := range indices {
		for d, entry := range entries[int(index)*p.Dims:][:p.Dims] {
			v, q := float64(y[run*p.Dims+d]), float64(entry)
			yy, yq, qq = yy+v*v, yq+v*q, qq+q*q
		}
	}
	dividend, divisor := yq, qq
	if p.keys {
		dividend, divisor = yy, yq
	}
	if divisor <= 0 {
		return 0
	}
	return float32(dividend / divisor)
}

// choose sets the indices to the entry nearest each run of dims points.
func (s *Scratch) choose(points, entries []float32, dims int) {
	for first := 0; first < len(points)/dims; first += vec.Block {
		group := points[first*dims:][:vec.Block*dims]
		if dims > 1 {
			for d := range dims {
				for j := range vec.Block {
					s.group[d*vec.Block+j] = group[j*dims+d]
				}
			}
			group = s.group[:]
		}
		s.ops.Nearest(&s.nearest, group, entries, dims)
		for j, index := range &s.nearest {
			s.indices[first+j] = uint8(index)
		}
	}
}

// fitTable runs Lloyd's algorithm from entries that suit a mean of 0 and a deviation of 1.
func (s *Scratch) fitTable(points, start []float32) []float32 {
	var mean, variance float64
	for _, v := range points {
		mean += float64(v)
	}
	mean /= float64(len(points))
	for _, v := range points {
		variance += (float64(v) - mean) * (float64(v) - mean)
	}
	entries, deviation := s.entries[:len(start)], math.Sqrt(variance/float64(len(points)))
	for e, v := range start {
		entries[e] = float32(mean + deviation*float64(v))
	}
	for range kernel.TableRounds {
		s.choose(points, entries, 1)
		var sums, counts [maxEntries]float64
		for i, index := range s.indices[:len(points)] {
			sums[index] += float64(points[i])
			counts[index]++
		}
		for e := range entries {
			if counts[e] > 0 {
				entries[e] = float32(sums[e] / counts[e])
			}
		}
	}
	return entries
}
