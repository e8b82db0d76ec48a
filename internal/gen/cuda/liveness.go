package cuda

import (
	"maps"
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// span is a stretch of the printed code, both ends included. Places are
// counted backwards from the kernel's end.
type span struct{ low, high int }

func overlap(a, b []span) bool {
	return slices.ContainsFunc(a, func(x span) bool {
		return slices.ContainsFunc(b, func(y span) bool { return x.low <= y.high && y.low <= x.high })
	})
}

// liveness finds the spans in which each value must stay in its variable.
type liveness struct {
	*flow
	spans map[*ir.Value][]span
	place int
	// open holds the values that are live here, and the place where each span ends.
	open map[*ir.Value]int
}

func liveSpans(body *ir.Block, f *flow) map[*ir.Value][]span {
	l := &liveness{flow: f, spans: map[*ir.Value][]span{}, open: map[*ir.Value]int{}}
	l.block(body, nil)
	return l.spans
}

func (l *liveness) read(values []*ir.Value) {
	l.place++
	for _, v := range l.leaves(values...) {
		if l.open[v] == 0 {
			l.open[v] = l.place
		}
	}
}

// write gives even an unused value a place, since it is still assigned.
func (l *liveness) write(values []*ir.Value) {
	l.read(values)
	for _, v := range values {
		l.spans[v] = append(l.spans[v], span{l.open[v], l.place})
		delete(l.open, v)
	}
}

// cut ends every open span at a jump, and returns the values that were live.
func (l *liveness) cut() []*ir.Value {
	live := slices.Collect(maps.Keys(l.open))
	l.write(live)
	return live
}

// block returns the values that are live on entry, given those that are live after it.
func (l *liveness) block(b *ir.Block, after []*ir.Value) []*ir.Value {
	l.read(slices.Concat(after, b.Yield))
	for _, in := range slices.Backward(b.Instrs) {
		if isExpression(in) && l.inlined[in.Results[0]] {
			continue
		}
		if in.Op.Tied > 0 {
			// The results are assigned before the other arguments are read.
			l.read(slices.Concat(in.Results, operands(in)))
		}
		l.write(in.Results)
		switch in.Op {
		case ir.If:
			live := l.cut()
			l.read(slices.Concat(l.block(in.Else, live), l.block(in.Body, live)))
		case ir.For:
			l.read(l.block(in.Body, slices.Concat(l.cut(), l.invariants(in))))
		}
		l.read(in.Args)
	}
	l.write(b.Params)
	return l.cut()
}

// invariants returns the values from outside a loop that it reads, which must outlast every iteration.
func (l *liveness) invariants(loop *ir.Instr) []*ir.Value {
	read := slices.Concat(operands(loop), loop.Body.Yield)
	loop.Body.Walk(func(in *ir.Instr) {
		read = append(read, in.Args...)
		for _, inner := range in.Blocks() {
			read = append(read, inner.Yield...)
		}
	})
	return slices.DeleteFunc(l.leaves(read...), func(v *ir.Value) bool {
		return slices.ContainsFunc(l.enclosing(l.defined[v]), func(s site) bool { return s.instr == loop })
	})
}
