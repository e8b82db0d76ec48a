package ir

import (
	"fmt"
	"strings"
)

// GroupThreads is the size of a warpgroup: four warps, from a multiple of four on.
const GroupThreads = 4 * WarpLanes

func hopper(op Op) Op {
	op.Hopper = true
	return op
}

// A signal is an mbarrier: 8 bytes of shared memory, whose phase ends once it has
// had its count of arrivals and all the bytes that it expects. A Barrier must come
// between InitSignal and other uses. What a thread did before it arrived is ordered
// before what follows a wait for that phase.
var (
	// InitSignal takes the count.
	InitSignal = hopper(row("signal_init", Effect, "si>", "mbarrier.init.shared::cta.b64 [%0+#], %1;"))
	Arrive     = hopper(row("signal_arrive", Effect, "s>", "mbarrier.arrive.shared::cta.b64 _, [%0+#];"))
	// ArriveExpecting first adds to the bytes that BulkCopy must deliver.
	ArriveExpecting = hopper(row("signal_expect", Effect, "si>", "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0+#], %1;"))
	// ArriveAfterCopies arrives once the thread's earlier CopyAsync have landed.
	ArriveAfterCopies = hopper(row("signal_after_copies", Effect, "s>", "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0+#];"))
	// AwaitSignal waits while the phase in progress has the given parity. The first has parity 0.
	AwaitSignal = hopper(row("signal_await", Effect, "si>",
		"{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0+#], %1; @!p bra again; }"))
	// BulkCopy takes (offset, address, bytes, signal), all but the last multiples of 16.
	// The signal is given by its SharedAddress.
	BulkCopy = hopper(row("bulk_copy", Effect, "saii>",
		"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0+#], [%1], %2, [%3];"))
	// BulkCopyOnce is BulkCopy for data that L2 should evict first. CopyAsync has no such form,
	// since ptxas 13.0 can turn one into an illegal instruction.
	BulkCopyOnce = hopper(row("bulk_copy_once", Effect, "saii>",
		"{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "+
			"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0+#], [%1], %2, [%3], policy; }"))
	// SharedAddress turns an offset into what descriptors hold. Offset 0 is at a multiple of 1,024.
	SharedAddress = hopper(row("shared_address", Pure, "s>i", "mov.b32 %0, %1;"))
	// ProxyFence must lie between a store or CopyAsync and a warpgroup product that
	// reads it: in the writer before it signals, or in the reader after it has waited.
	ProxyFence = hopper(row("proxy_fence", Effect, ">", "fence.proxy.async.shared::cta;"))
	// GrowRegisters and ShrinkRegisters give each thread of a warpgroup Imm registers.
	GrowRegisters   = hopper(row("grow_registers", Effect, ">", "setmaxnreg.inc.sync.aligned.u32 #;"))
	ShrinkRegisters = hopper(row("shrink_registers", Effect, ">", "setmaxnreg.dec.sync.aligned.u32 #;"))
)

// A warpgroup's products run in the background. BeginProducts comes before the first
// of a batch, and CommitProducts after the last. Until AwaitProducts has left at most
// Imm later batches pending, a product may still read its operands, and its results may
// go only to another product. After that, they pass through Settle, which keeps the
// compiler from moving their uses before the wait.
var (
	BeginProducts  = hopper(row("wgmma_fence", Effect, ">", "wgmma.fence.sync.aligned;"))
	CommitProducts = hopper(row("wgmma_commit", Effect, ">", "wgmma.commit_group.sync.aligned;"))
	AwaitProducts  = hopper(row("wgmma_wait", Effect, ">", "wgmma.wait_group.sync.aligned #;"))
	Settle         = tied(hopper(row("settle", Effect, "f>f", " ")), 1)
	SettleInt      = tied(hopper(row("settle_int", Effect, "i>i", " ")), 1)
)

func tied(op Op, count int) Op {
	op.Tied = count
	return op
}

// GroupShape picks a wgmma op: a 64×16 matrix A times a 16×Columns matrix B. Warp w of
// the group has rows 16w to 16w+15, and its results are those of an mma for each 8 columns.
//
// The op takes the Columns/2 earlier sums; A, as the four words of an mma or as a
// descriptor; B's descriptor; and a word that is zero to ignore the earlier sums. A
// descriptor is the two words of the PTX manual's, the low one first.
type GroupShape struct {
	Columns int
	BF16    bool
	// SharedA says that A is in shared memory, with each row's terms adjacent.
	SharedA bool
	// TransposedB says that each term's columns are adjacent, not each column's terms.
	TransposedB bool
	// Bytes, if set, is the type of 32 terms in place of 16 halves. It needs SharedA, and neither BF16 nor TransposedB.
	Bytes ByteType
}

// ByteType is a type of 8-bit operands, as PTX names it.
type ByteType string

// The sums of Int8 are I32.
const (
	Int8 ByteType = "s8"
	E4M3 ByteType = "e4m3"
)

// GroupMma holds the op of each shape whose columns are a multiple of 16, up to 256.
var GroupMma = groupProducts()

func groupProducts() map[GroupShape]Op {
	ops := map[GroupShape]Op{}
	for columns := 16; columns <= 256; columns += 16 {
		for kind := range 8 {
			shape := GroupShape{Columns: columns, BF16: kind&1 != 0, SharedA: kind&2 != 0, TransposedB: kind&4 != 0}
			ops[shape] = shape.row()
		}
		for _, kind := range []ByteType{Int8, E4M3} {
			shape := GroupShape{Columns: columns, SharedA: true, Bytes: kind}
			ops[shape] = shape.row()
		}
	}
	return ops
}

func (s GroupShape) row() Op {
	next := 0
	operands := func(count int) string {
		names := make([]string, count)
		for i := range names {
			names[i] = fmt.Sprint("%", next+i)
		}
		next += count
		return "{" + strings.Join(names, ", ") + "}"
	}
	half, source, wordsOfA, layouts := "f16", "registers", 4, "0"
	if s.BF16 {
		half = "bf16"
	}
	if s.Bytes != "" {
		half = string(s.Bytes)
	}
	if s.SharedA {
		source, wordsOfA = "shared", 2
	}
	name := fmt.Sprintf("wgmma%d_%s_%s", s.Columns, half, source)
	if s.TransposedB {
		name, layouts = name+"_trans", "1"
	}
	sums, a, setup := operands(s.Columns/2), operands(wordsOfA), ""
	if s.SharedA {
		setup, a, layouts = "mov.b64 a, "+a+"; ", "a", "0, "+layouts
	}
	b := operands(2)
	terms, sum, letter, rest := 16, "f32", "f", ", 1, 1, "+layouts
	switch s.Bytes {
	case Int8:
		terms, sum, letter, rest = 32, "s32", "i", ""
	case E4M3:
		terms, rest = 32, ", 1, 1"
	}
	text := fmt.Sprintf("{ .reg .b64 a, b; .reg .pred p; %smov.b64 b, %s; setp.ne.b32 p, %%%d, 0; "+
		"wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, %s, b, p%s; }", setup, b, next, s.Columns, terms, sum, half, half, sums, a, rest)
	results := strings.Repeat(letter, s.Columns/2)
	op := tied(hopper(row(name, Effect, results+strings.Repeat("i", wordsOfA+3)+">"+results, text)), s.Columns/2)
	op.Group = &s
	return op
}
