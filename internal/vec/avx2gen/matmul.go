package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// element is a stored type.
type element struct {
	name string
	size int
	// shuffle, for bf16, moves each of eight values to the top of its lane.
	shuffle *op.Mem
}

func elements() []element {
	shuffle := constant("bf16Shuffle", func(i int) uint32 { return uint32((2*i+1)<<24 | 2*i<<16 | 0x8080) })
	return []element{{"F32", 4, nil}, {"F16", 2, nil}, {"BF16", 2, &shuffle}}
}

// widener returns a function that loads eight values. It keeps a register for
// its constant if the leaf has one to spare.
func (e element) widener(spare bool) func(op.Mem) reg.VecVirtual {
	switch {
	case e.size == 4:
		return load
	case e.shuffle == nil:
		return func(m op.Mem) reg.VecVirtual {
			v := asm.YMM()
			asm.VCVTPH2PS(m, v)
			return v
		}
	}
	var shuffle op.Op = *e.shuffle
	if spare {
		shuffle = load(*e.shuffle)
	}
	return func(m op.Mem) reg.VecVirtual {
		v := asm.YMM()
		asm.VBROADCASTI128(m, v)
		asm.VPSHUFB(shuffle, v, v)
		return v
	}
}

// widenRun converts values to float32, eight a step.
func widenRun(e element) {
	begin("widen"+e.name, "(dst *float32, src *byte, steps int)")
	dst, src, widen := argument("dst"), argument("src"), e.widener(true)
	repeat("step", argument("steps"), func() {
		asm.VMOVUPS(widen(at(src, 0)), at(dst, 0))
		advance(dst, vectorBytes)
		advance(src, lanes*e.size)
	})
	end()
}

const (
	quad      = 4
	cacheLine = 64
)

// project multiplies quads of weight rows by some inputs. Lane j of an output's
// one accumulator sums the columns that equal j modulo eight, in order, and the
// lanes are joined by one fixed tree, whatever the number of inputs.
//
// Short rows are too brief a stream for the hardware's prefetcher, so the leaf
// prefetches from lead bytes past w, and moves on by pace bytes a step.
func project(e element, rows int) {
	begin(fmt.Sprintf("project%sx%d", e.name, rows),
		"(out *float32, outStride int, x *float32, xStride int, w *byte, wStride, quads, steps, lead, pace int)")
	out := newStrided(argument("out"), argument("outStride"), rows)
	w, wStride, xStride := argument("w"), argument("wStride"), argument("xStride")
	ahead, pace := argument("lead"), argument("pace")
	asm.ADDQ(w, ahead)
	widen := e.widener(rows < 3)
	repeat("quad", argument("quads"), func() {
		x, weights := newStrided(argument("x"), xStride, rows), newStrided(clone(w), wStride, quad)
		sums := make([][quad]reg.VecVirtual, rows)
		for t := range sums {
			sums[t] = [quad]reg.VecVirtual{zero(), zero(), zero(), zero()}
		}
		repeat("step", argument("steps"), func() {
			for offset := 0; offset < quad*lanes*e.size; offset += cacheLine {
				asm.PREFETCHT0(at(ahead, offset))
			}
			inputs := make([]reg.VecVirtual, rows)
			for t := range inputs {
				inputs[t] = load(x.row(t))
			}
			for n := range quad {
				weight := widen(weights.row(n))
				for t, input := range inputs {
					asm.VFMADD231PS(weight, input, sums[t][n])
				}
			}
			x.advance(vectorBytes)
			weights.advance(lanes * e.size)
			asm.ADDQ(pace, ahead)
		})
		for t, s := range sums {
			asm.VMOVUPS(joinLanes(s), out.row(t))
		}
		out.advance(4 * quad)
		asm.LEAQ(op.Mem{Base: w, Index: wStride, Scale: quad}, w)
	})
	end()
}

// joinLanes returns the four totals of s, and uses s up.
func joinLanes(s [quad]reg.VecVirtual) reg.Register {
	asm.VHADDPS(s[1], s[0], s[0])
	asm.VHADDPS(s[3], s[2], s[2])
	asm.VHADDPS(s[2], s[0], s[0])
	asm.VEXTRACTF128(op.U8(1), s[0], s[1].AsX())
	asm.VADDPS(s[1].AsX(), s[0].AsX(), s[0].AsX())
	return s[0].AsX()
}

// accumulate adds a·b to some rows of c, a block of columns at a time. Each
// output is one chain of fused multiply-adds, in the order of b's rows.
func accumulate(e element, rows int) {
	begin(fmt.Sprintf("accumulate%sx%d", e.name, rows),
		"(c *float32, cStride int, a *float32, aStride int, b, next *byte, bStride, depth, blocks int)")
	c := newStrided(argument("c"), argument("cStride"), rows)
	column, ahead, aStride, bStride := argument("b"), argument("next"), argument("aStride"), argument("bStride")
	widen := e.widener(true)
	repeat("block", argument("blocks"), func() {
		a, b := newStrided(argument("a"), aStride, rows), clone(column)
		sums := make([][2]reg.VecVirtual, rows)
		for r := range sums {
			sums[r] = [2]reg.VecVirtual{load(c.row(r)), load(c.row(r).Offset(vectorBytes))}
		}
		repeat("step", argument("depth"), func() {
			asm.PREFETCHT0(at(ahead, 0))
			low, high := widen(at(b, 0)), widen(at(b, lanes*e.size))
			for r, s := range sums {
				weight := broadcast(a.row(r))
				asm.VFMADD231PS(weight, low, s[0])
				asm.VFMADD231PS(weight, high, s[1])
			}
			a.advance(4)
			asm.ADDQ(bStride, b)
			advance(ahead, block*e.size)
		})
		for r, s := range sums {
			asm.VMOVUPS(s[0], c.row(r))
			asm.VMOVUPS(s[1], c.row(r).Offset(vectorBytes))
		}
		c.advance(4 * block)
		advance(column, block*e.size)
	})
	end()
}
