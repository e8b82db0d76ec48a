package tile

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// Var is a variable. Its Val is the current value; loops and branches carry it.
type Var struct {
	Val
	name string
}

// Var declares a variable for the rest of the current block.
func (b *Builder) Var(name string, initial Val) *Var {
	v := &Var{Val: initial, name: name}
	b.vars = append(b.vars, v)
	return v
}

// Vars declares a numbered variable for each initial value.
func (b *Builder) Vars(name string, initial []Val) []*Var {
	vars := make([]*Var, len(initial))
	for i, x := range initial {
		vars[i] = b.Var(fmt.Sprintf("%s%d", name, i), x)
	}
	return vars
}

// EqualVars declares n numbered variables with one initial value.
func (b *Builder) EqualVars(name string, n int, initial Val) []*Var {
	return b.Vars(name, slices.Repeat([]Val{initial}, n))
}

// Set assigns to the variable.
func (v *Var) Set(x any) { v.Val = v.b.operand(x, v.Type()) }

// Values returns the current values of the variables.
func Values(vars []*Var) []Val {
	vals := make([]Val, len(vars))
	for i, v := range vars {
		vals[i] = v.Val
	}
	return vals
}

// Assign sets each variable to its value.
func Assign(vars []*Var, vals []Val) {
	for i, v := range vars {
		v.Set(vals[i])
	}
}

// For loops over start, start+step, … while the index is below end.
func (b *Builder) For(name string, start, end, step any, body func(index Val)) {
	loop := &ir.Instr{Op: ir.For, Body: &ir.Block{Params: []*ir.Value{b.fresh(ir.I32, name)}}}
	for _, bound := range []any{start, end, step} {
		loop.Args = append(loop.Args, b.operand(bound, ir.I32).value)
	}
	before := Values(b.vars)
	for _, v := range b.vars {
		loop.Args = append(loop.Args, v.value)
		v.value = b.fresh(v.Type(), v.name)
		loop.Body.Params = append(loop.Body.Params, v.value)
	}
	b.within(loop.Body, func() { body(Val{b, loop.Body.Params[0]}) })
	for i, v := range b.vars {
		result := b.fresh(v.Type(), v.name)
		loop.Body.Yield, loop.Results = append(loop.Body.Yield, v.value), append(loop.Results, result)
		if v.value == loop.Body.Params[i+1] {
			result = before[i].value
		}
		v.value = result
	}
	b.append(loop)
}

// If runs body in the lanes where cond holds.
func (b *Builder) If(cond Val, body func()) { b.IfElse(cond, body, func() {}) }

// IfElse runs then in the lanes where cond holds, and otherwise in the rest.
func (b *Builder) IfElse(cond Val, then, otherwise func()) {
	branch := &ir.Instr{Op: ir.If, Args: []*ir.Value{cond.value}, Body: &ir.Block{}, Else: &ir.Block{}}
	before := Values(b.vars)
	b.within(branch.Body, then)
	taken := Values(b.vars)
	Assign(b.vars, before)
	b.within(branch.Else, otherwise)
	for i, v := range b.vars {
		if v.value == taken[i].value {
			continue
		}
		branch.Body.Yield = append(branch.Body.Yield, taken[i].value)
		branch.Else.Yield = append(branch.Else.Yield, v.value)
		v.value = b.fresh(v.Type(), v.name)
		branch.Results = append(branch.Results, v.value)
	}
	b.append(branch)
}
