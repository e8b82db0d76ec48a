package gpu

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// hasGiven reports whether a step brings vectors of its own. Their copies fall between its launches, so it has no graph.
func hasGiven(step *batch.Step) bool {
	return slices.ContainsFunc(step.Chunks, func(c batch.Chunk) bool {
		return slices.ContainsFunc(c.Given, func(g batch.Given) bool { return g.Embedding != nil || len(g.Features) > 0 })
	})
}

// writeGiven copies one vector of each row that has it to that row of a buffer.
func (p *pass) writeGiven(to kernel.Ptr, vector func(*batch.Given) []float32) {
	first := 0
	for i := range p.given.Chunks {
		chunk := &p.given.Chunks[i]
		for j := range chunk.Given {
			if v := vector(&chunk.Given[j]); v != nil && p.err == nil {
				p.err = p.dev.Write(to.Add(4*int64(first+j)*int64(p.shape.Hidden)), vec.Bytes(v))
			}
		}
		first += len(chunk.Tokens)
	}
}

func (p *pass) giveEmbeddings() {
	if p.given != nil {
		p.writeGiven(p.buffers.residual, func(g *batch.Given) []float32 { return g.Embedding })
		p.renorm(p.normBefore(0))
	}
}

func (p *pass) addFeatures(layer int, next dense.Normed) {
	if p.given == nil || layer >= p.shape.Deepstack || p.err != nil {
		return
	}
	p.err = p.dev.Fill(p.buffers.update, 4*int64(p.rows)*int64(p.shape.Hidden), 0)
	p.writeGiven(p.buffers.update, func(g *batch.Given) []float32 {
		if layer >= len(g.Features) {
			return nil
		}
		return g.Features[layer]
	})
	p.join(ending{next: next})
}
