package lowrank

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// splitsTogether is the number of loads that a thread has in flight while it adds the splits.
const splitsTogether = 8

// expandTile is the rows of a group, and the panels and steps that a warp loads at once.
type expandTile struct{ rows, panels, steps int }

// expander builds the product of a group's thin rows with its slot's up matrices. A block takes a
// chunk of one stacked part's panels, or of two interleaved parts'.
type expander struct {
	*group
	*target
	*tile.Builder
	tile expandTile
	// sides is 2 if the odd outputs belong to the part after that of the even ones, and otherwise 1.
	part, sides tile.Val
	// Panels count from the part's first, which is basePanel in a step.
	basePanel, firstPanel, endPanel tile.Val
	firstOutput, endOutput          tile.Val
	// staged is bf16 [side][step][row][rank].
	staged int
}

func (t expandTile) build() (*ir.Kernel, error) {
	head := ir.Kernel{
		Name:   fmt.Sprintf("expand%d_p%d", t.rows, t.panels),
		Family: "expand",
		Doc: "Multiplies what shrink made by the up matrices, and stores or adds the results. " +
			"The grid is (groups, chunks); each stacked part starts a chunk.",
		Threads:   pairThreads,
		Constants: map[string]int{"group_rows": t.rows, "tile_panels": pairWarps * t.panels, "tile_ranks": stepRanks * t.steps},
	}
	return tile.Build(head, func(b *tile.Builder) {
		rows := batchParams(b)
		e := &expander{Builder: b, tile: t, target: rows.targetParams(), group: rows.newGroup(t.rows)}
		e.staged = b.Shared(2 * maxRank * t.rows * 2)
		b.AdmitNext()
		e.findChunk()
		e.run()
	})
}

func (e *expander) findChunk() {
	var ends []tile.Val
	for _, name := range [maxParts]string{"first", "second", "third"} {
		ends = append(ends, e.Param(name+"_end", ir.I32, "is where the outputs of the "+name+" stacked part end, a multiple of 4"))
	}
	e.sides = e.Param("sides", ir.I32, "is 2 for interleaved parts, which count as one stacked part, and otherwise 1")
	chunkPanels := e.Param("chunk_panels", ir.I32, "is the number of panels in a chunk")
	chunk := e.BlockY()
	e.part, e.basePanel, e.firstOutput, e.endOutput = e.Int(0), e.Int(0), e.Int(0), ends[0]
	panels := func() tile.Val { return e.endOutput.Sub(e.firstOutput).CeilDiv(panelOutputs) }
	for _, end := range ends[1:] {
		chunks := panels().CeilDiv(chunkPanels)
		later := chunk.Ge(chunks)
		chunk, e.part, e.basePanel = later.Select(chunk.Sub(chunks), chunk), later.Select(e.part.Add(1), e.part), later.Select(e.basePanel.Add(panels()), e.basePanel)
		e.firstOutput, e.endOutput = later.Select(e.endOutput, e.firstOutput), later.Select(end, e.endOutput)
	}
	e.firstPanel = chunk.Mul(chunkPanels).Named("first_panel")
	e.endPanel = e.firstPanel.Add(chunkPanels).Min(panels()).Named("end_panel")
}

func (e *expander) run() {
	laneRow := e.member(e.Lane().Rem(e.tile.rows))
	even, odd := e.partRank(e.part), e.partRank(e.part.Add(e.sides).Sub(1))
	e.For("step", e.Thread(), even.Max(odd).CeilDiv(stepRanks).Min(e.tile.steps), pairThreads, func(step tile.Val) {
		e.Emit(ir.BulkPrefetch, 0, e.weights(step, e.firstPanel), e.endPanel.Sub(e.firstPanel).Mul(blockBytes))
	})
	e.AwaitEarlier()
	own, highest := e.rowRanks(laneRow)
	steps := even.Max(odd).Min(highest).CeilDiv(stepRanks).Named("steps")
	e.If(e.count.Gt(0).And(steps.Gt(0).Or(e.group.has(addFlag).Not())), func() {
		e.stage(steps, laneRow, own, even, odd)
		e.Barrier()
		var rows []tile.Val
		for i := range 2 * e.tile.rows / bandRows {
			rows = append(rows, laneRow.Shuffle(e.place(i)))
		}
		e.For("panel", e.firstPanel.Add(e.Warp()), e.endPanel, pairWarps*e.tile.panels, func(first tile.Val) { e.multiply(first, steps, rows) })
	})
}

func (e *expander) weights(step, panel tile.Val) tile.Val {
	return e.step(step).At(e.parts, e.partBytes).At(e.basePanel.Add(panel), blockBytes).Named("up")
}

// place returns the place in the group of the i-th row of which a lane holds sums.
func (e *expander) place(i int) tile.Val { return e.InGroup().Mul(2).Add(i/2*bandRows + i%2) }

// stage adds the splits in a fixed order, and rounds the sums into shared memory. A thread takes four ranks of a row.
func (e *expander) stage(steps, laneRow, laneLimit, even, odd tile.Val) {
	stepQuads := 4 * e.tile.rows
	e.For("quad", e.Warp().Mul(ir.WarpLanes), steps.Mul(e.sides).Mul(stepQuads), pairThreads, func(first tile.Val) {
		quad := first.Add(e.Lane())
		place, side, step := quad.Div(4).Rem(e.tile.rows), quad.Div(stepQuads).And(e.sides.Sub(1)), quad.Div(stepQuads).Shr(e.sides.Sub(1))
		rank := step.Mul(stepRanks).Add(quad.Rem(4).Mul(4)).Named("rank")
		wanted := place.Lt(e.count).And(rank.Lt(side.Eq(0).Select(even, odd).Min(laneLimit.Shuffle(place)))).Named("wanted")
		row, totals := laneRow.Shuffle(place), e.EqualVars("total", 4, e.Float(0))
		e.For("split", 0, e.splits, splitsTogether, func(split tile.Val) {
			var terms [][]tile.Val
			for i := range splitsTogether {
				at := e.thinAt(split.Add(i), row, e.part.Add(side), rank)
				terms = append(terms, loadWhere(e.Builder, "term", wanted.And(split.Add(i).Lt(e.splits)), at, 0, 4))
			}
			for _, term := range terms {
				for i, total := range totals {
					total.Set(total.Add(term[i].AsFloat()))
				}
			}
		})
		e.stagedAt(side, step).At(quad.Rem(stepQuads), 8).Store(0, tile.BF16.Pack(totals[0].Val, totals[1].Val), tile.BF16.Pack(totals[2].Val, totals[3].Val))
	})
}

func (e *expander) stagedAt(side, step tile.Val) tile.Val {
	return e.Int(e.staged).At(side.Mul(maxRank/stepRanks).Add(step), 2*stepRanks*e.tile.rows)
}

// quads is a lane's results for one panel: four adjacent outputs of each of its rows.
type quads struct {
	at, inside []tile.Val
	// sums is by band, and then for the even and the odd outputs.
	sums [][2]tile.Accumulator
}

// startQuads starts the sums from what they are added to.
func (e *expander) startQuads(panel tile.Val, rows []tile.Val) (q quads) {
	output := e.firstOutput.Add(panel.Mul(panelOutputs)).Add(e.Group().Mul(4)).Named("output")
	var earlier [][]tile.Val
	for i, row := range rows {
		q.at, q.inside = append(q.at, e.at(row, output)), append(q.inside, panel.Lt(e.endPanel).And(output.Lt(e.endOutput)).And(e.place(i).Lt(e.count)))
		earlier = append(earlier, e.earlier(q.at[i], q.inside[i], 4))
	}
	for i := 0; i < len(rows); i += 2 {
		side := func(p int) tile.Accumulator {
			return e.Vars("sum", []tile.Val{earlier[i][p], earlier[i+1][p], earlier[i][p+2], earlier[i+1][p+2]})
		}
		q.sums = append(q.sums, [2]tile.Accumulator{side(0), side(1)})
	}
	return q
}

func (e *expander) multiply(first, steps tile.Val, rows []tile.Val) {
	results := make([]quads, e.tile.panels)
	for p := range results {
		results[p] = e.startQuads(first.Add(p*pairWarps), rows)
	}
	e.For("step", 0, steps, e.tile.steps, func(firstStep tile.Val) {
		var up [][2][]tile.Val
		for s := range e.tile.steps {
			for p := range results {
				step, panel := firstStep.Add(s), first.Add(p*pairWarps)
				up = append(up, loadBlock(e.Builder, step.Lt(steps).And(panel.Lt(e.endPanel)), e.weights(step, panel).At(e.Lane(), laneBytes)))
			}
		}
		for s := range e.tile.steps {
			e.If(firstStep.Add(s).Lt(steps), func() { e.addStep(results, up[s*len(results):], firstStep.Add(s)) })
		}
	})
	for _, q := range results {
		for i, at := range q.at {
			even, odd := q.sums[i/2][0].Get(), q.sums[i/2][1].Get()
			e.If(q.inside[i], func() { at.Store(0, even[i%2], odd[i%2], even[i%2+2], odd[i%2+2]) })
		}
	}
}

func (e *expander) addStep(results []quads, up [][2][]tile.Val, step tile.Val) {
	for side, from := range []tile.Val{e.Int(0), e.sides.Sub(1)} {
		for band := range e.tile.rows / bandRows {
			thin := tile.B{Type: tile.BF16, Words: [2]tile.Val(e.stagedAt(from, step).At(e.Lane(), 8).Load(band*bandRows*2*stepRanks, 2))}
			for p, q := range results {
				q.sums[band][side].AddProduct(tile.A{Type: tile.BF16, Words: [4]tile.Val(up[p][side])}, thin)
			}
		}
	}
}
