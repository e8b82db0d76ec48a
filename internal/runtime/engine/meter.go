package engine

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// Meter adds up what the decode steps of one model's sequences read, over all layers and KV heads.
type Meter struct {
	model  *Model
	layers []model.Attention
	// whole is the tokens that the steps would have read with no selection or eviction.
	read, whole, compressedSides int64
	// kept is how many of the latest sequence's tokens the cache still has.
	kept, tokens int
}

// Meter returns one at zero.
func (m *Model) Meter() *Meter { return &Meter{model: m, layers: m.Config.Shape.Attention()} }

// Add counts a chunk of one token.
func (m *Meter) Add(chunk *batch.Chunk) {
	plan, position := m.model.Plan, chunk.Position()
	g := plan.Geometry
	m.kept, m.tokens = chunk.Start+1, position+1
	skipped := 0
	if first, end := plan.Sparsity.Old(g, chunk.Start); chunk.Picks > 0 {
		skipped = (end - first - chunk.Picks) * g.PageTokens
	}
	for i, layer := range m.layers {
		whole := g.Attended(position, layer.Window)
		for _, head := range plan.Heads[i] {
			seen := whole
			if layer.Window == 0 {
				seen = g.Attended(chunk.Start, 0)
			}
			if head.Selects {
				*seen.Of(g.Tiers - 1) -= skipped
			}
			m.read, m.whole = m.read+int64(total(seen)), m.whole+int64(total(whole))
			for tier, pair := range head.Tiers[:g.Tiers] {
				m.compressedSides += int64(compressedSides(pair) * seen.Cold[tier])
			}
		}
	}
}

// ReadShare is the tokens that were read, over those that all the context would have given.
func (m *Meter) ReadShare() float64 { return float64(m.read) / float64(m.whole) }

// KeptShare is the part of the latest sequence that layers with no window still hold.
func (m *Meter) KeptShare() float64 { return float64(m.kept) / float64(m.tokens) }

// Usage is that of the steps, and of the pages that the latest sequence holds. It has no Attended.
func (m *Meter) Usage() Usage {
	f := m.model.footprint()
	held := f.geometry.Held(m.kept)
	held.Sliding = f.geometry.Held(m.tokens).Sliding
	usage := f.usage(held, m.tokens)
	usage.Compressed = float64(m.compressedSides) / float64(2*m.read)
	return usage
}
