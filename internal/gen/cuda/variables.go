package cuda

import (
	"cmp"
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// variable is a C++ variable. It holds values that are never live at once.
type variable struct {
	values []*ir.Value
	spans  []span
	hint   string
	// fixed variables, the kernel's parameters and the loops' indices, hold one value.
	fixed bool
	// home is the instruction at which it is declared.
	home site
	// name is set by the declaration.
	name string
}

type variables struct {
	*flow
	spans   map[*ir.Value][]span
	byValue map[*ir.Value]*variable
	// declaredAt lists the variables by home.
	declaredAt map[*ir.Instr][]*variable
}

// coalesce shares variables among values, so that most moves need no statement
// and a running sum keeps its name from step to step.
func coalesce(k *ir.Kernel, f *flow) *variables {
	vs := &variables{
		flow: f, spans: liveSpans(k.Body, f),
		byValue: map[*ir.Value]*variable{}, declaredAt: map[*ir.Instr][]*variable{},
	}
	for _, p := range k.Params {
		vs.of(p.Value).fixed = true
	}
	k.Body.Walk(func(in *ir.Instr) {
		if in.Op == ir.For {
			vs.of(in.Body.Params[0]).fixed = true
			for _, m := range pair(in.Results, in.Body.Params[1:]) {
				vs.merge(vs.of(m.to), vs.of(m.from))
			}
		}
	})
	for _, m := range f.moves {
		vs.share(m.to, m.from)
	}
	k.Body.Walk(func(in *ir.Instr) {
		for _, m := range accumulations(in) {
			if f.uses[m.from] == 1 {
				vs.share(m.to, m.from)
			}
		}
	})
	for _, m := range f.moves {
		vs.shareSteps(m.from, vs.of(m.to))
	}
	vs.listDeclarations(k.Body)
	return vs
}

func (vs *variables) of(v *ir.Value) *variable {
	if vs.byValue[v] == nil {
		vs.byValue[v] = &variable{values: []*ir.Value{v}, spans: vs.spans[v], hint: v.Name, home: vs.defined[v]}
	}
	return vs.byValue[v]
}

// share gives two values one variable, unless that would lose a value, or the
// name of a y that is used for more than making x.
func (vs *variables) share(x, y *ir.Value) {
	if y.Const || vs.inlined[y] {
		return
	}
	a, b := vs.of(x), vs.of(y)
	twoNames := a.hint != "" && b.hint != "" && a.hint != b.hint && (len(b.values) > 1 || vs.uses[y] > 1)
	if a != b && !a.fixed && !b.fixed && !twoNames && !overlap(a.spans, b.spans) {
		vs.merge(a, b)
	}
}

func (vs *variables) merge(a, b *variable) {
	hint := cmp.Or(a.hint, b.hint)
	if len(a.values) < len(b.values) {
		a, b = b, a
	}
	a.values, a.spans = append(a.values, b.values...), append(a.spans, b.spans...)
	a.hint, a.home = hint, vs.commonSite(a.home, b.home)
	for _, v := range b.values {
		vs.byValue[v] = a
	}
}

// accumulations pairs the results of an op such as mma with the last arguments, which they update.
func accumulations(in *ir.Instr) []move {
	if in.Op.Tied > 0 {
		return entryMoves(in)
	}
	kept := len(in.Op.In) - len(in.Op.Out)
	if len(in.Op.Out) < 2 || kept < 0 || !slices.Equal(in.Op.In[kept:], in.Op.Out) {
		return nil
	}
	return pair(in.Results, in.Args[kept:])
}

// shareSteps puts in target the values by which an earlier value of target
// becomes v. It reports whether there is such a path.
func (vs *variables) shareSteps(v *ir.Value, target *variable) bool {
	in := vs.defined[v].instr
	if in == nil {
		return false
	}
	var earlier []*ir.Value
	if isExpression(in) {
		earlier = vs.leaves(in.Args...)
	}
	for _, m := range accumulations(in) {
		if m.to == v {
			earlier = vs.leaves(m.from)
		}
	}
	for _, step := range earlier {
		if step.Type != v.Type {
			continue
		}
		if vs.uses[step] == 1 && vs.shareSteps(step, target) || vs.of(step) == target {
			vs.share(target.values[0], step)
			return true
		}
	}
	return false
}

func (vs *variables) listDeclarations(body *ir.Block) {
	listed := map[*variable]bool{}
	body.Walk(func(in *ir.Instr) {
		for _, result := range in.Results {
			if v := vs.of(result); !listed[v] {
				listed[v] = true
				vs.declaredAt[v.home.instr] = append(vs.declaredAt[v.home.instr], v)
			}
		}
	})
}
