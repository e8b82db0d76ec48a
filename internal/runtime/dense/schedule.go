package dense

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/runtime/kernel"
)

// tailBytes of weights are left to a block when it admits the next kernel. They take about as long as a launch.
const tailBytes = 128 << 10

// tiling is a matmul kernel and its constants.
type tiling struct {
	generated.Matmul
	// height is the most rows that it is meant for.
	height, rows, outputs int
	// minSplitSlabs is zero for a kernel that takes one split and one tile of rows.
	minSplitSlabs          int
	persistent, takesPairs bool
}

// possible reports whether the tile has whole panels, and takes all the rows that it is meant for.
func (t *tiling) possible() bool {
	return t.outputs%panelOutputs == 0 && (t.minSplitSlabs > 0 || t.height <= t.rows)
}

// matmulRoles returns the roles of the matmuls that a device uses, by the height of their tiles.
func matmulRoles(lib *kernel.Library, decoder *kernel.Decoder, device kernel.DeviceInfo) []string {
	entry := func(role string) *kernel.Kernel { return lib.Kernel(decoder.Kernels[role]) }
	height := func(role string) int { return entry(role).Constants["height"] }
	roles := slices.DeleteFunc(slices.Sorted(maps.Keys(decoder.Kernels)), func(role string) bool {
		k := entry(role)
		return k == nil || k.Family != "matmul" || !k.RunsOn(device)
	})
	// Of two as high, the one for this very chip comes first, and then the one with the deeper ring.
	slices.SortStableFunc(roles, func(a, b string) int {
		return cmp.Or(height(a)-height(b), cmp.Compare(entry(b).Arch, entry(a).Arch), entry(b).SharedBytes-entry(a).SharedBytes)
	})
	return slices.CompactFunc(roles, func(a, b string) bool { return height(a) == height(b) })
}

func loadTilings(l *loader, maxRows int) (tilings []tiling) {
	for _, role := range matmulRoles(l.lib, l.decoder, l.dev.Info()) {
		k := load(l, generated.LoadMatmul, role, "height", "tile_rows", "tile_outputs")
		if l.err != nil {
			return nil
		}
		c := k.Constants
		t := tiling{k, c["height"], c["tile_rows"], c["tile_outputs"], c["min_split_slabs"], c["persistent"] != 0, c["takes_pairs"] != 0}
		if !t.possible() {
			l.err = fmt.Errorf("kernel %s has an impossible tile in the manifest; run `kerfc build` again", k.Name)
			return nil
		}
		if tilings = append(tilings, t); t.height >= maxRows {
			return tilings
		}
	}
	if len(tilings) == 0 || tilings[len(tilings)-1].minSplitSlabs <= 0 {
		return nil
	}
	return tilings
}

// Heights returns the heights of the loaded matmuls' tiles, in order.
func (k *Kernels) Heights() (heights []int) {
	for _, t := range k.tilings {
		heights = append(heights, t.height)
	}
	return heights
}

// schedule is how a product is spread over the device.
type schedule struct {
	tiling                     *tiling
	blocks, splits, splitSlabs int
	tailSlabs                  int
}

// schedule takes the lowest tile that holds the rows. Where that would leave
// most multiprocessors idle, it splits the inputs too.
func (k *Kernels) schedule(p *Product) schedule {
	tilings := k.tilings
	if p.Weights.Scaled != 0 {
		tilings = k.scheme.tilings
	}
	t := &tilings[0]
	for i := 1; i < len(tilings) && t.height < p.Rows; i++ {
		t = &tilings[i]
	}
	tiles, slabs := intmath.CeilDiv(p.Rows, t.rows)*intmath.CeilDiv(p.Weights.Outputs, t.outputs), p.Weights.slabs()
	s := schedule{tiling: t, splitSlabs: slabs}
	if t.minSplitSlabs > 0 {
		s.splitSlabs = intmath.CeilDiv(slabs, max(1, min(k.multiprocessors/max(1, tiles), slabs/t.minSplitSlabs)))
	}
	s.splits = intmath.CeilDiv(slabs, s.splitSlabs)
	s.blocks = tiles * s.splits
	switch {
	case t.persistent && p.Rows > t.rows:
		s.blocks = min(s.blocks, k.multiprocessors)
	case t.persistent:
		// Memory sets the pace, so all blocks should have as many jobs, and end together.
		s.blocks = intmath.CeilDiv(s.blocks, max(1, intmath.CeilDiv(s.blocks, k.multiprocessors)))
	}
	s.tailSlabs = p.Weights.TailSlabs(t.outputs)
	return s
}

// MatmulScratchBytes is the most scratch memory that any product needs. A
// split product has at most one block for each multiprocessor.
func (k *Kernels) MatmulScratchBytes() int64 {
	sums := 0
	for _, t := range slices.Concat(k.tilings, k.scheme.tilings) {
		sums = max(sums, t.rows*t.outputs)
	}
	return 4 * int64(sums) * int64(k.multiprocessors)
}
