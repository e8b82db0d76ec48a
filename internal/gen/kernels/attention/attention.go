// Package attention holds the attention algorithms, each written once for every
// format and shape. A layer runs append, then encode for the pages that filled,
// then decode and prefill, then merge for the partial results that they leave.
package attention

import (
	"math"

	"github.com/kerf/kerf/internal/gen/kernels/sparse"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Build returns the kernels that a plan's entry names.
func Build(a *plan.Attention) ([]*ir.Kernel, error) {
	builders := []func(*plan.Attention) (*ir.Kernel, error){
		buildAppend, buildEncode, buildRestore, buildDecode, buildPrefill, buildMerge,
		buildSummarise, buildBound, forAnyShape(sparse.Shortlist, a.Sparse.Shortlist),
	}
	if a.HopperPrefill != "" {
		builders = append(builders, buildHopperPrefill)
	}
	if a.Sparse.Compact != "" {
		builders = append(builders, buildForesee, forAnyShape(sparse.Compare, a.Sparse.Compare), forAnyShape(sparse.Compact, a.Sparse.Compact))
	}
	var kernels []*ir.Kernel
	for _, build := range builders {
		k, err := build(a)
		if err != nil {
			return nil, err
		}
		kernels = append(kernels, k)
	}
	return kernels, nil
}

func forAnyShape(build func(name string) (*ir.Kernel, error), name string) func(*plan.Attention) (*ir.Kernel, error) {
	return func(*plan.Attention) (*ir.Kernel, error) { return build(name) }
}

// lowest starts a running maximum. It is finite, so that the difference of two
// maxima is never NaN.
const lowest = -math.MaxFloat32

func halfOf(code kernel.Code) tile.Half {
	if code == kernel.BF16 {
		return tile.BF16
	}
	return tile.F16
}

func exp2(x tile.Val) tile.Val { return x.Apply(ir.Exp2) }

// capScores applies the soft cap, if there is one.
func capScores(b *tile.Builder, softcap tile.Val, scores []tile.Val) []tile.Val {
	vars := b.Vars("score", scores)
	capVars(b, softcap, vars)
	return tile.Values(vars)
}

func capVars(b *tile.Builder, softcap tile.Val, vars []*tile.Var) {
	b.If(softcap.Gt(0), func() {
		b.Note("Cap the scores: tanh x = 1 - 2 / (e^2x + 1).")
		rate := softcap.Apply(ir.Rcp).Mul(2 * math.Log2E)
		for _, score := range vars {
			score.Set(exp2(score.Mul(rate)).Add(1).Apply(ir.Rcp).Fma(softcap.Mul(-2), softcap))
		}
	})
}

func scaleAll(vars []*tile.Var, factor tile.Val) {
	for _, v := range vars {
		v.Set(v.Mul(factor))
	}
}

// record loads the i32 fields of element index in a list of 8-word records.
func record(list, index tile.Val, fields ...string) []tile.Val {
	address := list.At(index, 32)
	words := append(address.Load(0, 4), address.Load(16, 4)...)
	for i, name := range fields {
		words[i].Named("%s", name)
	}
	return words
}
