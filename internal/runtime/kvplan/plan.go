// Package kvplan says how a model's KV cache is stored: which formats in which
// layer, KV head and tier, and with which calibration.
package kvplan

import (
	"iter"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Plan is a checked plan for one model.
type Plan struct {
	Geometry pages.Geometry
	Sparsity pages.Sparsity
	// Heads is by layer, then by KV head.
	Heads [][]Head
	// FirstHeads is nil but in a shard's plan, where it has the whole model's number for each layer's first KV head.
	FirstHeads []int
}

// HeadNumber returns the whole model's number for one of a layer's Heads.
func (p *Plan) HeadNumber(layer, head int) int {
	if p.FirstHeads == nil {
		return head
	}
	return p.FirstHeads[layer] + head
}

// Pairs yields the formats of every head and tier, with the layer's number.
func (p *Plan) Pairs() iter.Seq2[int, Pair] {
	return func(yield func(int, Pair) bool) {
		for layer, heads := range p.Heads {
			for _, head := range heads {
				for _, pair := range head.Tiers {
					if !yield(layer, pair) {
						return
					}
				}
			}
		}
	}
}

// Head is the storage of one KV head in one layer.
type Head struct {
	// Tiers has the formats of each cold tier, the youngest first, and one element
	// for the exact cache. The last one's transforms make the exact pages, and the
	// others encode those same numbers, whatever transforms they name. All have the
	// same exact codes, and only the last may be Calibrated.
	Tiers []Pair
	// Map is nil when the head is not calibrated.
	Map *KeyMap
	// Selects says that the head keeps a summary of each old page, and reads only those that it picks.
	Selects bool
	// Outlooks has one for each query head of the whole group, if tokens are evicted by their scores.
	Outlooks []Outlook
}

// Outlook is what one query head is expected to ask of its keys. A key's score is its product
// with Query, turned by RoPE to the present position, plus the lengths of its pairs of channels
// times Spread. A KV head keeps the tokens whose standard score is highest for any of its queries.
//
// With n frequencies, pair i is channels i and n+i. From n on it is 2i and 2i+1, which never turn.
// Both fields include the layer's RopeScale, so the turn is a pure one.
type Outlook struct {
	// Query is the head's centre before RoPE, averaged over its turns by each future distance.
	Query []float32
	// Spread is, for each pair, the mean of the query's length less the length of its mean.
	Spread []float32
}

// Coldest returns the formats whose transforms the head uses.
func (h *Head) Coldest() Pair { return h.Tiers[len(h.Tiers)-1] }

// KeyMap is applied after RoPE and before the format's rotation. A key k becomes
// (k - Mean)·Keys and a query q becomes q·Queries, as row vectors times row-major
// square matrices. Keys·Queriesᵀ is the identity, so scores only move by a
// constant for each query. Mean is zero in a layer with a soft cap.
type KeyMap struct{ Mean, Keys, Queries []float32 }

// Moments is what calibration saw of one KV head, after RoPE.
type Moments struct {
	Mean []float32
	// Keys is the keys' covariance, and Queries the mean of q·qᵀ over the head's group.
	Keys, Queries []float32
	// Centres is the mean of each query head of the group before RoPE, and Lengths the mean
	// length of each of its pairs of channels. A calibration may lack both.
	Centres, Lengths []float32
}

// Calibration is by layer, then by KV head.
type Calibration [][]Moments
