package gpu

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// leastLogitRows keeps Logits from reading the whole output projection for every few rows.
const leastLogitRows = 32

// logitRows is the number of rows whose logits the device holds at once.
func (b *Backend) logitRows() int { return max(b.limits.Sequences, min(b.limits.Rows, leastLogitRows)) }

// Logits fills dst with the logits of the last step's rows from first on. It projects
// them from the residual stream, as many at a time as the buffer for sampling holds.
func (b *Backend) Logits(first int, dst []float32) error { return b.logits(first, len(dst), dst) }

// ShareLogits does a shard's part while another rank is asked for the Logits of some rows.
func (b *Backend) ShareLogits(first, rows int) error { return b.logits(first, rows*b.shape.Vocab, nil) }

// logits computes count of them, and reads them unless dst is nil.
func (b *Backend) logits(first, count int, dst []float32) error {
	m, vocab := &b.buffers, b.shape.Vocab
	if err := backend.CheckLogits(first, count, vocab, b.last.rows); err != nil {
		return err
	}
	for end := first + count/vocab; first < end; first += b.logitRows() {
		p := pass{Backend: b, rows: min(end-first, b.logitRows()), demand: b.last.demand}
		p.groupSamples(first)
		p.project(m.residual.Add(4*int64(first)*int64(b.shape.Hidden)), 0)
		for row := 0; row < p.rows && dst != nil && p.err == nil; row++ {
			p.err, dst = b.readFloats(dst[:vocab], m.logits.Add(4*int64(row)*int64(sampler.LogitStride(vocab)))), dst[vocab:]
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}

// groupSamples sorts some of the last step's rows by adapter, in the place of its inputs.
func (p *pass) groupSamples(first int) {
	if a := &p.adapters; p.reach >= p.weights.head.reach {
		a.grouper.Write(p.inputs, a.ofRow[first:][:p.rows], a.kinds())
		p.err = p.dev.Write(p.buffers.inputs, p.inputs[:lowrank.GroupsBytes(p.rows, a.kinds())])
	}
}

func (b *Backend) readFloats(dst []float32, src kernel.Ptr) error {
	return b.dev.Read(vec.Bytes(dst), src)
}
