// Package tile builds lane IR from ordinary Go. Go loops unroll; Builder.For
// and Builder.If become loops and branches of the kernel. Register tiles and
// their products sit on top of the scalar values.
package tile

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// Builder appends instructions to a kernel.
type Builder struct {
	kernel *ir.Kernel
	scopes []*scope
	vars   []*Var
	consts map[ir.Value]*ir.Value
	// made finds the instruction behind a value, for folding.
	made map[*ir.Value]*ir.Instr
}

type scope struct {
	block *ir.Block
	// pure remembers pure instructions, so that each is emitted once.
	pure map[pureKey]*ir.Instr
}

type pureKey struct {
	op   ir.Op
	args [4]*ir.Value
	imm  int
}

// Build runs body to fill k, whose name, family and launch shape are set, and
// returns it optimised and verified.
func Build(k ir.Kernel, body func(b *Builder)) (*ir.Kernel, error) {
	k.MinBlocks = max(k.MinBlocks, 1)
	b := &Builder{kernel: &k, consts: map[ir.Value]*ir.Value{}, made: map[*ir.Value]*ir.Instr{}}
	k.Body = &ir.Block{}
	b.within(k.Body, func() { body(b) })
	if err := ir.Optimize(&k); err != nil {
		return nil, err
	}
	return &k, nil
}

// BuildAll returns the kernel of each builder, and their names.
func BuildAll(builders ...func() (*ir.Kernel, error)) (names []string, kernels []*ir.Kernel, err error) {
	for _, build := range builders {
		k, err := build()
		if err != nil {
			return nil, nil, err
		}
		names, kernels = append(names, k.Name), append(kernels, k)
	}
	return names, kernels, nil
}

// Param declares the next kernel parameter. doc completes a sentence that
// starts with its name.
func (b *Builder) Param(name string, t ir.Type, doc string) Val {
	v := b.fresh(t, name)
	b.kernel.Params = append(b.kernel.Params, ir.Param{Value: v, Doc: doc})
	return Val{b, v}
}

// Shared reserves shared memory and returns its offset, a multiple of 16.
func (b *Builder) Shared(bytes int) int {
	offset := b.kernel.SharedBytes
	b.kernel.SharedBytes += (bytes + 15) &^ 15
	return offset
}

// Table returns the address of read-only data. Equal tables are stored once.
func (b *Builder) Table(name string, words []uint32) Val {
	i := slices.IndexFunc(b.kernel.Tables, func(t ir.Table) bool { return slices.Equal(t.Words, words) })
	if i < 0 {
		i = len(b.kernel.Tables)
		b.kernel.Tables = append(b.kernel.Tables, ir.Table{Name: name, Words: words})
	}
	return b.Emit(ir.TableAddr, i)[0]
}

// Note leaves a remark for the reader of the generated code.
func (b *Builder) Note(format string, args ...any) {
	b.append(&ir.Instr{Op: ir.Note, Text: fmt.Sprintf(format, args...)})
}

// Emit appends any op. An operand is a Val, a *Var or a Go constant.
func (b *Builder) Emit(op ir.Op, imm int, operands ...any) []Val {
	if len(operands) != len(op.In) {
		panic(fmt.Sprintf("tile: %s takes %d operands, not %d", op.Name, len(op.In), len(operands)))
	}
	in := &ir.Instr{Op: op, Imm: imm}
	for i, x := range operands {
		in.Args = append(in.Args, b.operand(x, op.In[i]).value)
	}
	if op.Class != ir.Pure {
		return b.wrap(b.define(in).Results)
	}
	if v := b.fold(in); v != nil {
		return []Val{{b, v}}
	}
	key := pureKey{op: op, imm: imm}
	copy(key.args[:], in.Args)
	for _, s := range b.scopes {
		if earlier := s.pure[key]; earlier != nil {
			return b.wrap(earlier.Results)
		}
	}
	b.scopes[len(b.scopes)-1].pure[key] = in
	return b.wrap(b.define(in).Results)
}

func (b *Builder) define(in *ir.Instr) *ir.Instr {
	for _, t := range in.Op.Out {
		v := b.fresh(t, "")
		in.Results = append(in.Results, v)
		b.made[v] = in
	}
	b.append(in)
	return in
}

func (b *Builder) append(in *ir.Instr) {
	block := b.scopes[len(b.scopes)-1].block
	block.Instrs = append(block.Instrs, in)
}

func (b *Builder) fresh(t ir.Type, name string) *ir.Value {
	b.kernel.Values++
	return &ir.Value{ID: b.kernel.Values - 1, Type: t, Name: name}
}

func (b *Builder) wrap(values []*ir.Value) []Val {
	vals := make([]Val, len(values))
	for i, v := range values {
		vals[i] = Val{b, v}
	}
	return vals
}

// within runs body with block as the current one. Variables that body declares end with it.
func (b *Builder) within(block *ir.Block, body func()) {
	vars := len(b.vars)
	b.scopes = append(b.scopes, &scope{block: block, pure: map[pureKey]*ir.Instr{}})
	body()
	b.scopes, b.vars = b.scopes[:len(b.scopes)-1], b.vars[:vars]
}

// Thread is the thread's index in its block.
func (b *Builder) Thread() Val { return b.op(ir.ThreadX).Named("thread") }

// Lane is the thread's index in its warp.
func (b *Builder) Lane() Val { return b.Thread().And(ir.WarpLanes - 1).Named("lane") }

// Warp is the warp's index in its block.
func (b *Builder) Warp() Val { return b.Thread().Div(ir.WarpLanes).Named("warp") }

// BlockX is the block's first index in the grid.
func (b *Builder) BlockX() Val { return b.op(ir.BlockX) }

// BlockY is the block's second index in the grid.
func (b *Builder) BlockY() Val { return b.op(ir.BlockY) }

// BlockZ is the block's third index in the grid.
func (b *Builder) BlockZ() Val { return b.op(ir.BlockZ) }

// Barrier waits for all threads of the block.
func (b *Builder) Barrier() { b.Emit(ir.Barrier, 0) }

// WarpBarrier waits for all lanes of the warp.
func (b *Builder) WarpBarrier() { b.Emit(ir.WarpBarrier, 0) }

// AwaitEarlier waits for the kernels before this one. ir.AwaitEarlier has the rules.
func (b *Builder) AwaitEarlier() { b.Emit(ir.AwaitEarlier, 0) }

// AdmitNext lets the next kernel start, once every block has done so.
func (b *Builder) AdmitNext() { b.Emit(ir.AdmitNext, 0) }

func (b *Builder) op(op ir.Op, operands ...any) Val { return b.Emit(op, 0, operands...)[0] }
