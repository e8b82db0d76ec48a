package experts

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Rounds reports whether the experts multiply 8-bit activations.
func (c *Config) Rounds() bool { return model.TypeOf(c.Scheme).RoundsInputs() }

// Rounded returns where in the workspace Run leaves the 8-bit inputs of its two matmuls. With static
// scales both have a row for each pair, and otherwise the first has one for each row of X.
func (k *Kernels) Rounded() (first, second int64) {
	return int64(k.offsets.roundedX), int64(k.offsets.roundedGated)
}

// routesAlone reports whether a row's first matmul does its routing. A static scale must wait for that.
func (k *Kernels) routesAlone(rows int) bool { return rows == 1 && !k.Static }

// round replaces a product's activations with so many rows of codes, if the experts take those.
func (k *Kernels) round(p *dense.Product, to kernel.Ptr, rows int, picked dense.PickedScales) (err error) {
	if k.Rounds() {
		p.Rounded = to
		*p, err = k.rounder.Round(*p, rows, picked)
	}
	return err
}

// multiplyRouted is the first matmul, after the sorting. Each expert may have its own static scale.
func (k *Kernels) multiplyRouted(m *Mixture, w *workspace, p *dense.Product, tiles int) error {
	rows, sources := m.Rows, w.sources
	if k.Static {
		rows, sources = p.Rows, w.members
	}
	if err := k.round(p, w.roundedX, rows, dense.PickedScales{Picks: m.Picks, Scales: m.GateUpInputs, Sharers: k.Chosen}); err != nil {
		return err
	}
	return k.multiply(k.matmul(m.Rows), p, w, sources, tiles)
}
