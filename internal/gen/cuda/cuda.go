// Package cuda prints lane IR as CUDA C++ that is meant to be read.
package cuda

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/templates"
)

const (
	lineWidth  = 120
	indentStep = "  "
)

var typeNames = map[ir.Type]string{ir.Pred: "bool", ir.I32: "u32", ir.I64: "u64", ir.F32: "float", ir.Ptr: "char*"}

type printer struct {
	*flow
	variables *variables
	names     *names
	tables    []string
	// called holds the ops that need their function defined.
	called map[ir.Op]bool
	// lists names the macros that stand for long lists of variables.
	lists  map[string]string
	out    strings.Builder
	indent string
}

// Print returns a self-contained .cu file for a verified kernel.
func Print(k *ir.Kernel) ([]byte, error) {
	f := analyse(k)
	p := &printer{flow: f, variables: coalesce(k, f), names: newNames(k.Name), called: map[ir.Op]bool{}, lists: map[string]string{}}
	p.printTables(k)
	p.printForTargets(k)
	functions, err := definitions(p.called, k.SharedAlign())
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", k.Name, err)
	}
	parts := []string{templates.Banner(k.Name + ".cu"), templates.CUDAPrelude + targetGuard(k)}
	return []byte(strings.Join(append(append(parts, functions...), p.out.String()), "\n")), nil
}

func (p *printer) printTables(k *ir.Kernel) {
	for _, table := range k.Tables {
		name := p.names.claim(table.Name + "_table")
		p.tables = append(p.tables, name)
		p.line("static __device__ const __align__(16) u32 %s[%d] = {", name, len(table.Words))
		words := make([]string, len(table.Words))
		for i, word := range table.Words {
			words[i] = fmt.Sprintf("0x%08x", word)
		}
		p.list(indentStep, words, ",", indentStep)
		p.line("};\n")
	}
}

func (p *printer) printKernel(k *ir.Kernel) {
	doc := fmt.Sprintf("%s\n\nLaunch it with blocks of %d threads and %d bytes of dynamic shared memory.\n",
		strings.TrimSpace(k.Doc), k.Threads, k.SharedBytes)
	for _, name := range slices.Sorted(maps.Keys(k.Constants)) {
		doc += fmt.Sprintf("  %s = %d\n", name, k.Constants[name])
	}
	if k.NeedsHopper() {
		doc += "Compile it with -gencode=arch=compute_90a,code=sm_90a.\n"
	} else if k.NeedsAda() {
		doc += "Compile it for sm_89 or later.\n"
	}
	p.comment(doc)
	p.line(`extern "C" __global__ void __launch_bounds__(%d, %d) %s(`, k.Threads, max(k.MinBlocks, 1), k.Name)
	p.indent = indentStep + indentStep
	for i, param := range k.Params {
		if param.Doc != "" {
			p.comment(param.Name + " " + param.Doc)
		}
		separator := ","
		if i == len(k.Params)-1 {
			separator = ""
		}
		p.line("%s%s", p.declare(p.variables.of(param.Value)), separator)
	}
	p.indent = ""
	p.line(") {")
	p.block(k.Body, nil)
	p.line("}")
}

func (p *printer) line(format string, args ...any) {
	fmt.Fprintf(&p.out, "%s%s\n", p.indent, fmt.Sprintf(format, args...))
}

func (p *printer) comment(text string) {
	for _, line := range templates.Comment(text, lineWidth-len(p.indent)) {
		p.line("%s", line)
	}
}

// list prints items between commas, breaking long lines.
func (p *printer) list(open string, items []string, end, hanging string) {
	for _, line := range fill(open, items, end, hanging, lineWidth-len(p.indent)) {
		p.line("%s", line)
	}
}

func fill(open string, items []string, end, hanging string, width int) []string {
	var lines []string
	line := open
	for i, item := range items {
		switch {
		case i == 0:
			line += item
		case len(line)+len(", ")+len(item)+len(end) > width:
			lines, line = append(lines, line+","), hanging+item
		default:
			line += ", " + item
		}
	}
	return append(lines, line+end)
}
