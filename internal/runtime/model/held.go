package model

import "slices"

// Holds reports whether an expert's matrices are here. A shard of whole experts has zero matrices for the other shards'.
func (e *Experts) Holds(expert int) bool { return e.Gate[expert].Rows > 0 }

// Held returns the run of experts that Holds.
func (e *Experts) Held() (first, count int) {
	first = slices.IndexFunc(e.Gate, func(m Matrix) bool { return m.Rows > 0 })
	for first >= 0 && first+count < len(e.Gate) && e.Holds(first+count) {
		count++
	}
	return max(first, 0), count
}
