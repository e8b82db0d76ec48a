package ptx

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	ll "github.com/llir/llvm/ir"
	"github.com/llir/llvm/ir/constant"
	"github.com/llir/llvm/ir/enum"
	"github.com/llir/llvm/ir/types"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

var (
	operand   = regexp.MustCompile(`%(\d+)`)
	registers = map[ir.Type]string{ir.Pred: "b", ir.I32: "r", ir.I64: "l", ir.F32: "f", ir.Ptr: "l"}
)

// assembly emits the op's PTX text as inline assembly.
func (l *lowering) assembly(in *ir.Instr, args []value.Value) []value.Value {
	op := in.Op
	if i := op.SharedArg - 1; i >= 0 {
		args[i] = l.block.NewAdd(args[i], constant.NewPtrToInt(l.sharedBase(), types.I32))
	}
	// PTX writes a negative offset as [a+-4].
	text := strings.ReplaceAll(operand.ReplaceAllString(op.PTX, "$$$1"), "#", strconv.Itoa(in.Imm))
	if op.Hint && !l.hopper {
		text = kernel.HintMark + text
	}
	asm := ll.NewInlineAsm(types.NewPointer(signature(op)), text, constraints(op))
	asm.SideEffect = op.Class != ir.Pure
	call := l.block.NewCall(asm, tiedLast(op, args)...)
	call.FuncAttrs = attributes(op)

	if len(op.Out) == 1 {
		return []value.Value{call}
	}
	results := make([]value.Value, len(op.Out))
	for i := range results {
		results[i] = l.block.NewExtractValue(call, uint64(i))
	}
	return results
}

// tiedLast reorders an op's arguments so that the tied ones take no number that its text uses.
func tiedLast[T any](op ir.Op, args []T) []T { return slices.Concat(args[op.Tied:], args[:op.Tied]) }

func signature(op ir.Op) *types.FuncType {
	convert := func(list []ir.Type) []types.Type {
		converted := make([]types.Type, len(list))
		for i, t := range list {
			converted[i] = llvmType(t)
		}
		return converted
	}
	in, out := convert(tiedLast(op, op.In)), convert(op.Out)
	switch len(out) {
	case 0:
		return types.NewFunc(types.Void, in...)
	case 1:
		return types.NewFunc(out[0], in...)
	}
	return types.NewFunc(types.NewStruct(out...), in...)
}

func constraints(op ir.Op) string {
	var list []string
	for _, t := range op.Out {
		list = append(list, "="+registers[t])
	}
	for _, t := range op.In[op.Tied:] {
		list = append(list, registers[t])
	}
	for result := range op.Tied {
		list = append(list, strconv.Itoa(result))
	}
	if op.TouchesMemory() {
		list = append(list, "~{memory}")
	}
	return strings.Join(list, ",")
}

func attributes(op ir.Op) []ll.FuncAttribute {
	list := []ll.FuncAttribute{enum.FuncAttrNoUnwind}
	switch op.Class {
	case ir.Pure:
		return append(list, enum.FuncAttrReadNone, enum.FuncAttrWillReturn)
	case ir.Collective, ir.Effect:
		return append(list, enum.FuncAttrConvergent)
	}
	return list
}
