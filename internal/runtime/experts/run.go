package experts

import (
	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/runtime/kernel"
)

// Weights is one layer's experts on the device.
type Weights struct {
	// GateUp, from dense.Interleave, and Down are those of the first held expert. The others' follow them, end to end.
	GateUp, Down dense.Matrix
	// Bias and Scales, if set, are f32 [Count], as in model.Experts.
	Bias, Scales kernel.Ptr
	// With static scales, these have those of the two matmuls' inputs, f32 [Count].
	GateUpInputs, DownInputs kernel.Ptr
}

// Mixture is one layer's routed MLPs on some rows.
type Mixture struct {
	Weights
	Rows int
	// Live is an i32 that no kernel writes: the number of rows, at least one, before the padding, whose sums are zero.
	Live kernel.Ptr
	// Logits is the router's results, f32 [Rows][Count, rounded up to 4].
	Logits kernel.Ptr
	// X is bf16 [Rows][Hidden]. Squares, if set, are those of a dense.Normed whose Values are X. Eps is the norm's.
	X, Squares kernel.Ptr
	Eps        float32
	// Out, f32 [Rows][Hidden], receives the weighted sums, or with Add is added to. Next, if set, starts a norm of it.
	Out  kernel.Ptr
	Add  bool
	Next dense.Normed
	// Picks receives the rows' experts, best first: i32 [Rows][Chosen], with -1 for padding.
	Picks kernel.Ptr
	// Workspace has WorkspaceBytes, which must be zero before their first use.
	Workspace kernel.Ptr
}

// Run launches a mixture.
func (k *Kernels) Run(m *Mixture) (err error) {
	w, matmul := k.offsets.at(m.Workspace), k.matmul(m.Rows)
	gateUp := dense.Product{Out: w.gated, X: m.X, Weights: m.GateUp, Rows: m.Rows * k.Chosen, Epilogue: dense.Gate, GELU: k.GELU, Squares: m.Squares, Eps: m.Eps}
	tiles := k.Chosen
	if k.routesAlone(m.Rows) {
		err = k.routeAndMultiply(m, &w, &gateUp)
	} else {
		tiles = k.tiles(m.Rows, tileRows(matmul))
		if err = k.routeAndSort(m, &w, tiles, tileRows(matmul)); err == nil {
			err = k.multiplyRouted(m, &w, &gateUp, tiles)
		}
	}
	if err != nil {
		return err
	}
	down := dense.Product{Out: w.results, X: w.gated, Weights: m.Down, Rows: gateUp.Rows}
	if err := k.round(&down, w.roundedGated, down.Rows, dense.PickedScales{Picks: m.Picks, Scales: m.DownInputs, Sharers: 1}); err != nil {
		return err
	}
	if err := k.multiply(matmul, &down, &w, w.members, tiles); err != nil {
		return err
	}
	return k.combineResults(m, &w)
}

// flags sets bit 0 for the first, and bit 1 for the second.
func flags(first, second bool) (bits int32) {
	if first {
		bits |= 1
	}
	if second {
		bits |= 2
	}
	return bits
}

func (k *Kernels) routeAndSort(m *Mixture, w *workspace, tiles, lines int) error {
	if err := k.route.Launch(kernel.Grid{X: m.Rows}, generated.ExpertsRouteArgs{
		Picks: m.Picks, Scores: w.scores, Logits: m.Logits, ChoiceBias: m.Bias, Live: m.Live,
		Experts: int32(k.Count), Chosen: int32(k.Chosen), Groups: int32(k.Groups), GroupsChosen: int32(k.GroupsChosen), Routing: flags(k.Sigmoid, m.Bias != 0),
	}); err != nil {
		return err
	}
	return k.sort.Launch(kernel.Grid{X: 1}, generated.ExpertsSortArgs{
		Owners: w.owners, Members: w.members, Sources: w.sources, Used: w.used, Picks: m.Picks, Pairs: int32(m.Rows * k.Chosen), Chosen: int32(k.Chosen),
		Tiles: int32(tiles), TileRows: int32(lines), FirstHeld: int32(k.First), Held: int32(k.Held),
	})
}

func (k *Kernels) routeAndMultiply(m *Mixture, w *workspace, p *dense.Product) error {
	if err := k.round(p, w.roundedX, 1, dense.PickedScales{}); err != nil {
		return err
	}
	outputs := k.single.Constants["tile_outputs"]
	grid := k.grid(k.single.Constants, p, k.Chosen)
	return k.single.Launch(grid, generated.ExpertsSingleArgs{
		Out: p.Out, Rows: int32(p.Rows), Outputs: int32(p.Weights.Outputs), Flags: p.Flags(), X: p.X, XSquares: p.Squares, Eps: p.Eps,
		Inputs: int32(p.Weights.Inputs), Weights: p.Weights.Data, TailSlabs: int32(p.Weights.TailSlabs(outputs)),
		Owners: w.owners, Members: w.members, Used: w.used, Blocks: int32(grid.X), Picks: m.Picks, Scores: w.scores, Logits: m.Logits, ChoiceBias: m.Bias,
		Experts: int32(k.Count), Chosen: int32(k.Chosen), Groups: int32(k.Groups), GroupsChosen: int32(k.GroupsChosen), Routing: flags(k.Sigmoid, m.Bias != 0),
		FirstHeld: int32(k.First), Held: int32(k.Held),
	})
}

// grid returns that of a matmul with these constants.
func (k *Kernels) grid(constants map[string]int, p *dense.Product, tiles int) kernel.Grid {
	across := intmath.CeilDiv(p.Weights.Outputs, constants["tile_outputs"])
	if constants["persistent"] != 0 {
		return kernel.Grid{X: min(across*tiles, k.multiprocessors)}
	}
	return kernel.Grid{X: across, Y: tiles}
}

// multiply takes the list that has each line's row of X.
func (k *Kernels) multiply(matmul *generated.ExpertsMatmul, p *dense.Product, w *workspace, sources kernel.Ptr, tiles int) error {
	outputs := matmul.Constants["tile_outputs"]
	grid := k.grid(matmul.Constants, p, tiles)
	return matmul.Launch(grid, generated.ExpertsMatmulArgs{
		Out: p.Out, Rows: int32(p.Rows), Outputs: int32(p.Weights.Outputs), Flags: p.Flags(), X: p.X, XSquares: p.Squares, Eps: p.Eps,
		Inputs: int32(p.Weights.Inputs), Weights: p.Weights.Data, TailSlabs: int32(p.Weights.TailSlabs(outputs)),
		Owners: w.owners, Members: w.members, Sources: sources, Used: w.used, Blocks: int32(grid.X),
	})
}

func (k *Kernels) combineResults(m *Mixture, w *workspace) error {
	epilogue := dense.Product{Next: m.Next}
	if m.Add {
		epilogue.Epilogue = dense.Add
	}
	return k.combine.Launch(kernel.Grid{X: m.Rows, Y: intmath.CeilDiv(k.Hidden, k.combine.Constants["tile_outputs"])}, generated.ExpertsCombineArgs{
		Out: m.Out, Addend: m.Out, Gains: m.Next.Gains.Data, Normed: m.Next.Values, Squares: m.Next.Squares,
		Rows: int32(m.Rows), Outputs: int32(k.Hidden), Flags: epilogue.Flags(),
		Results: w.results, Picks: m.Picks, Scores: w.scores, Scales: m.Scales, Chosen: int32(k.Chosen),
		Weighting: flags(k.Normalized, m.Scales != 0), Scale: k.Scale, FirstHeld: int32(k.First), Held: int32(k.Held),
	})
}
