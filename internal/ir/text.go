package ir

import (
	"fmt"
	"math"
	"strings"
)

func (v *Value) String() string {
	switch {
	case !v.Const && v.Name != "":
		return fmt.Sprintf("%%%s.%d", v.Name, v.ID)
	case !v.Const:
		return fmt.Sprintf("%%%d", v.ID)
	case v.Type == F32:
		return fmt.Sprintf("%gf", math.Float32frombits(uint32(v.Bits)))
	case v.Type == I32:
		return fmt.Sprint(int32(v.Bits))
	case v.Type == Pred:
		return fmt.Sprint(v.Bits != 0)
	}
	return fmt.Sprint(int64(v.Bits))
}

// String returns the kernel's text form.
func (k *Kernel) String() string {
	var w strings.Builder
	params := make([]string, len(k.Params))
	for i, p := range k.Params {
		params[i] = fmt.Sprintf("%s %s", p.Value, p.Type)
	}
	fmt.Fprintf(&w, "kernel %s(%s) threads %d shared %d\n", k.Name, strings.Join(params, ", "), k.Threads, k.SharedBytes)
	for i, t := range k.Tables {
		fmt.Fprintf(&w, "  table #%d %s, %d words\n", i, t.Name, len(t.Words))
	}
	writeBlock(&w, k.Body, "  ")
	return w.String()
}

func writeBlock(w *strings.Builder, b *Block, indent string) {
	for _, in := range b.Instrs {
		fmt.Fprintf(w, "%s%s\n", indent, in)
		for _, inner := range in.Blocks() {
			if inner == in.Else && len(inner.Instrs)+len(inner.Yield) > 0 {
				fmt.Fprintf(w, "%selse\n", indent)
			}
			writeBlock(w, inner, indent+"  ")
		}
	}
	if len(b.Yield) > 0 {
		fmt.Fprintf(w, "%syield %s\n", indent, joinValues(b.Yield))
	}
}

// String returns the instruction's line of the text form, without its blocks.
func (in *Instr) String() string {
	if in.Op == Note {
		return "// " + in.Text
	}
	line := strings.TrimSpace(in.Op.Name + " " + joinValues(in.Args))
	if len(in.Results) > 0 {
		line = joinValues(in.Results) + " = " + line
	}
	if in.Imm != 0 {
		line += fmt.Sprintf(" #%d", in.Imm)
	}
	if in.Op == For {
		line += " as " + joinValues(in.Body.Params)
	}
	return line
}

func joinValues(values []*Value) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = v.String()
	}
	return strings.Join(parts, ", ")
}
