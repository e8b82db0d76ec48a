package cuda

import (
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// expressionWidth bounds the estimated length of an expression, to leave room for its statement.
const expressionWidth = 72

// site is an instruction and the block that it is in.
type site struct {
	block *ir.Block
	instr *ir.Instr
}

// move is an assignment that a loop, a branch or a tied argument implies.
type move struct{ to, from *ir.Value }

// flow is what the printer knows of how values travel.
type flow struct {
	// defined gives the site of every value but the kernel's parameters. That
	// of a loop's parameters is the loop.
	defined map[*ir.Value]site
	holder  map[*ir.Block]site
	uses    map[*ir.Value]int
	moves   []move
	// inlined values are printed where they are used, and have no variable.
	inlined map[*ir.Value]bool
	// added values may reach a float addition unchanged, so nvcc could fuse them into it.
	added map[*ir.Value]bool
}

func analyse(k *ir.Kernel) *flow {
	f := &flow{
		defined: map[*ir.Value]site{}, holder: map[*ir.Block]site{},
		uses: map[*ir.Value]int{}, inlined: map[*ir.Value]bool{}, added: map[*ir.Value]bool{},
	}
	f.record(k.Body)
	f.inline(k.Body, map[*ir.Value]int{})
	f.findAdded(k.Body)
	return f
}

func (f *flow) record(b *ir.Block) {
	for _, in := range b.Instrs {
		here := site{b, in}
		for _, v := range in.Results {
			f.defined[v] = here
		}
		for _, v := range in.Args {
			f.uses[v]++
		}
		for _, inner := range in.Blocks() {
			f.holder[inner] = here
			for _, v := range inner.Params {
				f.defined[v] = here
			}
			f.record(inner)
			f.moves = append(f.moves, pair(in.Results, inner.Yield)...)
		}
		f.moves = append(f.moves, entryMoves(in)...)
	}
	for _, v := range b.Yield {
		f.uses[v]++
	}
}

func pair(to, from []*ir.Value) []move {
	moves := make([]move, len(to))
	for i := range to {
		moves[i] = move{to[i], from[i]}
	}
	return moves
}

// operands returns the arguments that are printed as expressions: all but
// a loop's initial values and the tied ones.
func operands(in *ir.Instr) []*ir.Value {
	if in.Op == ir.For {
		return in.Args[:3]
	}
	return in.Args[in.Op.Tied:]
}

// entryMoves returns the moves into the variables that the instruction updates.
func entryMoves(in *ir.Instr) []move {
	if in.Op != ir.For {
		return pair(in.Results[:in.Op.Tied], in.Args)
	}
	return pair(in.Body.Params[1:], in.Args[3:])
}

// inline picks the pure, nameless values with one use in their own block, while they fit on a line.
func (f *flow) inline(b *ir.Block, widths map[*ir.Value]int) {
	for _, in := range b.Instrs {
		width := punctuationWidth(in)
		for _, v := range operands(in) {
			if f.inlined[v] {
				width += widths[v]
			} else {
				width += leafWidth(v)
			}
		}
		for _, v := range operands(in) {
			grown := width - leafWidth(v) + widths[v]
			// The arguments of a call that is a statement can go on several lines.
			fits := grown <= expressionWidth || in.Op.Class != ir.Control && !isExpression(in)
			if widths[v] > 0 && !f.inlined[v] && f.uses[v] == 1 && f.defined[v].block == b && fits {
				f.inlined[v], width = true, grown
			}
		}
		if isExpression(in) && in.Results[0].Name == "" {
			widths[in.Results[0]] = width
			f.inlined[in.Results[0]] = f.isFree(in)
		}
		for _, inner := range in.Blocks() {
			f.inline(inner, widths)
		}
	}
}

// isFree reports whether an expression costs nothing to repeat: a built-in variable, or a cast of a variable.
func (f *flow) isFree(in *ir.Instr) bool {
	if in.Op == ir.AsFloat || in.Op == ir.AsInt {
		moved := slices.ContainsFunc(f.moves, func(m move) bool { return m.from == in.Results[0] })
		return !moved && !f.inlined[in.Args[0]]
	}
	return builtins[in.Op] != ""
}

func isExpression(in *ir.Instr) bool { return in.Op.Class == ir.Pure && len(in.Results) == 1 }

func punctuationWidth(in *ir.Instr) int {
	if _, ok := operators[in.Op]; ok {
		return len("( + )")
	}
	return len(in.Op.Name) + 2*len(in.Args) + 2
}

func leafWidth(v *ir.Value) int {
	if v.Const {
		return len(literal(v, false).text)
	}
	return max(len(v.Name), len("v100"))
}

// leaves returns the values whose variables are read when the given values are printed.
func (f *flow) leaves(values ...*ir.Value) []*ir.Value {
	var all []*ir.Value
	for _, v := range values {
		if f.inlined[v] {
			all = append(all, f.leaves(f.defined[v].instr.Args...)...)
		} else if !v.Const {
			all = append(all, v)
		}
	}
	return all
}

func (f *flow) findAdded(body *ir.Block) {
	sources := map[*ir.Value][]*ir.Value{}
	for _, m := range f.moves {
		sources[m.to] = append(sources[m.to], m.from)
	}
	var pending []*ir.Value
	body.Walk(func(in *ir.Instr) {
		switch in.Op {
		case ir.FAdd, ir.FSub:
			pending = append(pending, in.Args...)
		case ir.FNeg, ir.FSelect, ir.ISelect, ir.AsFloat, ir.AsInt:
			sources[in.Results[0]] = in.Args
		case ir.For:
			for _, m := range pair(in.Results, in.Body.Params[1:]) {
				sources[m.to], sources[m.from] = append(sources[m.to], m.from), append(sources[m.from], m.to)
			}
		}
	})
	for len(pending) > 0 {
		v := pending[0]
		if pending = pending[1:]; !f.added[v] {
			f.added[v], pending = true, append(pending, sources[v]...)
		}
	}
}

// enclosing returns the site, then those of the instructions around it.
func (f *flow) enclosing(s site) []site {
	var path []site
	for ; s.block != nil; s = f.holder[s.block] {
		path = append(path, s)
	}
	return path
}

// commonSite returns the last place before both sites from which both are in scope.
func (f *flow) commonSite(a, b site) site {
	others := f.enclosing(b)
	for _, s := range f.enclosing(a) {
		if i := slices.IndexFunc(others, func(o site) bool { return o.block == s.block }); i >= 0 {
			if slices.Index(s.block.Instrs, others[i].instr) < slices.Index(s.block.Instrs, s.instr) {
				return others[i]
			}
			return s
		}
	}
	return a
}
