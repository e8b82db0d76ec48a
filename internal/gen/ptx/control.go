package ptx

import (
	"fmt"

	ll "github.com/llir/llvm/ir"
	"github.com/llir/llvm/ir/enum"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
)

// edge is a way into a basic block, and the values that come along it.
type edge struct {
	from   *ll.Block
	values []value.Value
}

func (l *lowering) newBlock(role string) *ll.Block {
	l.blocks++
	return ll.NewBlock(fmt.Sprintf("%s%d", role, l.blocks))
}

func (l *lowering) enter(b *ll.Block) {
	b.Parent, l.block = l.function, b
	l.function.Blocks = append(l.function.Blocks, b)
}

func (l *lowering) lowerBlock(b *ir.Block) edge {
	for _, in := range b.Instrs {
		switch in.Op {
		case ir.Note:
		case ir.For:
			l.loop(in)
		case ir.If:
			l.branch(in)
		default:
			for i, result := range l.instr(in) {
				l.define(in.Results[i], result)
			}
		}
	}
	return edge{l.block, l.useAll(b.Yield)}
}

// join defines each value by a phi over the edges.
func (l *lowering) join(values []*ir.Value, edges ...edge) []*ll.InstPhi {
	phis := make([]*ll.InstPhi, len(values))
	for i, v := range values {
		incoming := make([]*ll.Incoming, len(edges))
		for j, e := range edges {
			incoming[j] = ll.NewIncoming(e.values[i], e.from)
		}
		phis[i] = l.block.NewPhi(incoming...)
		l.define(v, phis[i])
	}
	return phis
}

// loop tests once before the body and then at its end, which costs one branch
// an iteration. llc does not rotate loops itself.
func (l *lowering) loop(in *ir.Instr) {
	args := l.useAll(in.Args)
	start, end, step := args[0], args[1], args[2]
	body, done := l.newBlock("loop"), l.newBlock("done")
	skipped := edge{l.block, args[3:]}
	l.block.NewCondBr(l.block.NewICmp(enum.IPredSLT, start, end), body, done)

	l.enter(body)
	phis := l.join(in.Body.Params, edge{skipped.from, append([]value.Value{start}, skipped.values...)})
	last := l.lowerBlock(in.Body)
	next := l.block.NewAdd(phis[0], step)
	for i, v := range append([]value.Value{next}, last.values...) {
		phis[i].Incs = append(phis[i].Incs, ll.NewIncoming(v, last.from))
	}
	l.block.NewCondBr(l.block.NewICmp(enum.IPredSLT, next, end), body, done)

	l.enter(done)
	l.join(in.Results, skipped, last)
}

func (l *lowering) branch(in *ir.Instr) {
	arms := []*ll.Block{l.newBlock("then"), l.newBlock("else")}
	done := l.newBlock("done")
	l.block.NewCondBr(l.use(in.Args[0]), arms[0], arms[1])
	var edges []edge
	for i, inner := range in.Blocks() {
		l.enter(arms[i])
		edges = append(edges, l.lowerBlock(inner))
		l.block.NewBr(done)
	}
	l.enter(done)
	l.join(in.Results, edges...)
}
