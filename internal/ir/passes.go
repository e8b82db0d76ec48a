package ir

import (
	"fmt"
	"slices"
)

var passes = []struct {
	name string
	run  func(*Kernel)
}{
	{"build", func(*Kernel) {}},
	{"forward", forwardUnchanged},
	{"prune", pruneDead},
	{"renumber", renumber},
}

// Optimize runs the passes, and verifies the kernel after each.
func Optimize(k *Kernel) error {
	for _, pass := range passes {
		pass.run(k)
		if err := Verify(k); err != nil {
			return fmt.Errorf("after %s: %w", pass.name, err)
		}
	}
	return nil
}

// forwardUnchanged replaces a loop-carried value that the loop never changes
// by its initial value.
func forwardUnchanged(k *Kernel) {
	same := map[*Value]*Value{}
	resolve := func(values []*Value) {
		for i := range values {
			for same[values[i]] != nil {
				values[i] = same[values[i]]
			}
		}
	}
	var visit func(b *Block)
	visit = func(b *Block) {
		for _, in := range b.Instrs {
			resolve(in.Args)
			for _, inner := range in.Blocks() {
				visit(inner)
			}
			if in.Op != For {
				continue
			}
			for i, result := range in.Results {
				if carried := in.Body.Params[i+1]; in.Body.Yield[i] == carried {
					same[carried], same[result] = in.Args[i+3], in.Args[i+3]
				}
			}
		}
		resolve(b.Yield)
	}
	for known := -1; known != len(same); {
		known = len(same)
		visit(k.Body)
	}
}

// pruneDead drops the instructions and carried values that no effect needs.
func pruneDead(k *Kernel) {
	live := liveness{values: map[*Value]bool{}}
	for live.grew = true; live.grew; {
		live.grew = false
		live.block(k.Body)
	}
	live.sweep(k.Body)
}

type liveness struct {
	values map[*Value]bool
	grew   bool
}

func (l *liveness) mark(values ...*Value) {
	for _, v := range values {
		if !l.values[v] {
			l.values[v], l.grew = true, true
		}
	}
}

// keeps reports whether result i of a control op is needed.
func (l *liveness) keeps(in *Instr, i int) bool {
	return l.values[in.Results[i]] || in.Op == For && l.values[in.Body.Params[i+1]]
}

func (l *liveness) needs(in *Instr) bool {
	needed := in.Op.Class == Effect || slices.ContainsFunc(in.Results, func(v *Value) bool { return l.values[v] })
	for _, inner := range in.Blocks() {
		needed = needed || slices.ContainsFunc(inner.Instrs, l.needs)
	}
	return needed
}

func (l *liveness) block(b *Block) {
	for _, in := range slices.Backward(b.Instrs) {
		if !l.needs(in) {
			continue
		}
		if in.Op.Class != Control {
			l.mark(in.Args...)
			continue
		}
		l.mark(in.Args[:len(in.Args)-carriedArgs(in)]...)
		for i := range in.Results {
			if !l.keeps(in, i) {
				continue
			}
			for _, inner := range in.Blocks() {
				l.mark(inner.Yield[i])
			}
			if in.Op == For {
				l.mark(in.Args[i+3])
			}
		}
		for _, inner := range in.Blocks() {
			l.block(inner)
		}
	}
}

func carriedArgs(in *Instr) int {
	if in.Op == For {
		return len(in.Results)
	}
	return 0
}

func (l *liveness) sweep(b *Block) {
	b.Instrs = slices.DeleteFunc(b.Instrs, func(in *Instr) bool { return !l.needs(in) })
	for _, in := range b.Instrs {
		if in.Op.Class != Control {
			continue
		}
		for i := len(in.Results) - 1; i >= 0; i-- {
			if !l.keeps(in, i) {
				dropResult(in, i)
			}
		}
		for _, inner := range in.Blocks() {
			l.sweep(inner)
		}
	}
}

func dropResult(in *Instr, i int) {
	in.Results = slices.Delete(in.Results, i, i+1)
	for _, inner := range in.Blocks() {
		inner.Yield = slices.Delete(inner.Yield, i, i+1)
	}
	if in.Op == For {
		in.Args = slices.Delete(in.Args, i+3, i+4)
		in.Body.Params = slices.Delete(in.Body.Params, i+1, i+2)
	}
}

// renumber makes IDs dense and ordered, so that printed output is stable.
func renumber(k *Kernel) {
	k.Values = 0
	number := func(values ...*Value) {
		for _, v := range values {
			v.ID = k.Values
			k.Values++
		}
	}
	for _, p := range k.Params {
		number(p.Value)
	}
	k.Body.Walk(func(in *Instr) {
		number(in.Results...)
		for _, inner := range in.Blocks() {
			number(inner.Params...)
		}
	})
}
