package sim

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

const allLanes = 1<<lanes - 1

// Fault is something that a kernel did and must not do.
type Fault struct {
	Kernel string
	Block  [3]int
	Thread int
	// Instruction is a line of the kernel's text form.
	Instruction string
	Reason      string
}

func (f *Fault) Error() string {
	return fmt.Sprintf("sim: kernel %s, block (%d, %d, %d), thread %d, at `%s`: %s",
		f.Kernel, f.Block[0], f.Block[1], f.Block[2], f.Thread, f.Instruction, f.Reason)
}

// function is a loaded kernel, with the state of the one block that runs at a time.
type function struct {
	device *Device
	source *ir.Kernel
	tables []uint64
	// program and warps are made at the first launch.
	program          *program
	warps            []warp
	block            [3]int
	overlaps, hopper bool
	// awaited says that a thread of this launch has passed AwaitEarlier.
	awaited bool
	// progress counts the events that can end a stall.
	progress int
	// spareRegisters is what warps have given up, for each of their threads.
	spareRegisters int
	room           *productRoom
}

type warp struct {
	*function
	memory *memory
	shared *sharedMemory
	regs   []vec
	// first is the thread of lane 0.
	first int
	// next is the step to run, and mask has the lanes that run it.
	next int
	mask uint32
	// early has the lanes that may be running beside earlier kernels.
	early uint32
	// barrier is where the warp waits; nil while it runs, and once it has ended.
	barrier *instr
	running bool
	// stalled says why the warp cannot pass its step for now, or is nil.
	stalled *stall
	copies  copyQueue
	// lastWarpBarrier and clocks tell which accesses each lane follows.
	lastWarpBarrier uint32
	clocks          [lanes]*clock
	products        productQueue
	batches         []int32 // by register
	groupTrace      uint64
	registers       int
	// panels is room for the operands of an mma.
	panels [2]panel
}

func newFunction(d *Device, source *ir.Kernel) *function {
	f := &function{device: d, source: source}
	for _, table := range source.Tables {
		var data []byte
		for _, word := range table.Words {
			data = binary.LittleEndian.AppendUint32(data, word)
		}
		a := d.memory.allocate(int64(len(data)))
		a.write(0, data)
		a.readOnly = true
		f.tables = append(f.tables, a.base)
	}
	return f
}

func (f *function) Launch(grid kernel.Grid, args []uint64) error {
	switch {
	case f.device.closed:
		return errClosed
	case len(args) != len(f.source.Params):
		return fmt.Errorf("sim: kernel %s takes %d arguments, not %d", f.source.Name, len(f.source.Params), len(args))
	case min(grid.X, grid.Y, grid.Z) < 0 || grid.X > maxGridX || max(grid.Y, grid.Z) > maxGridYZ:
		return fmt.Errorf("sim: kernel %s: no GPU can launch the grid %v", f.source.Name, grid)
	case grid.X == 0:
		return nil
	}
	if g := f.device.recording; g != nil {
		g.launches = append(g.launches, launch{f, grid, slices.Clone(args)})
		return nil
	}
	f.prepare(args)
	return f.runGrid(grid)
}

func (f *function) prepare(args []uint64) {
	if f.program == nil {
		f.program, f.overlaps, f.hopper = compile(f.source), f.source.Overlaps(), f.source.NeedsHopper()
		if f.hopper {
			f.room = &productRoom{}
		}
		for first := 0; first < f.source.Threads; first += lanes {
			f.warps = append(f.warps, warp{
				function: f, memory: &f.device.memory, shared: &f.device.shared,
				regs: slices.Clone(f.program.initial), batches: make([]int32, len(f.program.initial)), first: first,
			})
		}
	}
	for i := range f.warps {
		for p, home := range f.program.params {
			broadcast(f.warps[i].regs, home, args[p])
		}
	}
}

func (f *function) runGrid(grid kernel.Grid) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Fault:
			err = r
		default:
			panic(r)
		}
	}()
	f.awaited = false
	if f.device.options.InTurn {
		f.device.memory.hostAccesses++
	}
	for z := range max(grid.Z, 1) {
		for y := range max(grid.Y, 1) {
			for x := range grid.X {
				f.block = [3]int{x, y, z}
				f.runBlock()
			}
		}
	}
	if f.overlaps && !f.awaited {
		return &Fault{Kernel: f.source.Name, Instruction: ir.AwaitEarlier.Name, Reason: "no thread of the launch passes it, so later kernels could overtake"}
	}
	return nil
}

func (w *warp) run() {
	code, regs := w.program.code, w.regs
	if w.stalled != nil {
		w.next, w.stalled = w.next-1, nil
	}
	for w.running = true; w.running && w.next < len(code); {
		in := &code[w.next]
		w.next++
		if in.lanewise != nil {
			in.lanewise(&regs[in.out[0]], &regs[in.arg[0]], &regs[in.arg[1]], &regs[in.arg[2]])
		} else {
			in.run(w, in)
		}
	}
}

// fail ends the launch with a fault at the step that is running.
func (w *warp) fail(lane int, format string, args ...any) {
	panic(&Fault{
		Kernel: w.source.Name, Block: w.block, Thread: w.first + lane,
		Instruction: w.program.code[w.next-1].source.String(), Reason: fmt.Sprintf(format, args...),
	})
}

// lowest returns the first lane of a mask that is not empty.
func lowest(mask uint32) int { return bits.TrailingZeros32(mask) & (lanes - 1) }

func (w *warp) requireAllLanes(what string) {
	if w.mask != allLanes {
		w.fail(lowest(w.mask), "divergent %s: thread %d does not come to it", what, w.first+lowest(^w.mask))
	}
}

func (w *warp) in(in *instr, i int) *vec  { return &w.regs[in.arg[i]] }
func (w *warp) out(in *instr, i int) *vec { return &w.regs[in.out[i]] }
