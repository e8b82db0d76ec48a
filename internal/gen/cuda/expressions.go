package cuda

import (
	"fmt"
	"math"
	"strings"

	"github.com/kerf/kerf/internal/ir"
)

// precedence is C++'s, loosest first, with the bitwise operators and shifts as one level.
type precedence int

const (
	conditional precedence = iota
	logical
	bitwise
	comparison
	additive
	multiplicative
	unary
	primary
)

type operator struct {
	symbol string
	level  precedence
	// compounds is set if x = x op y can be written x op= y.
	compounds bool
}

var operators = map[ir.Op]operator{
	ir.IAdd: {"+", additive, true}, ir.ISub: {"-", additive, true}, ir.PtrAdd: {"+", additive, true},
	ir.FAdd: {"+", additive, true}, ir.FSub: {"-", additive, true},
	ir.IMul: {"*", multiplicative, true}, ir.LMul: {"*", multiplicative, true}, ir.MulWide: {"*", multiplicative, false},
	ir.UDiv: {"/", multiplicative, true}, ir.URem: {"%", multiplicative, true},
	ir.FMul: {"*", multiplicative, true}, ir.FDiv: {"/", multiplicative, true},
	ir.And: {"&", bitwise, true}, ir.Or: {"|", bitwise, true}, ir.Xor: {"^", bitwise, true},
	ir.Shl: {"<<", bitwise, true}, ir.Shr: {">>", bitwise, true},
	ir.ILt: {"<", comparison, false}, ir.ILe: {"<=", comparison, false},
	ir.IEq: {"==", comparison, false}, ir.INe: {"!=", comparison, false},
	ir.FLt: {"<", comparison, false}, ir.FLe: {"<=", comparison, false}, ir.FEq: {"==", comparison, false},
	ir.PAnd: {"&&", logical, false}, ir.POr: {"||", logical, false},
}

var (
	builtins = map[ir.Op]string{
		ir.ThreadX: "threadIdx.x", ir.BlockX: "blockIdx.x", ir.BlockY: "blockIdx.y", ir.BlockZ: "blockIdx.z",
	}
	libraryFunctions = map[ir.Op]string{ir.Fma: "fmaf", ir.FMin: "fminf", ir.FMax: "fmaxf", ir.Widen: "u64"}
)

type expr struct {
	text  string
	level precedence
	// The parts of a binary expression.
	operator    operator
	left, right string
}

func atom(format string, args ...any) expr {
	return expr{text: fmt.Sprintf(format, args...), level: primary}
}

// atLeast returns the text, in parentheses if it binds more loosely than level.
func (e expr) atLeast(level precedence) string {
	if e.level < level {
		return "(" + e.text + ")"
	}
	return e.text
}

// binary adds the parentheses that C++ needs, and those that a reader needs
// where bitwise or logical operators mix with others.
func binary(op operator, x, y expr) expr {
	left, right := op.level, op.level+1
	switch op.level {
	case bitwise:
		left, right = unary, unary
	case logical:
		left = right
	}
	if x.operator.symbol == op.symbol {
		left = op.level
	}
	text := x.atLeast(left) + " " + op.symbol + " " + y.atLeast(right)
	return expr{text: text, level: op.level, operator: op, left: x.text, right: y.text}
}

// plain prints a value where its context converts it, so that a literal needs no suffix.
func (p *printer) plain(v *ir.Value) expr {
	switch {
	case v.Const:
		return literal(v, false)
	case p.inlined[v]:
		return p.expression(p.defined[v].instr)
	}
	return atom("%s", p.variables.of(v).name)
}

// typed prints a value with exactly its type.
func (p *printer) typed(v *ir.Value) expr {
	if v.Const {
		return literal(v, true)
	}
	return p.plain(v)
}

func (p *printer) signed(v *ir.Value) expr {
	if n := int32(v.Bits); v.Const && n != math.MinInt32 {
		return atom("%d", n)
	}
	return atom("int(%s)", p.plain(v).text)
}

func (p *printer) arguments(values []*ir.Value) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = p.plain(v).text
	}
	return texts
}

// expression prints an instruction with one result.
func (p *printer) expression(in *ir.Instr) expr {
	x := in.Args
	if in.Op == ir.FMul && p.added[in.Results[0]] {
		// Unlike *, this is never fused with the addition, so the result is that of the PTX.
		return atom("__fmul_rn(%s)", strings.Join(p.arguments(x), ", "))
	}
	if op, ok := operators[in.Op]; ok {
		return p.infix(in.Op, op, x[0], x[1])
	}
	if name, ok := builtins[in.Op]; ok {
		return atom("%s", name)
	}
	switch in.Op {
	case ir.ISelect, ir.FSelect:
		yes := p.plain(x[1])
		if x[2].Const {
			yes = p.typed(x[1])
		}
		text := p.plain(x[0]).atLeast(logical) + " ? " + yes.atLeast(logical) + " : " + p.plain(x[2]).atLeast(logical)
		return expr{text: text, level: conditional}
	case ir.PNot:
		return expr{text: "!" + p.plain(x[0]).atLeast(primary), level: unary}
	case ir.FNeg:
		return expr{text: "-" + p.plain(x[0]).atLeast(primary), level: unary}
	case ir.IToF:
		return atom("float(%s)", p.signed(x[0]).text)
	case ir.TableAddr:
		p.called[in.Op] = true
		return atom("%s(%s)", in.Op.Name, p.tables[in.Imm])
	case ir.Prmt:
		return atom("%s(%s, %s, %s)", p.callee(in), p.plain(x[0]).text, p.plain(x[1]).text, p.mask(x[2]).text)
	}
	return atom("%s(%s)", p.callee(in), strings.Join(p.arguments(x), ", "))
}

func (p *printer) infix(code ir.Op, op operator, x, y *ir.Value) expr {
	switch {
	case code == ir.ILt || code == ir.ILe:
		return binary(op, p.signed(x), p.signed(y))
	case code == ir.MulWide && y.Const && y.Bits == 1:
		return atom("u64(%s)", p.plain(x).text)
	case code == ir.MulWide:
		return binary(op, atom("u64(%s)", p.plain(x).text), p.plain(y))
	case code == ir.IAdd && y.Const && int32(y.Bits) < 0 && int32(y.Bits) > -largestDecimal:
		return binary(operators[ir.ISub], p.typed(x), atom("%d", -int32(y.Bits)))
	case code == ir.And || code == ir.Or || code == ir.Xor:
		return binary(op, p.typed(x), p.mask(y))
	case code == ir.Shl || code == ir.Shr || y.Const:
		return binary(op, p.typed(x), p.plain(y))
	}
	return binary(op, p.plain(x), p.plain(y))
}

// mask prints a value whose bits matter more than its magnitude.
func (p *printer) mask(v *ir.Value) expr {
	if v.Const && v.Bits > 0xff {
		return atom("%#x", v.Bits)
	}
	return p.plain(v)
}

func (p *printer) callee(in *ir.Instr) string {
	if name, ok := libraryFunctions[in.Op]; ok {
		return name
	}
	p.called[in.Op] = true
	if in.Imm != 0 {
		return fmt.Sprintf("%s<%d>", in.Op.Name, in.Imm)
	}
	return in.Op.Name
}
