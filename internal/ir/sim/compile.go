package sim

import (
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

const lanes = ir.WarpLanes

// vec is a register: a word for each lane. A 64-bit value takes two, low word
// first, and a predicate is a mask of lanes in word 0.
type vec = [lanes]uint32

// reg is an index into a warp's registers.
type reg = int32

// instr is one step of a flat program. It has either lanewise or run.
type instr struct {
	lanewise lanewiseOp
	run      warpOp
	out      [4]reg
	arg      [10]reg
	// imm is the IR's immediate, or the target of a jump.
	imm     int
	source  *ir.Instr
	product *productOperands
}

type program struct {
	code []instr
	// initial holds the registers before a launch, with the constants in place.
	initial []vec
	params  [][]reg
}

// compiler flattens structured IR. It reuses a register after its value's last
// use, which keeps a warp's state within the host's caches.
type compiler struct {
	program
	homes  [][]reg // by value ID
	consts map[ir.Value][]reg
	spare  []reg
	// unsettled has the values that may be a product's result.
	unsettled map[*ir.Value]bool
}

func compile(k *ir.Kernel) *program {
	c := &compiler{homes: make([][]reg, k.Values), consts: map[ir.Value][]reg{}, unsettled: productResults(k.Body)}
	c.fresh() // stands for the operands that an op lacks
	for _, p := range k.Params {
		c.params = append(c.params, c.define(p.Value))
	}
	c.block(k.Body, func() {})
	return &c.program
}

func (c *compiler) fresh() reg {
	c.initial = append(c.initial, vec{})
	return reg(len(c.initial) - 1)
}

func (c *compiler) take() reg {
	if len(c.spare) == 0 {
		return c.fresh()
	}
	r := c.spare[len(c.spare)-1]
	c.spare = c.spare[:len(c.spare)-1]
	return r
}

func (c *compiler) release(regs ...reg) { c.spare = append(c.spare, regs...) }

func registersFor(t ir.Type, next func() reg) []reg {
	if t == ir.I64 || t == ir.Ptr {
		return []reg{next(), next()}
	}
	return []reg{next()}
}

func (c *compiler) define(v *ir.Value) []reg {
	c.homes[v.ID] = registersFor(v.Type, c.take)
	return c.homes[v.ID]
}

func (c *compiler) home(v *ir.Value) []reg {
	if !v.Const {
		return c.homes[v.ID]
	}
	if c.consts[*v] == nil {
		c.consts[*v] = registersFor(v.Type, c.fresh)
		bits := v.Bits
		if v.Type == ir.Pred && bits != 0 {
			bits = allLanes
		}
		broadcast(c.initial, c.consts[*v], bits)
	}
	return c.consts[*v]
}

func broadcast(file []vec, home []reg, bits uint64) {
	for i, r := range home {
		splat(&file[r], uint32(bits>>(32*i)))
	}
}

func splat(d *vec, word uint32) {
	for i := range d {
		d[i] = word
	}
}

// emit appends a step and returns its place.
func (c *compiler) emit(source *ir.Instr, run warpOp, out []reg, args ...reg) int {
	step := instr{run: run, source: source}
	copy(step.out[:], out)
	copy(step.arg[:], args)
	c.code = append(c.code, step)
	return len(c.code) - 1
}

// block compiles b, and calls yield while the yielded values are still live.
func (c *compiler) block(b *ir.Block, yield func()) {
	dying := lastUses(b)
	bury := func(values []*ir.Value) {
		for _, v := range values {
			c.release(c.homes[v.ID]...)
		}
	}
	for i, in := range b.Instrs {
		switch in.Op {
		case ir.For:
			c.loop(in)
		case ir.If:
			c.branch(in)
		case ir.Note:
		default:
			c.plain(in)
		}
		bury(dying[i])
	}
	yield()
	bury(dying[len(b.Instrs)])
}

// lastUses lists, for each instruction of b and then for its yield, the results
// of b's own instructions that nothing needs after it.
func lastUses(b *ir.Block) [][]*ir.Value {
	last := map[*ir.Value]int{}
	use := func(at int, values []*ir.Value) {
		for _, v := range values {
			last[v] = at
		}
	}
	for i, in := range b.Instrs {
		use(i, in.Results)
		(&ir.Block{Instrs: b.Instrs[i : i+1]}).Walk(func(in *ir.Instr) {
			use(i, in.Args)
			for _, inner := range in.Blocks() {
				use(i, inner.Yield)
			}
		})
	}
	use(len(b.Instrs), b.Yield)
	dying := make([][]*ir.Value, len(b.Instrs)+1)
	for _, in := range b.Instrs {
		for _, v := range in.Results {
			dying[last[v]] = append(dying[last[v]], v)
		}
	}
	return dying
}

func (c *compiler) plain(in *ir.Instr) {
	var out, args []reg
	for i, v := range in.Args {
		args = append(args, c.home(v)...)
		if c.unsettled[v] && i >= in.Op.Tied {
			c.emit(in, requireSettled, nil, c.home(v)...)
		}
	}
	for _, v := range in.Results {
		out = append(out, c.define(v)...)
	}
	step := &c.code[c.emit(in, warpOps[in.Op], out, args...)]
	step.lanewise, step.imm = lanewiseOps[in.Op], in.Imm
	if shape, rest := in.Op.Group, len(args)-3; shape != nil {
		step.product = &productOperands{
			GroupShape: *shape, results: out, sums: args[:len(out)], a: args[len(out):rest], b: args[rest:][:2], accumulate: args[rest+2],
		}
	}
	if step.run == nil && step.lanewise == nil {
		step.run = func(w *warp, _ *instr) { w.fail(0, "the simulator has no meaning for this op") }
	}
}

// move copies v in the active lanes.
func (c *compiler) move(source *ir.Instr, v *ir.Value, to, from []reg) {
	run := moveWords
	switch {
	case v.Type == ir.Pred:
		run = movePredicate
	case c.unsettled[v]:
		run = moveSum
	case len(c.unsettled) > 0:
		run = moveSettled
	}
	for i := range to {
		if to[i] != from[i] {
			c.emit(source, run, to[i:], from[i])
		}
	}
}

func (c *compiler) branch(in *ir.Instr) {
	frame := []reg{c.take()}
	for _, v := range in.Results {
		c.define(v)
	}
	arm := func(enter warpOp, b *ir.Block) {
		skip := c.emit(in, enter, frame, c.home(in.Args[0])...)
		c.block(b, func() {
			for i, v := range in.Results {
				c.move(in, b.Yield[i], c.home(v), c.home(b.Yield[i]))
			}
		})
		c.code[skip].imm = len(c.code)
	}
	arm(enterThen, in.Body)
	if len(in.Else.Instrs)+len(in.Results) > 0 {
		arm(enterElse, in.Else)
	}
	c.emit(in, restoreMask, frame)
	c.release(frame...)
}

func (c *compiler) loop(in *ir.Instr) {
	frame, params := []reg{c.take()}, in.Body.Params
	index := c.define(params[0])
	c.move(in, in.Args[0], index, c.home(in.Args[0]))
	for i, v := range in.Results {
		c.homes[params[i+1].ID] = c.define(v)
		c.move(in, in.Args[i+3], c.home(v), c.home(in.Args[i+3]))
	}
	c.emit(in, saveMask, frame)
	head := c.emit(in, testLoop, nil, index[0], c.home(in.Args[1])[0])
	c.block(in.Body, func() { c.carry(in) })
	c.code[c.emit(in, repeatLoop, index, c.home(in.Args[2])...)].imm = head
	c.code[head].imm = len(c.code)
	c.emit(in, restoreMask, frame)
	c.release(frame[0], index[0])
}

// carry moves a loop's yielded values into place, as if all at once.
func (c *compiler) carry(in *ir.Instr) {
	from := make([][]reg, len(in.Results))
	var copies []reg
	for i, v := range in.Body.Yield {
		from[i] = c.home(v)
		if slices.Contains(in.Body.Params[1:i+1], v) {
			from[i] = registersFor(v.Type, c.take)
			copies = append(copies, from[i]...)
			c.move(in, v, from[i], c.home(v))
		}
	}
	for i, v := range in.Results {
		c.move(in, in.Body.Yield[i], c.home(v), from[i])
	}
	c.release(copies...)
}
