package ptx

import (
	"fmt"

	ll "github.com/llir/llvm/ir"
	"github.com/llir/llvm/ir/constant"
	"github.com/llir/llvm/ir/enum"
	"github.com/llir/llvm/ir/types"
	"github.com/llir/llvm/ir/value"

	"github.com/kerf/kerf/internal/ir"
)

var (
	integerTests = map[ir.Op]enum.IPred{
		ir.ILt: enum.IPredSLT, ir.ILe: enum.IPredSLE, ir.IEq: enum.IPredEQ, ir.INe: enum.IPredNE,
	}
	floatTests = map[ir.Op]enum.FPred{ir.FLt: enum.FPredOLT, ir.FLe: enum.FPredOLE, ir.FEq: enum.FPredOEQ}
	intrinsics = map[ir.Op]string{
		ir.IMin:    "llvm.smin.i32",
		ir.IMax:    "llvm.smax.i32",
		ir.Fma:     "llvm.fma.f32",
		ir.FMin:    "llvm.minnum.f32",
		ir.FMax:    "llvm.maxnum.f32",
		ir.ThreadX: "llvm.nvvm.read.ptx.sreg.tid.x",
		ir.BlockX:  "llvm.nvvm.read.ptx.sreg.ctaid.x",
		ir.BlockY:  "llvm.nvvm.read.ptx.sreg.ctaid.y",
		ir.BlockZ:  "llvm.nvvm.read.ptx.sreg.ctaid.z",
	}
)

// instr emits an instruction that holds no blocks, and returns its results.
func (l *lowering) instr(in *ir.Instr) []value.Value {
	args := l.useAll(in.Args)
	if in.Op.PTX != "" {
		return l.assembly(in, args)
	}
	switch in.Op {
	case ir.Load1, ir.Load2, ir.Load4, ir.LoadShared1, ir.LoadShared2, ir.LoadShared4:
		return l.load(in, args[0])
	case ir.Store1, ir.Store2, ir.Store4, ir.StoreShared1, ir.StoreShared2, ir.StoreShared4:
		l.store(in, args[0], args[1:])
		return nil
	case ir.Barrier:
		l.call("llvm.nvvm.barrier0", types.Void)
		return nil
	}
	return []value.Value{l.scalar(in, args)}
}

// scalar emits an op with one result. Floats carry no fast-math flags, so only Fma fuses.
func (l *lowering) scalar(in *ir.Instr, x []value.Value) value.Value {
	b, result := l.block, llvmType(in.Results[0].Type)
	if name, ok := intrinsics[in.Op]; ok {
		return l.call(name, result, x...)
	}
	if test, ok := integerTests[in.Op]; ok {
		return b.NewICmp(test, x[0], x[1])
	}
	if test, ok := floatTests[in.Op]; ok {
		return b.NewFCmp(test, x[0], x[1])
	}
	switch in.Op {
	case ir.IAdd:
		return b.NewAdd(x[0], x[1])
	case ir.ISub:
		return b.NewSub(x[0], x[1])
	case ir.IMul, ir.LMul:
		return b.NewMul(x[0], x[1])
	case ir.UDiv:
		return b.NewUDiv(x[0], x[1])
	case ir.URem:
		return b.NewURem(x[0], x[1])
	case ir.And, ir.PAnd:
		return b.NewAnd(x[0], x[1])
	case ir.Or, ir.POr:
		return b.NewOr(x[0], x[1])
	case ir.Xor:
		return b.NewXor(x[0], x[1])
	case ir.PNot:
		return b.NewXor(x[0], constant.True)
	case ir.Shl:
		return b.NewShl(x[0], x[1])
	case ir.Shr:
		return b.NewLShr(x[0], x[1])
	case ir.ISelect, ir.FSelect:
		return b.NewSelect(x[0], x[1], x[2])
	case ir.Widen:
		return b.NewZExt(x[0], result)
	case ir.MulWide:
		return b.NewMul(b.NewZExt(x[0], result), b.NewZExt(x[1], result))
	case ir.PtrAdd:
		return b.NewGetElementPtr(types.I8, x[0], x[1])
	case ir.TableAddr:
		return l.tables[in.Imm]
	case ir.FAdd:
		return b.NewFAdd(x[0], x[1])
	case ir.FSub:
		return b.NewFSub(x[0], x[1])
	case ir.FMul:
		return b.NewFMul(x[0], x[1])
	case ir.FDiv:
		return b.NewFDiv(x[0], x[1])
	case ir.FNeg:
		return b.NewFNeg(x[0])
	case ir.IToF:
		return b.NewSIToFP(x[0], result)
	case ir.AsFloat, ir.AsInt:
		return b.NewBitCast(x[0], result)
	case ir.Any:
		return l.call("llvm.nvvm.vote.any.sync", result, int32Const(-1), x[0])
	}
	l.err = fmt.Errorf("op %s has neither PTX text nor an LLVM form", in.Op.Name)
	return constant.NewUndef(result)
}

// call declares an intrinsic on its first use. LLVM knows its attributes from its name.
func (l *lowering) call(name string, result types.Type, args ...value.Value) value.Value {
	if l.intrinsics[name] == nil {
		params := make([]*ll.Param, len(args))
		for i, arg := range args {
			params[i] = ll.NewParam("", arg.Type())
		}
		l.intrinsics[name] = l.module.NewFunc(name, result, params...)
	}
	return l.block.NewCall(l.intrinsics[name], args...)
}
