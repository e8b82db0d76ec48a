package kvplan

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// WithWindows returns the plan in which those of these layers that have a window free their old
// pages. With no layers, all share one set of pools and hold every page. Results are the same.
func (p *Plan) WithWindows(layers []model.Attention) *Plan {
	other := *p
	other.Geometry = withWindows(p.Geometry, layers)
	return &other
}

func withWindows(g pages.Geometry, layers []model.Attention) pages.Geometry {
	windows := make([]int, len(layers))
	for i := range layers {
		windows[i] = layers[i].Window
	}
	return g.WithWindows(windows)
}

// CheckWindows refuses sliding pools that were made for other layers.
func (p *Plan) CheckWindows(layers []model.Attention) error {
	if g := p.Geometry; g != withWindows(g, nil) && g != withWindows(g, layers) {
		return fmt.Errorf("the page geometry %+v does not suit the layers' windows", g)
	}
	return nil
}
