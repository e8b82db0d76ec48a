package gpu

import (
	"fmt"
	"unsafe"

	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// leastLogitRows keeps Logits from reading the whole output projection for every few rows.
const leastLogitRows = 32

// logitRows is the number of rows whose logits the device holds at once.
func (b *Backend) logitRows() int { return max(b.limits.Sequences, min(b.limits.Rows, leastLogitRows)) }

// Logits fills dst with the logits of the last step's rows from first on. It projects
// them from the residual stream, as many at a time as the buffer for sampling holds.
func (b *Backend) Logits(first int, dst []float32) error {
	vocab := b.shape.Vocab
	if first < 0 || len(dst)%vocab != 0 || first+len(dst)/vocab > b.last.rows {
		return fmt.Errorf("%d logits from row %d on are not whole rows of %d within the last step's %d", len(dst), first, vocab, b.last.rows)
	}
	m := &b.buffers
	for len(dst) > 0 {
		p := pass{Backend: b, rows: min(len(dst)/vocab, b.logitRows()), demand: b.last.demand}
		p.groupSamples(first)
		p.project(m.residual.Add(4*int64(first)*int64(b.shape.Hidden)), 0)
		for row := 0; row < p.rows && p.err == nil; row++ {
			p.err = b.readFloats(dst[row*vocab:][:vocab], m.logits.Add(4*int64(row)*int64(sampler.LogitStride(vocab))))
		}
		if p.err != nil {
			return p.err
		}
		first, dst = first+p.rows, dst[p.rows*vocab:]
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
	return b.dev.Read(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(dst))), 4*len(dst)), src)
}
