package ptx

import (
	"fmt"

	"github.com/llir/llvm/ir/constant"
	"github.com/llir/llvm/ir/types"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
)

func llvmType(t ir.Type) types.Type {
	switch t {
	case ir.Pred:
		return types.I1
	case ir.I32:
		return types.I32
	case ir.I64:
		return types.I64
	case ir.F32:
		return types.Float
	}
	return pointer(types.I8, globalSpace)
}

func pointer(to types.Type, space types.AddrSpace) *types.PointerType {
	return &types.PointerType{ElemType: to, AddrSpace: space}
}

func int32Const(n int) *constant.Int { return constant.NewInt(types.I32, int64(int32(n))) }

func llvmConst(v *ir.Value) constant.Constant {
	switch v.Type {
	case ir.Pred:
		return constant.NewBool(v.Bits != 0)
	case ir.I32:
		return int32Const(int(v.Bits))
	case ir.I64:
		return constant.NewInt(types.I64, int64(v.Bits))
	case ir.F32:
		// As bits, because a float literal would lose a NaN's payload.
		return constant.NewBitCast(int32Const(int(v.Bits)), types.Float)
	}
	return constant.NewIntToPtr(constant.NewInt(types.I64, int64(v.Bits)), llvmType(ir.Ptr))
}

func (l *lowering) use(v *ir.Value) value.Value {
	if v.Const {
		return llvmConst(v)
	}
	return l.values[v.ID]
}

func (l *lowering) useAll(values []*ir.Value) []value.Value {
	all := make([]value.Value, len(values))
	for i, v := range values {
		all[i] = l.use(v)
	}
	return all
}

func (l *lowering) define(v *ir.Value, as value.Value) {
	l.values[v.ID] = as
	if named, ok := as.(value.Named); ok && v.Name != "" {
		named.SetName(fmt.Sprintf("%s.%d", v.Name, v.ID))
	}
}
