package cuda

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/ir"
)

// longestPlainList is the most variables that a call names without a macro.
const longestPlainList = 8

// update prints the first instruction, whose tied arguments it changes in place, and
// returns how many it printed: a run of Settle is one call.
func (p *printer) update(instrs []*ir.Instr) int {
	first := instrs[0]
	moves, results, count := entryMoves(first), slices.Clone(first.Results), 1
	for _, in := range instrs[1:] {
		if !first.Op.Settles() || in.Op != first.Op || slices.Contains(results, in.Args[0]) {
			break
		}
		moves, results, count = append(moves, entryMoves(in)...), append(results, in.Results...), count+1
	}
	p.assign(p.initialise(moves))
	p.declareAt(first)
	arguments := append(p.abbreviate(p.arguments(results)), p.arguments(operands(first))...)
	p.list(p.callee(first)+"(", arguments, ");", hangingIndent)
	return count
}

// abbreviate replaces a long list of variables by a macro, which it defines at its first use.
func (p *printer) abbreviate(names []string) []string {
	if len(names) <= longestPlainList {
		return names
	}
	key := strings.Join(names, ",")
	if p.lists[key] == "" {
		p.lists[key] = fmt.Sprint("SUMS_", len(p.lists)+1)
		const continued = " \\"
		lines := fill("#define "+p.lists[key]+" ", names, "", hangingIndent, lineWidth-len(p.indent)-len(","+continued))
		p.line("%s", strings.Join(lines, continued+"\n"+p.indent))
	}
	return []string{p.lists[key]}
}
