package cuda

import (
	"maps"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/ir"
)

const hangingIndent = "    "

// block prints b's statements, and then moves what it yields to results.
func (p *printer) block(b *ir.Block, results []*ir.Value) {
	p.indent += indentStep
	p.names.scope(func() {
		for rest := b.Instrs; len(rest) > 0; {
			count := 1
			if rest[0].Op.Tied > 0 {
				count = p.update(rest)
			} else {
				p.statement(rest[0])
			}
			rest = rest[count:]
		}
		p.assign(pair(results, b.Yield))
	})
	p.indent = p.indent[len(indentStep):]
}

func (p *printer) statement(in *ir.Instr) {
	switch {
	case in.Op == ir.Note:
		p.note(in.Text)
	case in.Op == ir.For:
		p.loop(in)
	case in.Op == ir.If:
		p.branch(in)
	case len(in.Results) != 1:
		p.declareAt(in)
		p.list(p.callee(in)+"(", append(p.arguments(in.Results), p.arguments(in.Args)...), ");", hangingIndent)
	case !p.inlined[in.Results[0]]:
		p.definition(in)
	}
}

// note starts a paragraph.
func (p *printer) note(text string) {
	before := strings.TrimSuffix(p.out.String(), "\n")
	last := strings.TrimSpace(before[strings.LastIndexByte(before, '\n')+1:])
	if !strings.HasSuffix(last, "{") && !strings.HasPrefix(last, "//") {
		p.out.WriteString("\n")
	}
	p.comment(text)
}

// declare names the variable, and returns its type and name.
func (p *printer) declare(v *variable) string {
	v.name = p.names.claim(v.hint)
	return typeNames[v.values[0].Type] + " " + v.name
}

// declareAt declares, with no value, those of the instruction's variables that still have no name.
func (p *printer) declareAt(in *ir.Instr) {
	byType := map[ir.Type][]string{}
	for _, v := range p.variables.declaredAt[in] {
		if v.name != "" {
			continue
		}
		if declaration, t := p.declare(v), v.values[0].Type; t == ir.Ptr {
			p.line("%s;", declaration) // The star would bind to the first of a list.
		} else {
			byType[t] = append(byType[t], v.name)
		}
	}
	for _, t := range slices.Sorted(maps.Keys(byType)) {
		p.list(typeNames[t]+" ", byType[t], ";", hangingIndent)
	}
}

func (p *printer) definition(in *ir.Instr) {
	v, e := p.variables.of(in.Results[0]), p.expression(in)
	switch {
	case v.name == "" && len(v.values) == 1 && in.Results[0].Type != ir.Ptr:
		p.assignment("const "+p.declare(v)+" =", e.text)
	case v.name == "":
		p.assignment(p.declare(v)+" =", e.text)
	case e.left == v.name && e.operator.compounds:
		p.assignment(v.name+" "+e.operator.symbol+"=", e.right)
	default:
		p.assignment(v.name+" =", e.text)
	}
}

func (p *printer) assignment(left, right string) {
	if len(p.indent)+len(left)+len(right)+len(" ;") > lineWidth {
		p.line("%s", left)
		p.line("%s%s;", hangingIndent, right)
		return
	}
	p.line("%s %s;", left, right)
}

// pending drops the moves within one variable.
func (p *printer) pending(moves []move) []move {
	return slices.DeleteFunc(moves, func(m move) bool { return p.variables.of(m.to) == p.variables.of(m.from) })
}

// assign performs the moves as if at once: no variable is overwritten while another move still reads it.
func (p *printer) assign(moves []move) {
	var targets, sources []string
	for _, m := range p.pending(moves) {
		targets, sources = append(targets, p.variables.of(m.to).name), append(sources, p.plain(m.from).text)
	}
	for len(targets) > 0 {
		i := slices.IndexFunc(targets, func(target string) bool { return !slices.Contains(sources, target) })
		if i >= 0 {
			p.line("%s = %s;", targets[i], sources[i])
			targets, sources = slices.Delete(targets, i, i+1), slices.Delete(sources, i, i+1)
			continue
		}
		saved := p.names.claim("old_" + targets[0])
		p.line("const auto %s = %s;", saved, targets[0])
		for j := range sources {
			if sources[j] == targets[0] {
				sources[j] = saved
			}
		}
	}
}

// initialise declares the variables that start with these moves, and returns the other moves.
func (p *printer) initialise(moves []move) (rest []move) {
	fresh := map[ir.Type][]string{}
	for _, m := range moves {
		switch v := p.variables.of(m.to); {
		case v.name != "":
			rest = append(rest, m)
		case m.to.Type == ir.Ptr:
			p.line("%s = %s;", p.declare(v), p.plain(m.from).text)
		default:
			p.declare(v)
			fresh[m.to.Type] = append(fresh[m.to.Type], v.name+" = "+p.plain(m.from).text)
		}
	}
	for _, t := range slices.Sorted(maps.Keys(fresh)) {
		p.list(typeNames[t]+" ", fresh[t], ";", hangingIndent)
	}
	return rest
}

func (p *printer) loop(in *ir.Instr) {
	p.assign(p.initialise(entryMoves(in)))
	p.declareAt(in)
	p.line("#pragma unroll 1")
	p.names.scope(func() {
		index := p.variables.of(in.Body.Params[0])
		declaration := p.declare(index)
		step := index.name + " += " + p.plain(in.Args[2]).text
		if in.Args[2].Const && in.Args[2].Bits == 1 {
			step = "++" + index.name
		}
		p.line("for (%s = %s; int(%s) < %s; %s) {", declaration, p.plain(in.Args[0]).text, index.name, p.signed(in.Args[1]).text, step)
		p.block(in.Body, in.Results)
		p.line("}")
	})
}

func (p *printer) branch(in *ir.Instr) {
	p.declareAt(in)
	p.line("if (%s) {", p.plain(in.Args[0]).text)
	p.block(in.Body, in.Results)
	if len(in.Else.Instrs) > 0 || len(p.pending(pair(in.Results, in.Else.Yield))) > 0 {
		p.line("} else {")
		p.block(in.Else, in.Results)
	}
	p.line("}")
}
