// Package lowrank builds the kernels in which each row picks its own weights from data: the
// rank of a tensor train, or the slot of an adapter. A chain kernel runs a whole train. A
// plain pair of matrices takes two kernels, shrink and expand.
package lowrank

import (
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of the flags parameter.
const (
	addFlag = 1 << iota
	scaleFlag
	rankFlag
)

// batch is the rows of a launch, and their ranks.
type batch struct {
	*tile.Builder
	ranks, rows, flags tile.Val
}

func batchParams(b *tile.Builder) *batch {
	return &batch{
		Builder: b,
		ranks:   b.Param("ranks", ir.Ptr, "is i32 [rows]; a row of rank 0 gives zeros"),
		rows:    b.Param("rows", ir.I32, "is the number of rows"),
		flags: b.Param("flags", ir.I32, "adds 1 to add to out, 2 to divide by the root mean square from x_squares, "+
			"and 4 to read ranks, without which every row has the top rank"),
	}
}

func (b *batch) has(flag int) tile.Val { return b.flags.And(flag).Ne(0) }

// rank returns a row's rank, which is at most top. It must follow AwaitEarlier.
func (b *batch) rank(row tile.Val, top int) tile.Val {
	rank := b.Var("rank", b.Int(top))
	b.If(b.has(rankFlag), func() { rank.Set(b.ranks.Word(row).Min(top)) })
	return rank.Val
}

// source is the activations.
type source struct {
	*batch
	x, squares, stride, eps tile.Val
}

func (b *batch) sourceParams() *source {
	return &source{
		batch:   b,
		x:       b.Param("x", ir.Ptr, "is the activations, bf16 [rows][x_stride]"),
		squares: b.Param("x_squares", ir.Ptr, "is the squares that were written with the activations"),
		stride:  b.Param("x_stride", ir.I32, "is the length of a row of x, a multiple of 8"),
		eps:     b.Param("eps", ir.F32, "is added to the mean square"),
	}
}

// row returns the address of a row's activations.
func (s *source) row(row tile.Val) tile.Val { return s.x.At(row, s.stride.Mul(2)).Named("x_row") }

// scales returns the factor of each row's results. A team of adjacent lanes works on the same rows.
func (s *source) scales(team int, rows ...tile.Val) []tile.Val {
	norm := dense.Norm{Builder: s.Builder, Squares: s.squares, Rows: s.rows, Channels: s.stride, Eps: s.eps}
	return norm.Scales(s.has(scaleFlag), team, rows...)
}

// target is where results go.
type target struct {
	*batch
	out, stride tile.Val
}

func (b *batch) targetParams() *target {
	return &target{
		batch:  b,
		out:    b.Param("out", ir.Ptr, "is the first result of the first row, f32"),
		stride: b.Param("out_stride", ir.I32, "is the number of floats from one row of out to the next"),
	}
}

// at returns the address of a column of a row.
func (t *target) at(row, column tile.Val) tile.Val {
	return t.out.At(row, t.stride.Mul(4)).At(column, 4)
}

// earlier returns what results are added to: 1, 2 or 4 floats, which are zeros unless the launch adds and they are inside.
func (t *target) earlier(at, inside tile.Val, count int) []tile.Val {
	return tile.Floats(loadWhere(t.Builder, "earlier", t.has(addFlag).And(inside), at, 0, count))
}

// loadWhere returns 1, 2 or 4 words, or zeros where the condition fails.
func loadWhere(b *tile.Builder, name string, wanted, at tile.Val, offset, words int) []tile.Val {
	vars := b.EqualVars(name, words, b.Int(0))
	b.If(wanted, func() { tile.Assign(vars, at.Load(offset, words)) })
	return tile.Values(vars)
}
