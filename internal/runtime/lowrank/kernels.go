package lowrank

import (
	"errors"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/loading"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// maxSplits is as many as the next kernel adds in one trip to memory.
	maxSplits = 8
	// leastSplitSlabs gives each warp of a split a few slabs.
	leastSplitSlabs = 8
	// A launch has about so many blocks for each multiprocessor.
	blocksEach = 2
)

// Kernels is the loaded kernels. Its methods only launch, so a graph can capture them, and they allocate nothing.
type Kernels struct {
	multiprocessors       int
	lowShrink, highShrink generated.Shrink
	// wide takes several panels at once, and deep several steps.
	wide, deep, highExpand generated.Expand
	lookup                 generated.ShrinkTokens
	pick                   generated.PickRanks
}

// Load prepares the kernels.
func Load(dev kernel.Device, lib *kernel.Library) (*Kernels, error) {
	if len(lib.Pairs) == 0 {
		return nil, errors.New("no kernel folder has the low-rank kernels; run `kerfc build` on a spec with a decoder entry")
	}
	var err error
	k := &Kernels{
		multiprocessors: dev.Info().Multiprocessors,
		lowShrink:       loading.Kernel(&err, dev, lib, generated.LoadShrink, "shrink8"),
		highShrink:      loading.Kernel(&err, dev, lib, generated.LoadShrink, "shrink32"),
		wide:            loading.Kernel(&err, dev, lib, generated.LoadExpand, "expand8_p4", "tile_ranks"),
		deep:            loading.Kernel(&err, dev, lib, generated.LoadExpand, "expand8_p1"),
		highExpand:      loading.Kernel(&err, dev, lib, generated.LoadExpand, "expand32_p1"),
		lookup:          loading.Kernel(&err, dev, lib, generated.LoadShrinkTokens, "shrink_tokens"),
		pick:            loading.Kernel(&err, dev, lib, generated.LoadPickRanks, "pick_ranks", "tile_rows"),
	}
	return k, err
}

// Bank is a site's slots on the device, one after another.
type Bank struct {
	*Site
	Data kernel.Ptr
	// Rank is the highest that a slot has room for.
	Rank int
}

// Slot returns the address of a slot.
func (b *Bank) Slot(index int) kernel.Ptr { return b.Data.Add(int64(index) * b.SlotBytes(b.Rank)) }

func (b *Bank) steps() int { return intmath.CeilDiv(b.Rank, stepRanks) }

// Product is the pairs of one site, for a batch of rows.
type Product struct {
	Bank
	Groups Groups
	Rows   Rows
	// Out is f32 [Rows.Count][Width]. Unless Add is set, all of it is written.
	Out kernel.Ptr
	Add bool
}

func (p *Product) groups() int { return groupCount(p.Rows.Count, p.Groups.Kinds) }

func (p *Product) flags() int32 { return Flags(p.Rows, Target{Add: p.Add}) }

// ScratchBytes returns the scratch memory that products of up to so many rows and such a rank need.
func (k *Kernels) ScratchBytes(rows, rank int) int64 {
	// A split product has few groups.
	splitRows := min(rows*maxSplits, blocksEach*k.multiprocessors*highGroup)
	return 4 * int64(max(rows, splitRows)) * 3 * int64(intmath.RoundUp(rank, stepRanks))
}

// Launched returns the names of the kernels that Multiply launches.
func (k *Kernels) Launched(p Product) []string {
	return []string{k.shrinkFor(&p).Name, k.expandFor(&p).Name}
}

func (k *Kernels) shrinkFor(p *Product) *generated.Shrink {
	if groupRows(p.Rows.Count) == lowGroup {
		return &k.lowShrink
	}
	return &k.highShrink
}

func (k *Kernels) expandFor(p *Product) *generated.Expand {
	switch {
	case groupRows(p.Rows.Count) == highGroup:
		return &k.highExpand
	case p.Rank <= 2*k.wide.Constants["tile_ranks"]:
		return &k.wide
	}
	return &k.deep
}

// Multiply launches a product.
func (k *Kernels) Multiply(p Product, scratch kernel.Ptr) error {
	splits, err := k.shrink(&p, scratch)
	if err != nil {
		return err
	}
	return k.expand(&p, scratch, splits)
}

// Shrink launches the first half of a product without ranks, and returns the second for the site's
// matmul to do. The site must be Aligned. rowSlots is i32 [rows].
func (k *Kernels) Shrink(p Product, rowSlots, scratch kernel.Ptr) (dense.Pairs, error) {
	splits, err := k.shrink(&p, scratch)
	ends := p.ends()
	return dense.Pairs{
		RowSlots: rowSlots, Slots: p.Data, Thin: scratch, SlotBytes: int32(p.SlotBytes(p.Rank)), StepBytes: int32(p.stepBytes()),
		UpOffset: int32(headerBytes + p.parts()*p.partBytes()), TopRank: int32(p.steps() * stepRanks), Parts: int32(p.parts()), Splits: int32(splits),
		SecondPanel: int32(intmath.CeilDiv(ends[0], panelOutputs)), ThirdPanel: int32(intmath.CeilDiv(ends[1], panelOutputs)), Sides: p.sides(),
	}, err
}

func (k *Kernels) shrink(p *Product, scratch kernel.Ptr) (splits int, err error) {
	groups, blocks := p.groups(), blocksEach*k.multiprocessors
	splits = max(1, min(blocks/groups, intmath.CeilDiv(p.Inputs, slabInputs)/leastSplitSlabs, maxSplits))
	strands := max(1, min(blocks/(groups*splits), p.parts()*p.steps()))
	return splits, k.shrinkFor(p).Launch(kernel.Grid{X: groups, Y: splits, Z: strands}, generated.ShrinkArgs{
		Ranks: p.Rows.Ranks, Rows: int32(p.Rows.Count), Flags: p.flags(),
		X: p.Rows.X, XSquares: p.Rows.Squares, XStride: int32(p.Rows.Stride), Eps: p.Rows.Eps,
		Groups: p.Groups.List, Slots: p.Data, SlotBytes: int32(p.SlotBytes(p.Rank)), Thin: scratch, TopRank: int32(p.steps() * stepRanks),
		Parts: int32(p.parts()), Splits: int32(splits), StepBytes: int32(p.stepBytes()), PartBytes: int32(p.partBytes()),
		Inputs: int32(intmath.RoundUp(p.Inputs, 8)), Strands: int32(strands),
	})
}

// Tokens is the input of a product at the embedding.
type Tokens struct {
	// IDs and Drawn are as in dense.Embedding, and Slots is i32 [rows].
	IDs, Drawn, Slots kernel.Ptr
	DrawnBytes        int
}

// LookUp launches a product whose rows are one-hot.
func (k *Kernels) LookUp(p Product, tokens Tokens, scratch kernel.Ptr) error {
	err := k.lookup.Launch(kernel.Grid{X: p.Rows.Count}, generated.ShrinkTokensArgs{
		Thin: scratch, RowSlots: tokens.Slots, Slots: p.Data, Tokens: tokens.IDs, Drawn: tokens.Drawn, DrawnBytes: int32(tokens.DrawnBytes),
		SlotBytes: int32(p.SlotBytes(p.Rank)), StepBytes: int32(p.stepBytes()), TopRank: int32(p.steps() * stepRanks),
	})
	if err != nil {
		return err
	}
	return k.expand(&p, scratch, 1)
}

func (k *Kernels) expand(p *Product, thin kernel.Ptr, splits int) error {
	const warps = 4
	groups, ends := p.groups(), p.ends()
	chunkPanels := warps * intmath.CeilDiv(p.chunks(1), warps*max(1, blocksEach*k.multiprocessors/groups))
	return k.expandFor(p).Launch(kernel.Grid{X: groups, Y: p.chunks(chunkPanels)}, generated.ExpandArgs{
		Ranks: p.Rows.Ranks, Rows: int32(p.Rows.Count), Flags: p.flags(), Out: p.Out, OutStride: int32(p.Width),
		Groups: p.Groups.List, Slots: p.Data, SlotBytes: int32(p.SlotBytes(p.Rank)), Thin: thin, TopRank: int32(p.steps() * stepRanks),
		Parts: int32(p.parts()), Splits: int32(splits), StepBytes: int32(p.stepBytes()), PartBytes: int32(p.partBytes()),
		FirstEnd: int32(ends[0]), SecondEnd: int32(ends[1]), ThirdEnd: int32(ends[2]), Sides: p.sides(), ChunkPanels: int32(chunkPanels),
	})
}
