package experts

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/runtime/kernel"
)

// workspace is the memory through which the kernels pass their results. Their parameters describe the fields.
type workspace struct {
	scores, owners, members, sources, used kernel.Ptr
	// gated is bf16 [pairs][padded width of an expert], and results f32 [pairs][hidden].
	gated, results kernel.Ptr
	// These are the inputs of the two matmuls, if those have 8 bits.
	roundedX, roundedGated kernel.Ptr
}

// WorkspaceBytes returns the size of Mixture.Workspace.
func (k *Kernels) WorkspaceBytes() int64 { return k.bytes }

func (k *Kernels) layOut() {
	take := func(bytes int) kernel.Ptr {
		const align = 256
		start := k.bytes
		k.bytes += int64(intmath.RoundUp(bytes, align))
		return kernel.Ptr(start)
	}
	pairs, tiles, lines := k.MaxRows*k.Chosen, k.Chosen, k.Chosen*tileRows(&k.matmuls[0])
	for i := range k.matmuls {
		rows := tileRows(&k.matmuls[i])
		tiles, lines = max(tiles, k.tiles(k.MaxRows, rows)), max(lines, rows*k.tiles(k.MaxRows, rows))
	}
	k.offsets = workspace{
		scores: take(4 * pairs), owners: take(4 * tiles), members: take(4 * lines), sources: take(4 * lines), used: take(4),
		gated: take(2 * pairs * dense.Padded(k.Intermediate)), results: take(4 * pairs * k.Hidden),
	}
	if k.Rounds() {
		k.offsets.roundedX = take(int(dense.RoundedBytes(pairs, k.Hidden)))
		k.offsets.roundedGated = take(int(dense.RoundedBytes(pairs, k.Intermediate)))
	}
}

func (w workspace) at(base kernel.Ptr) workspace {
	return workspace{base + w.scores, base + w.owners, base + w.members, base + w.sources, base + w.used, base + w.gated, base + w.results, base + w.roundedX, base + w.roundedGated}
}
