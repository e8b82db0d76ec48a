package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	groupWarps = ir.GroupThreads / ir.WarpLanes
	// attendingGroups is the number of warpgroups that hold a task's units.
	attendingGroups = plan.PrefillUnits / groupWarps
)

// hopperPrefiller builds flash attention on Hopper's tensor cores. The last warps fill
// a ring of keys and one of values. Two warpgroups attend to them, and take turns at
// the tensor cores, so that one's softmax runs during the other's products.
type hopperPrefiller struct {
	keys, values *ring
	// queries has the rows of all units, laid out like keys.
	queries int
	// ready and turns have a signal for each attending group.
	ready, turns int
}

func buildHopperPrefill(a *plan.Attention) (*ir.Kernel, error) {
	shape := a.Launch.Ring
	k := ir.Kernel{
		Name: a.HopperPrefill, Threads: (plan.PrefillUnits + 2*shape.Fillers) * ir.WarpLanes,
		Constants: map[string]int{"slices": 1, "finishes": 1},
	}
	var p hopperPrefiller
	return buildTasks(a, k, func(b *tile.Builder, exact, cold *pool) {
		p.reserve(b, shape, exact, cold)
		stageExpansion(b, cold, k.Threads)
		b.Barrier()
	}, func(t *task) {
		b := t.b
		// The shuffle shows the compiler that all lanes agree.
		warp := b.Warp().Shuffle(0).Named("role")
		b.IfElse(warp.Lt(plan.PrefillUnits), func() {
			b.Emit(ir.GrowRegisters, shape.AttendRegisters)
			p.attend(t, warp.Div(groupWarps).Named("warpgroup"))
		}, func() {
			b.Emit(ir.ShrinkRegisters, shape.FillRegisters)
			rank := warp.Sub(plan.PrefillUnits).Div(2).Named("rank")
			b.If(t.length().Gt(0), func() {
				b.Note("Fill the ring of keys, or that of values.")
				b.IfElse(warp.Rem(2).Eq(0), func() { p.keys.fill(t, rank) }, func() { p.values.fill(t, rank) })
			})
		})
	})
}

func (p *hopperPrefiller) reserve(b *tile.Builder, shape plan.Ring, exact, cold *pool) {
	p.keys, p.values = newRing(b, shape, exact.keys, cold.keys), newRing(b, shape, exact.values, cold.values)
	p.queries = b.SharedAligned(plan.PrefillUnits*p.keys.tileBytes(), atomAlign)
	p.ready = b.Shared(2 * attendingGroups * tile.SignalBytes)
	p.turns = p.ready + attendingGroups*tile.SignalBytes
	b.If(b.Thread().Lt(2*attendingGroups), func() { b.Emit(ir.InitSignal, p.ready, b.Thread().Mul(tile.SignalBytes), groupWarps) })
	for _, r := range []*ring{p.keys, p.values} {
		r.pipe = b.NewPipe(shape.Stages, shape.Fillers, plan.PrefillUnits)
	}
}

// stageQueries returns the warpgroup's queries, once they are in shared memory.
func (p *hopperPrefiller) stageQueries(t *task, group tile.Val) tile.Descriptor {
	b, m := t.b, p.keys.swizzled
	own := b.Warp().Mul(p.keys.tileBytes()).Add(m.laneOffset(b.Group(), b.InGroup().Mul(2*quadBytes)))
	for r := range t.positions {
		from := t.query(r).At(b.InGroup(), quadBytes)
		for column := 0; column < m.rowBytes; column += patchBytes {
			address, offset := m.step(own, atomRows*r, column)
			for i := range 2 {
				b.Emit(ir.CopyAsync8, p.queries+offset+i*quadBytes, address, from.Offset(b.Int(column+i*patchBytes/2)), quadBytes)
			}
		}
	}
	ready := group.Mul(tile.SignalBytes).Add(p.ready)
	publish(b, ready)
	b.Emit(ir.AwaitSignal, 0, ready, 0)
	return m.describe(group.Mul(groupWarps * p.keys.tileBytes()).Add(p.queries))
}

// baton is a warpgroup's right to start products. The first group has it first.
type baton struct {
	b          *tile.Builder
	own, other tile.Val
	parity     *tile.Var
}

func (p *hopperPrefiller) newBaton(b *tile.Builder, group tile.Val) baton {
	other := group.Xor(1)
	return baton{b, group.Mul(tile.SignalBytes).Add(p.turns), other.Mul(tile.SignalBytes).Add(p.turns), b.Var("parity", other)}
}

func (t baton) await() {
	t.b.Emit(ir.AwaitSignal, 0, t.own, t.parity)
	t.parity.Set(t.parity.Xor(1))
}

func (t baton) pass() {
	t.other.ArriveAsWarp()
}

func (p *hopperPrefiller) attend(t *task, group tile.Val) {
	b, queries := t.b, p.stageQueries(t, group)
	o := newOnline(t, t.HeadDim)
	// If a path led from the outputs' zeros straight to a wait, ptxas would serialise all products.
	b.If(t.length().Gt(0), func() { p.follow(o, queries, p.newBaton(b, group)) })
	o.eachRow(func(position tile.Val, row partial) {
		b.IfElse(t.out.rowBytes.Ne(0), func() { o.finish(position, row) }, func() { o.leave(position, row, b.Int(0)) })
	})
}

// follow takes a warpgroup along the route. In one turn, it starts the outputs of a
// stage and the scores of the next.
func (p *hopperPrefiller) follow(o *online, queries tile.Descriptor, turn baton) {
	b := o.b
	scores, output := tile.GroupSums(b.Accumulators("s", 2*p.keys.Tiles)), tile.GroupSums(o.output)
	keys, values := p.keys.pipe.Cursor(), p.values.pipe.Cursor()
	turn.await()
	b.For("first", 0, o.length().Max(1), p.keys.Tiles, func(first tile.Val) {
		keys.AwaitFull()
		p.startScores(b, scores, queries, keys)
		turn.pass()
		b.If(first.Gt(0), func() {
			b.Emit(ir.AwaitProducts, 1)
			values.Empty().ArriveAsWarp()
			values.Advance()
		})
		b.Emit(ir.AwaitProducts, 0)
		scores.Settle()
		output.Settle()
		keys.Empty().ArriveAsWarp()
		keys.Advance()

		weights := o.weigh(scores, first)
		values.AwaitFull()
		turn.await()
		p.startOutputs(b, output, weights, values)
	})
	turn.pass()
	b.Emit(ir.AwaitProducts, 0)
	output.Settle()
}

func (p *hopperPrefiller) startScores(b *tile.Builder, scores tile.GroupSums, queries tile.Descriptor, at tile.Cursor) {
	b.Note("Scores: queries times keys.")
	keys := p.keys.describe(p.keys.stage(at))
	b.Emit(ir.BeginProducts, 0)
	for column := 0; column < p.keys.rowBytes; column += 2 * kernel.BlockChannels {
		offset := p.keys.offset(0, column)
		scores.StartProduct(tile.GroupProduct{Type: p.keys.exact.half(), A: queries.Plus(offset), B: keys.Plus(offset), Accumulate: min(column, 1)})
	}
	b.Emit(ir.CommitProducts, 0)
}

func (p *hopperPrefiller) startOutputs(b *tile.Builder, output tile.GroupSums, weights []tile.A, at tile.Cursor) {
	b.Note("Outputs: weights times values.")
	values := p.values.describe(p.values.stage(at))
	var settled []tile.A
	for _, left := range weights {
		settled = append(settled, left.Settled())
	}
	b.Emit(ir.BeginProducts, 0)
	for i, left := range settled {
		output.StartProduct(tile.GroupProduct{Type: left.Type, A: left, B: values.Plus(i * p.values.tileBytes()), TransposedB: true, Accumulate: 1})
	}
	b.Emit(ir.CommitProducts, 0)
}
