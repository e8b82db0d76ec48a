package cuda

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/templates"
)

var constraints = map[ir.Type]string{ir.I32: "r", ir.I64: "l", ir.F32: "f", ir.Ptr: "l"}

// definitions returns the functions for the called ops, in the order of the op table.
func definitions(called map[ir.Op]bool, sharedAlign int) ([]string, error) {
	var texts []string
	shared := false
	for _, op := range ir.Ops {
		if !called[op] {
			continue
		}
		text := templates.CUDAHelper(op.Name)
		if text == "" && op.PTX != "" && !slices.Contains(slices.Concat(op.In, op.Out), ir.Pred) {
			text = wrapper(op)
		}
		if text == "" {
			return nil, fmt.Errorf("op %s has no form in CUDA C++", op.Name)
		}
		texts, shared = append(texts, text), shared || op.SharedArg != 0
	}
	if shared {
		texts = slices.Insert(texts, 0, templates.CUDAShared(sharedAlign))
	}
	return texts, nil
}

// wrapper returns a function around the op's PTX text.
func wrapper(op ir.Op) string {
	var params, outputs, inputs []string
	returns := len(op.Out) == 1 && op.Tied == 0
	for i, t := range op.Out {
		access := "="
		if i < op.Tied {
			access = "+"
		}
		outputs = append(outputs, fmt.Sprintf(`"%s%s"(d%d)`, access, constraints[t], i))
		if !returns {
			params = append(params, fmt.Sprintf("%s& d%d", typeNames[t], i))
		}
	}
	for i, t := range op.In[op.Tied:] {
		name := fmt.Sprintf("x%d", i)
		params = append(params, typeNames[t]+" "+name)
		if op.Tied+i == op.SharedArg-1 {
			name = "u32(__cvta_generic_to_shared(shared_memory)) + " + name
		}
		inputs = append(inputs, fmt.Sprintf(`"%s"(%s)`, constraints[t], name))
	}

	var lines []string
	text := op.PTX
	if strings.Contains(text, "#") {
		lines = append(lines, "template <int Imm = 0>")
		text = strings.ReplaceAll(text, "#", fmt.Sprintf("%%%d", len(outputs)+len(inputs)))
		inputs = append(inputs, `"n"(Imm)`)
	}
	result, body := "void", assembly(op, text, outputs, inputs)
	if op.Hint {
		body = slices.Concat([]string{"#if __CUDA_ARCH__ >= 900"}, body, []string{"#else", `asm volatile("" : : : "memory");`, "#endif"})
	}
	if returns {
		result = typeNames[op.Out[0]]
		body = slices.Concat([]string{result + " d0;"}, body, []string{"return d0;"})
	}
	lines = append(lines, fill(fmt.Sprintf("KERF_OP %s %s(", result, op.Name), params, ") {", hangingIndent, lineWidth)...)
	for _, line := range body {
		lines = append(lines, indentStep+line)
	}
	return strings.Join(lines, "\n") + "\n}\n"
}

// assembly returns the lines of an asm statement.
func assembly(op ir.Op, text string, outputs, inputs []string) []string {
	const width = lineWidth - len(indentStep)
	keyword := "asm volatile"
	if op.Class == ir.Pure {
		keyword = "asm"
	}
	sections := [][]string{outputs, inputs}
	if op.TouchesMemory() {
		sections = append(sections, []string{`"memory"`})
	}
	lines := []string{fmt.Sprintf("%s(%q", keyword, text)}
	if mnemonic, rest, _ := strings.Cut(text, " "); len(lines[0]) > width {
		lines = []string{fmt.Sprintf("%s(%q", keyword, mnemonic+" ")}
		for _, piece := range breakAtSpaces(rest, width-len(hangingIndent+`""`)) {
			lines = append(lines, fmt.Sprintf("%s%q", hangingIndent, piece))
		}
	}
	whole := len(lines) == 1
	short := lines[0]
	for _, section := range sections {
		short += strings.TrimRight(" : "+strings.Join(section, ", "), " ")
		for _, line := range fill(": ", section, "", indentStep, width-2*len(hangingIndent)) {
			lines = append(lines, hangingIndent+strings.TrimRight(line, " "))
		}
	}
	if whole && len(short)+len(");") <= width {
		return []string{short + ");"}
	}
	lines[len(lines)-1] += ");"
	return lines
}

func breakAtSpaces(text string, width int) []string {
	pieces := []string{""}
	for word := range strings.SplitAfterSeq(text, " ") {
		if len(pieces[len(pieces)-1])+len(word) > width {
			pieces = append(pieces, "")
		}
		pieces[len(pieces)-1] += word
	}
	return pieces
}
