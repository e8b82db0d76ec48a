package dense

import (
	"cmp"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// Mix sets runs of Out to (Out + norm(X)) · Scale. Both are f32 [Rows][Stride], and may be the same.
type Mix struct {
	Out, X kernel.Ptr
	// A row starts with Runs runs of Width. Runs and Stride default to one run that fills it.
	Rows, Width, Runs, Stride int
	// Add keeps what Out holds.
	Add bool
	// Eps, unless zero, gives each run of X an RMS norm. Gains, if set, multiplies it.
	Eps   float32
	Gains kernel.Ptr
	// Scale defaults to one.
	Scale *float32
	// Next, if set, starts a norm of Out, which must be one run.
	Next Normed
	// Means, if set, is f32 [Rows], for a norm of one run that Parts devices share. Without Parts, it receives
	// the mean squares of X. With them, it holds the sums of those over the parts, which the norm then takes.
	Means kernel.Ptr
	Parts int
}

func flagsOf(set ...bool) (flags int32) {
	for bit, on := range set {
		if on {
			flags |= 1 << bit
		}
	}
	return flags
}

// Mix launches a mix.
func (k *Kernels) Mix(m Mix) error {
	scale := float32(1)
	if m.Scale != nil {
		scale = *m.Scale
	}
	return k.mix.Launch(kernel.Grid{X: m.Rows, Y: m.Runs}, generated.MixArgs{
		Out: m.Out, X: m.X, Gains: m.Gains, NextGains: m.Next.Gains.Data, Normed: m.Next.Values, Squares: m.Next.Squares,
		Width: int32(m.Width), Stride: int32(cmp.Or(m.Stride, m.Width*max(1, m.Runs))),
		Flags: flagsOf(m.Add, m.Eps != 0, m.Gains != 0, m.Next.Values != 0, m.Means != 0 && m.Parts == 0), Means: m.Means, Parts: int32(m.Parts),
		Eps: m.Eps, Scale: scale,
	})
}

// CapLogits turns each x of f32 [rows][width] into limit·tanh(x/limit).
func (k *Kernels) CapLogits(logits kernel.Ptr, rows, width int, limit float32) error {
	grid := kernel.Grid{X: rows, Y: intmath.CeilDiv(width, k.limit.Constants["tile_columns"])}
	return k.limit.Launch(grid, generated.CapLogitsArgs{Width: int32(width), Logits: logits, Limit: limit})
}

// Gating writes activation(Gates) · Inputs as bf16 [Rows][Width]. Gates is f32 [Rows][Width], and Inputs f32 [Rows][InputStride].
type Gating struct {
	Out, Gates, Inputs       kernel.Ptr
	Rows, Width, InputStride int
	GELU                     bool
}

// GateInputs launches a gating.
func (k *Kernels) GateInputs(g Gating) error {
	return k.gate.Launch(kernel.Grid{X: g.Rows, Y: intmath.CeilDiv(g.Width, k.gate.Constants["tile_columns"])}, generated.GateInputsArgs{
		Width: int32(g.Width), Out: g.Out, Gates: g.Gates, Inputs: g.Inputs, InputStride: int32(g.InputStride), Gelu: flagsOf(g.GELU),
	})
}
