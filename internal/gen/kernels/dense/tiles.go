package dense

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/ir"
)

// Method is a way to multiply.
type Method string

// The methods.
const (
	// Stream gives a block one panel, whose inputs its warps share out.
	Stream Method = "stream"
	// Staged gives a block several panels, which share the activations.
	Staged Method = "staged"
	// Warpgroup is Staged with wgmma, and runs on sm_90a alone.
	Warpgroup Method = "warpgroup"
	// Piped is Stream with wgmma, for one or two panels. It runs on sm_90a alone, and expands no codes.
	Piped Method = "piped"
)

// ForHopper reports whether the method runs on sm_90a alone. All of those are persistent.
func (m Method) ForHopper() bool { return m == Warpgroup || m == Piped }

// Streams reports whether a dense matmul by the method takes no more rows than its tile's.
func (m Method) Streams() bool { return m == Stream || m == Piped }

// Tile is the shape of a matmul kernel. Products take the lowest tile whose Height holds their
// rows, or else the highest. Among those of one height that a GPU can run, one for Hopper wins,
// and then the one with most shared memory.
type Tile struct {
	Method Method
	// Rows and Outputs are the part of the result that a block computes at a time.
	Rows, Outputs int
	// Warps is the number that multiply, and Stages the slabs in their ring.
	Warps, Stages int
}

// Height is the most rows that the tile is meant for. The widest one needs two tiles' rows to fill a GPU.
func (t Tile) Height() int {
	if t.Method == Warpgroup && t.Rows == 128 && t.Outputs == 256 {
		return 2 * t.Rows
	}
	return t.Rows
}

// Threads is the size of a block.
func (t Tile) Threads() int {
	warps := t.Warps
	switch t.Method {
	case Stream:
		warps += finishers(t)
	case Warpgroup:
		warps += groupWarps
	case Piped:
		warps += pipedDepth(t) + finishers(t) + 1
	}
	return warps * ir.WarpLanes
}

func (t Tile) String() string {
	return fmt.Sprintf("%s%dx%d_w%d_s%d", t.Method, t.Rows, t.Outputs, t.Warps, t.Stages)
}

// mostSharedBytes is what an H100 gives a block.
const mostSharedBytes = 227 << 10

// Check says why the tile cannot be built for weights of so many bits, if it cannot.
func (t Tile) Check(bits int) error {
	among := func(x int, allowed ...int) bool { return slices.Contains(allowed, x) }
	switch {
	case t.Stages < 2 || t.Stages > 16:
		return errors.New("a ring has 2 to 16 stages")
	case t.Method == Stream && (!among(t.Rows, 4, 8, 16, 32) || t.Outputs != panelOutputs || t.Warps < 1 || t.Warps > 16):
		return errors.New("a stream tile has 4, 8, 16 or 32 rows, 32 outputs and 1 to 16 warps")
	case t.Method == Staged && (!among(t.Rows, 16, 32, 64, 128) || !among(t.Outputs, 64, 128, 256) || !among(t.Warps, 2, 4, 8)):
		return errors.New("a staged tile has 16, 32, 64 or 128 rows, 64, 128 or 256 outputs, and 2, 4 or 8 warps")
	case t.Method == Staged && (t.Rows < 4*t.Warps || t.Rows*t.Outputs > 4096*t.Warps):
		return errors.New("a staged tile has at least 4 rows and at most 4,096 sums for each warp")
	case t.Method == Warpgroup && (!among(t.Rows, 64, 128, 256) || !among(t.Outputs, 128, 256) || t.Rows*t.Outputs > 32<<10):
		return errors.New("a warpgroup tile has 64, 128 or 256 rows, 128 or 256 outputs, and at most 32,768 sums")
	case t.Method == Warpgroup && t.Warps != min(t.Rows/16, 8):
		return errors.New("a warpgroup tile has 4 warps for 64 rows, and 8 for more")
	case t.Method == Piped && (!among(t.Rows, 8, 16, 32) || !among(t.Outputs, 32, 64) || t.Outputs > 4*t.Rows || t.Warps != groupWarps):
		return errors.New("a piped tile has 8, 16 or 32 rows, 32 outputs or from 16 rows on 64, and 4 warps")
	case t.Method == Piped && weightBits(bits) != wide:
		return errors.New("a piped tile cannot expand codes")
	case !slices.Contains([]Method{Stream, Staged, Warpgroup, Piped}, t.Method):
		return fmt.Errorf("there is no method %q; use %s, %s, %s or %s", t.Method, Stream, Staged, Warpgroup, Piped)
	case t.sharedBytes(weightBits(bits)) > mostSharedBytes:
		return errors.New("its ring does not fit in the shared memory of any GPU")
	}
	return nil
}

// sharedBytes is a little more than the kernel takes.
func (t Tile) sharedBytes(bits weightBits) int {
	const rest = 512
	lines := t.Rows * lineBytes
	switch t.Method {
	case Stream:
		return t.Warps * (t.Stages*(bits.slabBytes()+lines) + lines)
	case Piped:
		return t.Stages*pipedStageBytes(t) + productSlabs*t.Rows*sumRowBytes + rest
	case Warpgroup:
		bits = wide
	}
	return t.Stages*(t.Outputs/panelOutputs*bits.slabBytes()+lines) + rest
}

// DefaultTiles returns the tiles for a kind of weights.
func DefaultTiles(w Weights) []Tile {
	if w.Scheme != "" {
		return schemeTiles(w.Scheme)
	}
	stages := map[int][]int{16: {2, 2, 2, 4, 4, 3}, 8: {4, 3, 2, 6, 5, 3}, 4: {6, 4, 3, 8, 6, 4}}[w.SlabBits()]
	// Codes are expanded once for each tile of rows.
	highest := Tile{Warpgroup, 256, 128, 8, 4}
	if w.bits == wide {
		highest = Tile{Warpgroup, 128, 256, 8, 4}
	}
	return []Tile{
		{Stream, 4, 32, 8, stages[0]},
		{Stream, 8, 32, 8, stages[1]},
		{Stream, 16, 32, 6, stages[2]},
		{Staged, 32, 128, 4, stages[3]},
		{Staged, 64, 128, 4, stages[4]},
		{Staged, 128, 128, 4, stages[5]},
		{Warpgroup, 128, 128, 8, 6},
		highest,
	}
}

// Candidates returns the tiles that could take the place of t, for a tuner to time. Their rings
// are as deep as lets one, two or three blocks share a multiprocessor with that much shared memory.
func Candidates(t Tile, bits, sharedBytes int) (tiles []Tile) {
	methods := []Method{Stream, Staged}
	if t.Method.ForHopper() {
		methods = []Method{Warpgroup, Piped}
	}
	for _, method := range methods {
		for _, outputs := range []int{32, 64, 128, 256} {
			for _, warps := range []int{4, 8, 16} {
				for blocks := 1; blocks <= 3; blocks++ {
					c := Tile{method, t.Height(), outputs, warps, 12}
					if half := (Tile{method, t.Height() / 2, outputs, warps, c.Stages}); half.Height() == t.Height() {
						c = half
					}
					for c.Stages > 1 && blocks*c.sharedBytes(weightBits(bits)) > sharedBytes-(blocks-1)<<10 {
						c.Stages--
					}
					if c.Check(bits) == nil && c.Height() == t.Height() && !slices.Contains(tiles, c) {
						tiles = append(tiles, c)
					}
				}
			}
		}
	}
	return tiles
}
