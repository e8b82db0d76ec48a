// Command avx2gen writes the AVX2 leaves of package vec. In every leaf, strides
// are in bytes and counts are at least one, unless it says otherwise.
package main

import (
	"math"

	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	lanes       = 8
	vectorBytes = 4 * lanes
	// block is vec.Block.
	block = 2 * lanes
	// lessThan is VCMPPS's ordered, quiet predicate.
	lessThan = op.U8(0x11)
)

func main() {
	for _, e := range elements() {
		widenRun(e)
		projectStreams(e)
		for rows := 1; rows <= 3; rows++ {
			project(e, rows)
		}
		for rows := 1; rows <= 6; rows++ {
			accumulate(e, rows)
		}
	}
	packedLeaves()
	extremes()
	rounding := newBF16Rounding()
	affineNumbers(rounding)
	refitLanes(rounding)
	affineCodes()
	rescale()
	unpackIntegers()
	unpackEntries()
	unpackE4M3()
	unpackInt8()
	transpose()
	exp := newExponential()
	exponentiate(exp)
	gateSiLU(exp)
	gateGELU(exp)
	softCap(exp)
	for _, dims := range []int{1, 2, 4} {
		nearest(dims)
	}
	hasF16C()
	asm.Generate()
}

// hasF16C asks for the one feature that x/sys/cpu does not report.
func hasF16C() {
	asm.TEXT("hasF16C", attr.NOSPLIT, "func() bool")
	asm.MOVL(op.U32(1), reg.EAX)
	asm.XORL(reg.ECX, reg.ECX)
	asm.CPUID()
	asm.SHRL(op.U8(29), reg.ECX)
	asm.ANDL(op.U8(1), reg.ECX)
	asm.Store(reg.CL, asm.ReturnIndex(0))
	asm.RET()
}

func begin(name, signature string) {
	asm.TEXT(name, attr.NOSPLIT, "func"+signature)
	asm.Pragma("noescape")
}

func end() {
	asm.VZEROUPPER()
	asm.RET()
}

func argument(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

// floatArgument broadcasts a float32. asm.Load would use an SSE move, which
// stalls for hundreds of cycles among AVX instructions.
func floatArgument(name string) reg.VecVirtual {
	param, err := asm.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return broadcast(param.Addr)
}

func clone(r reg.Register) reg.Register {
	c := asm.GP64()
	asm.MOVQ(r, c)
	return c
}

func at(base reg.Register, offset int) op.Mem { return op.Mem{Base: base, Disp: offset} }

func advance(pointer reg.Register, bytes int) { asm.ADDQ(op.U32(bytes), pointer) }

// repeat runs body count times, and uses count up.
func repeat(label string, count reg.Register, body func()) {
	asm.Label(label)
	body()
	asm.DECQ(count)
	asm.JNZ(op.LabelRef(label))
}

// strided addresses rows with one pointer for every three.
type strided struct {
	bases  []reg.Register
	stride reg.Register
}

func newStrided(base, stride reg.Register, rows int) strided {
	s := strided{[]reg.Register{base}, stride}
	for r := 3; r < rows; r += 3 {
		next := asm.GP64()
		asm.LEAQ(s.row(r-1), next)
		asm.ADDQ(stride, next)
		s.bases = append(s.bases, next)
	}
	return s
}

func (s strided) row(r int) op.Mem {
	if r%3 == 0 {
		return at(s.bases[r/3], 0)
	}
	return op.Mem{Base: s.bases[r/3], Index: s.stride, Scale: uint8(r % 3)}
}

func (s strided) advance(bytes int) {
	for _, base := range s.bases {
		advance(base, bytes)
	}
}

func zero() reg.VecVirtual {
	v := asm.YMM()
	asm.VXORPS(v, v, v)
	return v
}

func load(m op.Mem) reg.VecVirtual {
	v := asm.YMM()
	asm.VMOVUPS(m, v)
	return v
}

func broadcast(source op.Op) reg.VecVirtual {
	v := asm.YMM()
	asm.VBROADCASTSS(source, v)
	return v
}

// constant declares a vector whose lane i holds bits(i).
func constant(name string, bits func(lane int) uint32) op.Mem {
	m := asm.GLOBL(name, attr.RODATA|attr.NOPTR)
	for i := range lanes {
		asm.DATA(4*i, op.U32(bits(i)))
	}
	return m
}

func splat(name string, value float64) op.Mem {
	return constant(name, func(int) uint32 { return math.Float32bits(float32(value)) })
}
