package tile

import "github.com/kerf/kerf/internal/ir"

// SignalBytes is the shared memory that a signal takes.
const SignalBytes = 8

// Pipe is the signals of a ring of stages in shared memory, which some warps fill and others use.
type Pipe struct {
	b                   *Builder
	stages, full, empty int
}

// NewPipe returns a pipe whose stages are full after so many arrivals of the
// producers, and empty after so many of the consumers. A Barrier must follow.
func (b *Builder) NewPipe(stages, fillers, emptiers int) *Pipe {
	p := &Pipe{b: b, stages: stages, full: b.Shared(stages * SignalBytes), empty: b.Shared(stages * SignalBytes)}
	b.If(b.Thread().Lt(stages), func() {
		b.Emit(ir.InitSignal, p.full, b.Thread().Mul(SignalBytes), fillers)
		b.Emit(ir.InitSignal, p.empty, b.Thread().Mul(SignalBytes), emptiers)
		b.Emit(ir.ProxyFence, 0)
	})
	return p
}

// Cursor is a thread's place in a pipe.
type Cursor struct {
	pipe       *Pipe
	stage, lap *Var
}

// Cursor declares a cursor at the first stage, for the rest of the current block.
func (p *Pipe) Cursor() Cursor {
	return Cursor{p, p.b.Var("stage", p.b.Int(0)), p.b.Var("lap", p.b.Int(0))}
}

// Stage returns the index of the current stage.
func (c Cursor) Stage() Val { return c.stage.Val }

// Full returns the offset of the signal at which producers arrive.
func (c Cursor) Full() Val { return c.stage.Mul(SignalBytes).Add(c.pipe.full).Named("full") }

// Empty returns the offset of the signal at which consumers arrive.
func (c Cursor) Empty() Val { return c.stage.Mul(SignalBytes).Add(c.pipe.empty).Named("empty") }

// AwaitFull waits until the stage has been filled.
func (c Cursor) AwaitFull() { c.pipe.b.Emit(ir.AwaitSignal, 0, c.Full(), c.lap) }

// AwaitEmpty waits until the stage has been used, or not at all on the first lap.
func (c Cursor) AwaitEmpty() { c.pipe.b.Emit(ir.AwaitSignal, 0, c.Empty(), c.lap.Xor(1)) }

// Advance moves to the next stage.
func (c Cursor) Advance() {
	next := c.stage.Add(1)
	within := next.Lt(c.pipe.stages)
	c.stage.Set(within.Select(next, 0))
	c.lap.Set(within.Select(c.lap.Val, c.lap.Xor(1)))
}

// ArriveAsWarp makes one arrival at the signal x, after all that the warp's lanes did so far.
func (x Val) ArriveAsWarp() {
	x.b.WarpBarrier()
	x.b.If(x.b.Lane().Eq(0), func() { x.b.Emit(ir.Arrive, 0, x) })
}
