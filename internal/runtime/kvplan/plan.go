// Package kvplan says how a model's KV cache is stored: which formats in which
// layer, KV head and tier, and with which calibration.
package kvplan

import (
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Plan is a checked plan for one model.
type Plan struct {
	Geometry pages.Geometry
	// Heads is by layer, then by KV head.
	Heads [][]Head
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
}

// Pair is a format for keys and one for values.
type Pair struct{ Keys, Values *kernel.Format }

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
}

// Calibration is by layer, then by KV head.
type Calibration [][]Moments
