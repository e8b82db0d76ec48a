package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// exponential holds the constants of exp(x) = 2ⁿ·exp(x - n·ln 2).
type exponential struct {
	floor, log2e, ln2High, ln2Low, one, sign op.Mem
	taylor                                   []op.Mem
}

func newExponential() *exponential {
	// ln2High has so few bits that its product with n is exact.
	const ln2High = 355.0 / 512
	e := &exponential{
		// Results below exp(floor) become zero, which keeps slow subnormals away.
		floor:   splat("expFloor", -75),
		log2e:   splat("log2e", math.Log2E),
		ln2High: splat("ln2High", ln2High),
		ln2Low:  splat("ln2Low", math.Ln2-ln2High),
		one:     splat("one", 1),
		sign:    splat("signBit", math.Copysign(0, -1)),
	}
	e.taylor = []op.Mem{e.one, e.one}
	for power, factorial := 2, 2; power <= 7; power, factorial = power+1, factorial*(power+1) {
		e.taylor = append(e.taylor, splat(fmt.Sprint("taylor", power), 1/float64(factorial)))
	}
	return e
}

// of returns exp(x) for x at most zero, and uses x up. NaN stays NaN.
func (e *exponential) of(x reg.VecVirtual) reg.VecVirtual {
	tiny, n := asm.YMM(), asm.YMM()
	asm.VCMPPS(lessThan, e.floor, x, tiny)
	asm.VANDNPS(x, tiny, x)
	asm.VMULPS(e.log2e, x, n)
	asm.VROUNDPS(op.U8(0), n, n)
	asm.VFNMADD231PS(e.ln2High, n, x)
	asm.VFNMADD231PS(e.ln2Low, n, x)
	y := load(e.taylor[len(e.taylor)-1])
	for power := len(e.taylor) - 2; power >= 0; power-- {
		asm.VFMADD213PS(e.taylor[power], x, y)
	}
	asm.VCVTPS2DQ(n, n)
	asm.VPSLLD(op.U8(23), n, n)
	asm.VPADDD(n, y, y)
	asm.VANDNPS(y, tiny, y)
	return y
}

// fold joins the lanes of v into its first.
func fold(v reg.VecVirtual, join func(a, b, result op.Op)) reg.Register {
	low, other := v.AsX(), asm.XMM()
	asm.VEXTRACTF128(op.U8(1), v, other)
	join(other, low, low)
	asm.VMOVHLPS(low, low, other)
	join(other, low, low)
	asm.VMOVSHDUP(low, other)
	join(other, low, low)
	return low
}

func exponentiate(exp *exponential) {
	begin("exponentiate", "(x *float32, blocks int) (peak, sum float32)")
	x := argument("x")
	low, high := load(at(x, 0)), load(at(x, vectorBytes))
	repeat("peak", argument("blocks"), func() {
		asm.VMAXPS(at(x, 0), low, low)
		asm.VMAXPS(at(x, vectorBytes), high, high)
		advance(x, 4*block)
	})
	asm.VMAXPS(high, low, low)
	peak := broadcast(fold(low, func(a, b, result op.Op) { asm.VMAXPS(a, b, result) }))

	x, sums := argument("x"), zero()
	repeat("sum", argument("blocks"), func() {
		for offset := 0; offset < 4*block; offset += vectorBytes {
			v := load(at(x, offset))
			asm.VSUBPS(peak, v, v)
			v = exp.of(v)
			asm.VMOVUPS(v, at(x, offset))
			asm.VADDPS(v, sums, sums)
		}
		advance(x, 4*block)
	})
	sum := fold(sums, func(a, b, result op.Op) { asm.VADDPS(a, b, result) })
	asm.VZEROUPPER()
	asm.Store(peak.AsX(), asm.Return("peak"))
	asm.Store(sum, asm.Return("sum"))
	asm.RET()
}

func gateSiLU(exp *exponential) {
	begin("gateSiLU", "(gate, up *float32, steps int)")
	gateBySigmoid(exp, func(g reg.VecVirtual) reg.VecVirtual { return g })
}

func gateGELU(exp *exponential) {
	begin("gateGELU", "(gate, up *float32, steps int, linear, cubic float32)")
	linear, cubic := floatArgument("linear"), floatArgument("cubic")
	gateBySigmoid(exp, func(g reg.VecVirtual) reg.VecVirtual {
		z := asm.YMM()
		asm.VMULPS(g, g, z)
		asm.VFMADD213PS(linear, cubic, z)
		asm.VMULPS(g, z, z)
		return z
	})
}

// gateBySigmoid computes g·sigmoid(z)·up, where z has the sign of g. It takes the sigmoid
// from e = exp(-|z|), which cannot overflow: it is e/(1+e) below zero and 1/(1+e) above.
func gateBySigmoid(exp *exponential, z func(g reg.VecVirtual) reg.VecVirtual) {
	gate, up, one := argument("gate"), argument("up"), load(exp.one)
	repeat("step", argument("steps"), func() {
		g, y := load(at(gate, 0)), asm.YMM()
		negative := asm.YMM()
		asm.VORPS(exp.sign, z(g), negative)
		e := exp.of(negative)
		asm.VBLENDVPS(g, e, one, y)
		asm.VADDPS(one, e, e)
		asm.VDIVPS(e, y, y)
		asm.VMULPS(g, y, y)
		asm.VMULPS(at(up, 0), y, y)
		asm.VMOVUPS(y, at(gate, 0))
		advance(gate, vectorBytes)
		advance(up, vectorBytes)
	})
	end()
}

// softCap takes tanh|s| = (1-e)/(1+e) from e = exp(-2|s|), and puts the sign back.
func softCap(exp *exponential) {
	begin("softCap", "(x *float32, steps int, limit, twiceInverse float32)")
	x, one := argument("x"), load(exp.one)
	limit, rate := floatArgument("limit"), floatArgument("twiceInverse")
	repeat("step", argument("steps"), func() {
		v, sign, y := load(at(x, 0)), asm.YMM(), asm.YMM()
		asm.VMULPS(rate, v, v)
		asm.VANDPS(exp.sign, v, sign)
		asm.VORPS(exp.sign, v, v)
		e := exp.of(v)
		asm.VSUBPS(e, one, y)
		asm.VADDPS(one, e, e)
		asm.VDIVPS(e, y, y)
		asm.VXORPS(sign, y, y)
		asm.VMULPS(limit, y, y)
		asm.VMOVUPS(y, at(x, 0))
		advance(x, vectorBytes)
	})
	end()
}
