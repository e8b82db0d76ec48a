package plan

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
)

// ChainShape is how a kernel shares out a train's work. A block takes one tile of the
// outputs, and its warps split the sums.
type ChainShape struct {
	// Chunks is a tile's extent in each stage's Outs. The first is one.
	Chunks []int
	// Span is how many of the first stage's Ins a warp holds at once, and Batch how many of the third's.
	Span, Batch int
	// InputWarps split the last stage's Ins, and BondWarps the first bond.
	InputWarps, BondWarps int
	// Resident says which stages keep the tile's part of their core in shared memory.
	Resident []bool
	purpose  purpose
}

// purpose is the size of batch that a shape is chosen for.
type purpose string

const (
	fewRows  purpose = "few"
	manyRows purpose = "many"
)

const (
	// chainWarps is how many warps a multiprocessor runs, so that each lane can have all 255 registers.
	chainWarps = 8
	// blockWarps makes two blocks of them, so that one multiplies while the other loads or stores.
	blockWarps = chainWarps / 2
	// chainRegisters leaves the rest for addresses.
	chainRegisters = 184
	// chainSharedBytes fits every chip from sm_80 on, and twice into an H100's multiprocessor.
	chainSharedBytes = 96 << 10
	// maxTilePatches bounds the results that a warp holds.
	maxTilePatches = 8
	// fullGrid is about the number of multiprocessors in a large GPU.
	fullGrid = 128

	// Estimates of a multiprocessor's cycles.
	productCycles, sharedPatchCycles, globalPatchCycles, gatherCycles, tileCycles = 2, 1, 12, 64, 500
)

// Warps returns the size of a block.
func (c ChainShape) Warps() int { return c.InputWarps * c.BondWarps }

// Blocks returns how many blocks share a multiprocessor.
func (c ChainShape) Blocks() int { return chainWarps / c.Warps() }

// InStep returns how many of a stage's Ins a warp takes at once.
func (c ChainShape) InStep(stage int) int { return [...]int{c.Span, 1, c.Batch, 1}[stage] }

// Patches returns the number of patches of sums that a stage makes, for one place in the later stages' inputs.
func (c ChainShape) Patches(stage int) int { return intmath.Product(c.Chunks[:stage+1]) }

// OutboxBytes returns the shared memory in which the warps' float sums meet.
func (c ChainShape) OutboxBytes() int { return c.Warps() * intmath.Product(c.Chunks) * 2 * PatchBytes }

// GathersVectors reports whether a batch's inputs are an aligned vector in a row.
func (t *Train) GathersVectors(c ChainShape) bool {
	return c.Batch > 1 && t.Stages[2].InStride == 1 && t.Stages[2].In%c.Batch == 0
}

// chooseShapes adds a shape for few rows only where it saves a fifth of their time.
func (t *Train) chooseShapes() {
	few, many := t.bestShape(fewRows, blockWarps), t.bestShape(manyRows, blockWarps)
	if slices.Contains(t.residents(few), false) {
		// More warps keep more reads of the cores in flight.
		few = t.bestShape(fewRows, chainWarps)
	}
	t.Shapes = []ChainShape{many}
	if 5*t.latency(few) < 4*t.latency(many) {
		t.Shapes = []ChainShape{few, many}
	}
}

func (t *Train) bestShape(p purpose, warps int) (best ChainShape) {
	cost, least := t.latency, math.MaxInt
	if p == manyRows {
		cost = t.rowCycles
	}
	for _, c := range t.shapes(warps) {
		if t.registers(c) <= chainRegisters && cost(c) < least {
			best, least = c, cost(c)
		}
	}
	best.purpose = p
	return best
}

func (t *Train) shapes(warps int) []ChainShape {
	batches := []int{1}
	if len(t.Stages) > 2 {
		batches = []int{1, 2, 4}
	}
	var all []ChainShape
	for _, chunks := range t.chunkings([]int{1}) {
		for span := 1; span <= min(t.Stages[0].Ins, 8); span++ {
			for _, batch := range batches {
				for inputWarps := 1; inputWarps <= warps; inputWarps *= 2 {
					all = append(all, ChainShape{Chunks: chunks, Span: span, Batch: batch, InputWarps: inputWarps, BondWarps: warps / inputWarps})
				}
			}
		}
	}
	return all
}

// chunkings returns every way to complete the chunks of the first stages.
func (t *Train) chunkings(first []int) (all [][]int) {
	if len(first) == len(t.Stages) {
		return [][]int{first}
	}
	for chunk := 1; chunk <= min(t.Stages[len(first)].Outs, maxTilePatches/intmath.Product(first)); chunk++ {
		all = append(all, t.chunkings(append(slices.Clone(first), chunk))...)
	}
	return all
}

// trips returns how often a warp goes round a stage's loop over its inputs, and over the bond behind it.
func (t *Train) trips(c ChainShape, stage int) (inputs, bonds int) {
	s := t.Stages[stage]
	inputs, bonds = intmath.CeilDiv(s.Ins, c.InStep(stage)), s.Behinds
	if stage == len(t.Stages)-1 {
		inputs = intmath.CeilDiv(inputs, c.InputWarps)
	}
	if stage == 1 {
		bonds = intmath.CeilDiv(bonds, c.BondWarps)
	}
	return inputs, bonds
}

// registers estimates a lane's peak, which comes in the innermost loop.
func (t *Train) registers(c ChainShape) int {
	const operand, sums, addresses = 4, 8, 16
	gathered := operand
	if !t.GathersVectors(c) || t.Stages[0].In%PatchSide != 0 || t.Stages[1].In%PatchSide != 0 {
		gathered += addresses
	}
	total := c.Batch*(c.Chunks[1]*sums+c.Span*gathered+operand) + (c.Span+c.Chunks[1])*operand
	for stage := 2; stage < len(t.Stages); stage++ {
		if inputs, bonds := t.trips(c, stage); inputs*bonds > 1 {
			total += c.Patches(stage) * sums
		}
	}
	return total
}

// residents gives shared memory to the cores in order, since the earlier ones are read in the inner loops.
func (t *Train) residents(c ChainShape) []bool {
	resident, left := make([]bool, len(t.Stages)), chainSharedBytes-c.OutboxBytes()
	for stage := range t.Stages {
		if bytes := c.Chunks[stage] * t.Stages[stage].SliceBytes(); bytes <= left {
			resident[stage], left = true, left-bytes
		}
	}
	return resident
}

// cycles estimates a multiprocessor's time for one tile of one row.
func (t *Train) cycles(c ChainShape) int {
	resident := t.residents(c)
	cost := func(stage, loads, patchProducts int) int {
		if resident[stage] {
			return loads*sharedPatchCycles + 2*patchProducts*productCycles
		}
		return loads*globalPatchCycles + 2*patchProducts*productCycles
	}
	gathers := c.Span * c.Batch
	if t.GathersVectors(c) {
		gathers = c.Span
	}
	spans, _ := t.trips(c, 0)
	inputs, bonds := t.trips(c, 1)
	warp := inputs * spans * (gathers*gatherCycles + bonds*(cost(0, c.Span, c.Span*c.Batch)+cost(1, c.Chunks[1], c.Chunks[1]*c.Batch)))
	for stage := 2; stage < len(t.Stages); stage++ {
		inputs, bonds := t.trips(c, stage)
		warp = inputs * bonds * (warp + c.InStep(stage)*cost(stage, c.Chunks[stage], c.Patches(stage)))
	}
	return tileCycles + c.Warps()*warp + c.OutboxBytes()/64
}

func (t *Train) tiles(c ChainShape) int {
	tiles := 1
	for stage := range t.Stages {
		tiles *= t.Tiles(c, stage)
	}
	return tiles
}

// Tiles returns the number of tiles along a stage's output mode.
func (t *Train) Tiles(c ChainShape, stage int) int {
	return intmath.CeilDiv(t.Stages[stage].Out, c.Chunks[stage]*t.OutStep(stage))
}

func (t *Train) rowCycles(c ChainShape) int { return t.tiles(c) * t.cycles(c) }

// latency estimates the time of four rows.
func (t *Train) latency(c ChainShape) int {
	return intmath.CeilDiv(4*t.tiles(c), fullGrid) * t.cycles(c)
}
