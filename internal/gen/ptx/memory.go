package ptx

import (
	ll "github.com/llir/llvm/ir"
	"github.com/llir/llvm/ir/constant"
	"github.com/llir/llvm/ir/types"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
)

func wordsType(words int) types.Type {
	if words == 1 {
		return types.I32
	}
	return types.NewVector(uint64(words), types.I32)
}

// address adds Imm last, so that it becomes the instruction's own offset.
func (l *lowering) address(in *ir.Instr, at value.Value, words int) value.Value {
	space := globalSpace
	if in.Op.SharedArg != 0 {
		space, at = sharedSpace, l.block.NewGetElementPtr(types.I8, l.sharedBase(), at)
	}
	if in.Imm != 0 {
		at = l.block.NewGetElementPtr(types.I8, at, constant.NewInt(types.I64, int64(in.Imm)))
	}
	return l.block.NewBitCast(at, pointer(wordsType(words), space))
}

func (l *lowering) load(in *ir.Instr, at value.Value) []value.Value {
	words := make([]value.Value, len(in.Results))
	all := l.block.NewLoad(wordsType(len(words)), l.address(in, at, len(words)))
	all.Align = ll.Align(4 * len(words))
	if len(words) == 1 {
		return []value.Value{all}
	}
	for i := range words {
		words[i] = l.block.NewExtractElement(all, int32Const(i))
	}
	return words
}

func (l *lowering) store(in *ir.Instr, at value.Value, words []value.Value) {
	all := words[0]
	if len(words) > 1 {
		all = constant.NewUndef(wordsType(len(words)))
		for i, word := range words {
			all = l.block.NewInsertElement(all, word, int32Const(i))
		}
	}
	l.block.NewStore(all, l.address(in, at, len(words))).Align = ll.Align(4 * len(words))
}
