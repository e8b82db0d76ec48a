package main

import (
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// streamLead is how far ahead of itself each stream fetches.
const streamLead = 1024

// projectStreams is project for one input, in the same order of summation. Its quad
// takes a row from each of four runs of count rows, since one core gets about a third
// more from memory in four long streams than in one. A row is some cache lines' worth of
// steps and then some single ones, and either may be zero.
func projectStreams(e element) {
	begin("stream"+e.name, "(out, x *float32, w *byte, wStride, count, lines, steps int)")
	w, outStride := argument("w"), argument("count")
	asm.SHLQ(op.U8(2), outStride)
	out, wStride, runStride := newStrided(argument("out"), outStride, quad), argument("wStride"), argument("count")
	asm.IMULQ(wStride, runStride)
	widen := e.widener(true)
	repeat("row", argument("count"), func() {
		x, weights, sums := argument("x"), newStrided(clone(w), runStride, quad), [quad]reg.VecVirtual{zero(), zero(), zero(), zero()}
		multiply := func(steps int) {
			for step := range steps {
				input := load(at(x, step*vectorBytes))
				for n, sum := range sums {
					asm.VFMADD231PS(widen(weights.row(n).Offset(step*lanes*e.size)), input, sum)
				}
			}
			advance(x, steps*vectorBytes)
			weights.advance(steps * lanes * e.size)
		}
		repeatIfAny("line", argument("lines"), func() {
			for n := range quad {
				asm.PREFETCHT0(weights.row(n).Offset(streamLead))
			}
			multiply(cacheLine / (lanes * e.size))
		})
		repeatIfAny("step", argument("steps"), func() { multiply(1) })
		totals := joinLanes(sums)
		for n := range quad {
			asm.VEXTRACTPS(op.U8(n), totals, out.row(n))
		}
		out.advance(4)
		asm.ADDQ(wStride, w)
	})
	end()
}

func repeatIfAny(label string, count reg.Register, body func()) {
	asm.TESTQ(count, count)
	asm.JZ(op.LabelRef(label + "Done"))
	repeat(label, count, body)
	asm.Label(label + "Done")
}
