package kvplan

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Uniform returns the plan with one pair of formats everywhere.
func Uniform(layers []model.Attention, pair Pair, pageTokens int) (*Plan, error) {
	if pair.Keys.Calibrated() {
		return nil, fmt.Errorf("%s needs calibration; run `kerf calibrate`", pair.Keys.Name)
	}
	plan := &Plan{Geometry: pages.DefaultGeometry(pageTokens, pair.Keys.Compressed() || pair.Values.Compressed())}
	for _, layer := range layers {
		heads := make([]Head, layer.KVHeads)
		for i := range heads {
			heads[i].Tiers = []Pair{pair}
		}
		plan.Heads = append(plan.Heads, heads)
	}
	return plan, nil
}
