package dense

import (
	"fmt"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Rounder makes the 8-bit activations of a product.
type Rounder struct{ generated.RoundRows }

// LoadRounder returns a scheme's, or the zero Rounder if it takes bf16 activations.
func LoadRounder(dev kernel.Device, lib *kernel.Library, scheme kernel.Scheme) (Rounder, error) {
	l := schemeLoader(dev, lib, scheme)
	r := l.rounder()
	return r, l.err
}

func (l *loader) rounder() Rounder {
	if l.err != nil || l.decoder.Scheme == kernel.BlockFP8 {
		return Rounder{}
	}
	if k, info := l.lib.Kernel(l.decoder.Kernels["round"]), l.dev.Info(); k != nil && !k.RunsOn(info) {
		l.err = fmt.Errorf("%s needs a GPU with FP8 tensor cores (compute capability 8.9 or later), and %s has %d.%d; use an int8 checkpoint, or --device cpu",
			l.decoder.Scheme, info.Name, info.Capability/10, info.Capability%10)
	}
	return Rounder{load(l, generated.LoadRoundRows, "round")}
}

// RoundedBytes returns the size of Product.Rounded, which holds the codes in rows that are padded to 16, and then an f32 factor for each row.
func RoundedBytes(rows, inputs int) int64 {
	return int64(rows) * int64(intmath.RoundUp(inputs, vectorBytes)+4)
}

// PickedScales gives each row of codes a static scale of its own, if Scales is set.
type PickedScales struct {
	// Picks is i32, with an index in Scales for each row of codes. Sharers of those come from each row of X.
	Picks, Scales kernel.Ptr
	Sharers       int
}

// Round launches the rounding of X into so many rows of Rounded. It returns the product as a matmul's
// kernel takes it: with codes for X, factors for Squares, and Inputs counted in pairs.
func (r Rounder) Round(p Product, rows int, picked PickedScales) (Product, error) {
	padded := intmath.RoundUp(p.Weights.Inputs, vectorBytes)
	a := generated.RoundRowsArgs{
		Codes: p.Rounded, Factors: p.Rounded.Add(int64(rows) * int64(padded)), X: p.X, Squares: p.Squares, Normed: p.flags() & scaleFlag,
		Inputs: int32(p.Weights.Inputs), Eps: p.Eps, StaticScale: p.Weights.InputScale, Sharers: 1,
	}
	if picked.Scales != 0 {
		a.StaticScale, a.Picks, a.PickedScales, a.Sharers = -1, picked.Picks, picked.Scales, int32(picked.Sharers)
	}
	p.X, p.Squares, p.Weights.Inputs = a.Codes, a.Factors, padded/2
	return p, r.Launch(kernel.Grid{X: rows}, a)
}

// Round is the first part of Matmul, for weights that round their inputs.
func (k *Kernels) Round(p Product) (Product, error) {
	return k.scheme.round.Round(p, p.Rows, PickedScales{})
}
