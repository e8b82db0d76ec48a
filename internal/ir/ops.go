package ir

// Op is an operation: a pointer to its row in the table of ops.
type Op = *OpInfo

// Class says how an op may be moved or dropped.
type Class uint8

// The classes.
const (
	// Pure ops depend on their arguments alone.
	Pure Class = iota
	// Read ops read memory, and are dropped when unused.
	Read
	// Collective ops need all 32 lanes of a warp, and are dropped when unused.
	Collective
	// Effect ops are never dropped.
	Effect
	// Control ops hold blocks.
	Control
)

// OpInfo is one row of the table of ops.
type OpInfo struct {
	Name    string
	Class   Class
	In, Out []Type
	// PTX is the text of a hardware instruction, which every printer emits as
	// inline assembly. %0, %1, … are the results and then the arguments, and
	// # is Instr.Imm. It is empty for the ops that C++ and LLVM both have.
	PTX string
	// SharedArg is one more than the index of the argument that is an offset
	// into shared memory, or zero. PTX needs the base of that memory added.
	SharedArg int
	// Tied is the number of leading arguments that share their registers with
	// the leading results. PTX does not number them again.
	Tied int
	// Hopper marks an op that only sm_90a has.
	Hopper bool
	// Ada marks an op that chips before sm_89 lack.
	Ada bool
	// Hint marks an op that chips before sm_90 do without.
	Hint bool
	// Group is the shape of a warpgroup's product, and nil for other ops.
	Group *GroupShape
}

// Ops lists every op.
var Ops []Op

// row adds an op whose signature reads like "ii>p": a letter for each
// argument, then for each result. s is an I32 offset into shared memory.
func row(name string, class Class, signature, ptx string) Op {
	types := map[rune]Type{'p': Pred, 'i': I32, 's': I32, 'l': I64, 'f': F32, 'a': Ptr}
	op := &OpInfo{Name: name, Class: class, PTX: ptx}
	list := &op.In
	for i, letter := range signature {
		if letter == '>' {
			list = &op.Out
			continue
		}
		if letter == 's' {
			op.SharedArg = i + 1
		}
		*list = append(*list, types[letter])
	}
	Ops = append(Ops, op)
	return op
}

// Structure.
var (
	For  = row("for", Control, "", "")
	If   = row("if", Control, "", "")
	Note = row("note", Effect, "", "")
)

// Integers. They wrap. Division and right shifts are unsigned; comparisons,
// IMin and IMax are signed. A shift count must be below 32.
var (
	IAdd    = row("iadd", Pure, "ii>i", "")
	ISub    = row("isub", Pure, "ii>i", "")
	IMul    = row("imul", Pure, "ii>i", "")
	UDiv    = row("udiv", Pure, "ii>i", "")
	URem    = row("urem", Pure, "ii>i", "")
	IMin    = row("imin", Pure, "ii>i", "")
	IMax    = row("imax", Pure, "ii>i", "")
	And     = row("and", Pure, "ii>i", "")
	Or      = row("or", Pure, "ii>i", "")
	Xor     = row("xor", Pure, "ii>i", "")
	Shl     = row("shl", Pure, "ii>i", "")
	Shr     = row("shr", Pure, "ii>i", "")
	ILt     = row("ilt", Pure, "ii>p", "")
	ILe     = row("ile", Pure, "ii>p", "")
	IEq     = row("ieq", Pure, "ii>p", "")
	INe     = row("ine", Pure, "ii>p", "")
	ISelect = row("iselect", Pure, "pii>i", "")
	// FunnelShr takes (low, high, count).
	FunnelShr = row("funnel_shr", Pure, "iii>i", "shf.r.clamp.b32 %0, %1, %2, %3;")
	Prmt      = row("prmt", Pure, "iii>i", "prmt.b32 %0, %1, %2, %3;")
	// AndOr is x&y | z in one instruction, even when y and z are both constants.
	AndOr = row("and_or", Pure, "iii>i", "lop3.b32 %0, %1, %2, %3, 0xea;")
)

// Predicates.
var (
	PAnd = row("pand", Pure, "pp>p", "")
	POr  = row("por", Pure, "pp>p", "")
	PNot = row("pnot", Pure, "p>p", "")
)

// Addresses. Widen and MulWide take unsigned arguments.
var (
	Widen   = row("widen", Pure, "i>l", "")
	MulWide = row("mul_wide", Pure, "ii>l", "")
	LMul    = row("lmul", Pure, "ll>l", "")
	PtrAdd  = row("ptr_add", Pure, "al>a", "")
	// TableAddr is the address of Kernel.Tables[Imm].
	TableAddr = row("table_addr", Pure, ">a", "")
)

// Floats. FMin and FMax return the other argument for a NaN, and comparisons
// with a NaN are false. Rint rounds ties to even; IToF is signed.
var (
	FAdd    = row("fadd", Pure, "ff>f", "")
	FSub    = row("fsub", Pure, "ff>f", "")
	FMul    = row("fmul", Pure, "ff>f", "")
	FDiv    = row("fdiv", Pure, "ff>f", "")
	Fma     = row("fma", Pure, "fff>f", "")
	FMin    = row("fmin", Pure, "ff>f", "")
	FMax    = row("fmax", Pure, "ff>f", "")
	FNeg    = row("fneg", Pure, "f>f", "")
	FLt     = row("flt", Pure, "ff>p", "")
	FLe     = row("fle", Pure, "ff>p", "")
	FEq     = row("feq", Pure, "ff>p", "")
	FSelect = row("fselect", Pure, "pff>f", "")
	IToF    = row("itof", Pure, "i>f", "")
	AsFloat = row("as_float", Pure, "i>f", "")
	AsInt   = row("as_int", Pure, "f>i", "")
	Rint    = row("round_even", Pure, "f>f", "cvt.rni.f32.f32 %0, %1;")
	Exp2    = row("ex2", Pure, "f>f", "ex2.approx.ftz.f32 %0, %1;")
	Log2    = row("lg2", Pure, "f>f", "lg2.approx.ftz.f32 %0, %1;")
	Rsqrt   = row("inverse_sqrt", Pure, "f>f", "rsqrt.approx.ftz.f32 %0, %1;")
	Rcp     = row("rcp", Pure, "f>f", "rcp.approx.ftz.f32 %0, %1;")
	Sin     = row("sine", Pure, "f>f", "sin.approx.ftz.f32 %0, %1;")
	Cos     = row("cosine", Pure, "f>f", "cos.approx.ftz.f32 %0, %1;")
	// PackF16 and PackBF16 take (low, high).
	PackF16  = row("pack_f16", Pure, "ff>i", "cvt.rn.f16x2.f32 %0, %2, %1;")
	PackBF16 = row("pack_bf16", Pure, "ff>i", "cvt.rn.bf16x2.f32 %0, %2, %1;")
	// FiniteF16 turns each infinite half into the largest number of its sign, and a NaN into the lowest.
	FiniteF16 = row("finite_f16", Pure, "i>i",
		"{ .reg .b32 m; mov.b32 m, 0xfbfffbff; max.f16x2 %0, %1, m; mov.b32 m, 0x7bff7bff; min.f16x2 %0, %0, m; }")
	// LimitF16 is FiniteF16 in one instruction, for halves that are not NaN.
	LimitF16 = hopper(row("limit_f16", Pure, "i>i", "{ .reg .b32 m; mov.b32 m, 0x7bff7bff; min.xorsign.abs.f16x2 %0, %1, m; }"))
	// FmaF16 and FmaBF16 work on both halves of their words.
	FmaF16    = row("fma_f16", Pure, "iii>i", "fma.rn.f16x2 %0, %1, %2, %3;")
	FmaBF16   = row("fma_bf16", Pure, "iii>i", "fma.rn.bf16x2 %0, %1, %2, %3;")
	UnpackF16 = row("unpack_f16", Pure, "i>ff",
		"{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %2; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi; }")
)

// The thread's place in the launch.
var (
	ThreadX = row("thread_x", Pure, ">i", "")
	BlockX  = row("block_x", Pure, ">i", "")
	BlockY  = row("block_y", Pure, ">i", "")
	BlockZ  = row("block_z", Pure, ">i", "")
)

// Warp collectives and barriers. The mma ops take A (4), B (2) and C (4).
var (
	Shuffle    = row("shfl", Collective, "ii>i", "shfl.sync.idx.b32 %0, %1, %2, 31, -1;")
	ShuffleXor = row("shfl_xor", Collective, "ii>i", "shfl.sync.bfly.b32 %0, %1, %2, 31, -1;")
	Any        = row("any_lane", Collective, "p>p", "")
	MmaF16     = row("mma_f16", Collective, "iiiiiiffff>ffff",
		"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};")
	MmaBF16 = row("mma_bf16", Collective, "iiiiiiffff>ffff",
		"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};")
	LoadMatrix = row("ldmatrix", Collective, "s>iiii",
		"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4+#];")
	LoadMatrixTrans = row("ldmatrix_trans", Collective, "s>iiii",
		"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4+#];")
	// Barrier waits for the whole block, and orders its memory accesses.
	Barrier = row("barrier", Effect, ">", "")
	// WarpBarrier does the same for one warp.
	WarpBarrier = row("warp_barrier", Effect, ">", "bar.warp.sync -1;")
)

// Memory, in 1, 2 or 4 words, aligned to the size of the access. Stream ops
// read data that is used once, and that no thread of this launch writes.
var (
	Load1        = row("load1", Read, "a>i", "")
	Load2        = row("load2", Read, "a>ii", "")
	Load4        = row("load4", Read, "a>iiii", "")
	Store1       = row("store1", Effect, "ai>", "")
	Store2       = row("store2", Effect, "aii>", "")
	Store4       = row("store4", Effect, "aiiii>", "")
	LoadShared1  = row("load_shared1", Read, "s>i", "")
	LoadShared2  = row("load_shared2", Read, "s>ii", "")
	LoadShared4  = row("load_shared4", Read, "s>iiii", "")
	StoreShared1 = row("store_shared1", Effect, "si>", "")
	StoreShared2 = row("store_shared2", Effect, "sii>", "")
	StoreShared4 = row("store_shared4", Effect, "siiii>", "")
	Stream1      = row("stream1", Read, "a>i", "ld.global.cs.b32 %0, [%1+#];")
	Stream2      = row("stream2", Read, "a>ii", "ld.global.cs.v2.b32 {%0, %1}, [%2+#];")
	Stream4      = row("stream4", Read, "a>iiii", "ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4+#];")
	Prefetch     = row("prefetch_l2", Effect, "a>", "prefetch.global.L2 [%0+#];")
	// CopyAsync starts a 16-byte copy to (offset + Imm) from an address. It
	// reads as many bytes as its third argument says, 0 or 16, and zeroes the rest.
	CopyAsync = row("cp_async", Effect, "sai>", "cp.async.cg.shared.global [%0+#], [%1], 16, %2;")
	// CopyAsync8 is CopyAsync for 8 bytes.
	CopyAsync8  = row("cp_async8", Effect, "sai>", "cp.async.ca.shared.global [%0+#], [%1], 8, %2;")
	CommitAsync = row("cp_async_commit", Effect, ">", "cp.async.commit_group;")
	// WaitAsync waits until at most Imm committed groups are pending.
	WaitAsync = row("cp_async_wait", Effect, ">", "cp.async.wait_group #;")
)

// Atomics on words, which return the earlier value. AtomicAdd also releases the
// thread's earlier writes to the launch's other blocks, and acquires theirs, which
// only Fresh loads are sure to see.
var (
	AtomicAdd       = row("atomic_add", Effect, "ai>i", "atom.acq_rel.gpu.global.add.u32 %0, [%1+#], %2;")
	AtomicAddShared = row("atomic_add_shared", Effect, "si>i", "atom.shared.add.u32 %0, [%1+#], %2;")
	Fresh1          = row("fresh1", Read, "a>i", "ld.global.cg.b32 %0, [%1+#];")
	Fresh2          = row("fresh2", Read, "a>ii", "ld.global.cg.v2.b32 {%0, %1}, [%2+#];")
	Fresh4          = row("fresh4", Read, "a>iiii", "ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4+#];")
)

// Overlapped launches. A kernel with AwaitEarlier may start while earlier kernels
// run. Until a thread has passed that op, it may write no global memory, and read only
// what no kernel writes. Some thread of each launch must pass it, or later kernels
// could overtake. The next kernel starts once every block has ended or passed AdmitNext.
var (
	AwaitEarlier = hint(row("await_earlier", Effect, ">", "griddepcontrol.wait;"))
	AdmitNext    = hint(row("admit_next", Effect, ">", "griddepcontrol.launch_dependents;"))
)

// BulkPrefetch asks for a range to be brought into L2: an address and a size, both multiples of 16.
var BulkPrefetch = hint(row("bulk_prefetch", Effect, "ai>", "cp.async.bulk.prefetch.L2.global [%0+#], %1;"))

func hint(op Op) Op {
	op.Hint = true
	return op
}
