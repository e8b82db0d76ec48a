package ir

// Ops on 8-bit numbers, four to a word from the lowest byte up. The mma ops are m16n8k32, with the registers of MmaF16.
var (
	MmaInt8 = row("mma_s8", Collective, "iiiiiiiiii>iiii",
		"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};")
	MmaE4M3 = ada(row("mma_e4m3", Collective, "iiiiiiffff>ffff",
		"mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"))
	// PackE4M3 rounds ties to even, and saturates.
	PackE4M3 = ada(row("pack_e4m3", Pure, "ffff>i",
		"{ .reg .b16 lo, hi; cvt.rn.satfinite.e4m3x2.f32 lo, %2, %1; cvt.rn.satfinite.e4m3x2.f32 hi, %4, %3; mov.b32 %0, {lo, hi}; }"))
)

func ada(op Op) Op {
	op.Ada = true
	return op
}
