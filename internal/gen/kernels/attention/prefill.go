package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// residentChannels is the largest head dim whose queries stay in registers.
const residentChannels = 128

// prefiller builds flash attention. A warp takes one tile of query rows for one
// head, and a lane keeps the running softmax of rows g and g+8.
type prefiller struct {
	b *tile.Builder
	*plan.Attention
	stage   *stage
	sight   *sight
	softcap tile.Val

	// positions are those of the lane's two rows, and queries the addresses of their first words.
	positions, queries [2]tile.Val
	resident           []tile.A // by 16 channels
	// firstChannel is where the block's slice of the output starts.
	firstChannel tile.Val
	output       []tile.Accumulator // by 8 channels
	maximum, sum []*tile.Var
}

func buildPrefill(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Prefill,
		Family: "prefill",
		Doc: "Attends chunks of query rows, causally, to the pages that decode would read at each position, " +
			"and leaves one partial result for each row. Unit u of a sequence is tile u / group of its rows " +
			"for head u % group, and a task is block_units units. The grid is (KV heads × tasks, slices).",
		Threads:   prefillWarps * ir.WarpLanes,
		Constants: map[string]int{"block_units": prefillWarps, "slices": a.Launch.Slices},
	}, func(b *tile.Builder) {
		queries := queriesParam(b)
		exact, cold := exactParams(b, a), coldParams(b, a)
		tables := b.Param("tables", ir.Ptr, "is an i32 list of pages.")
		tasks := b.Param("tasks", ir.Ptr, "is i32 [task][8]: the chunk's first row, first slot, start and end position, "+
			"the task's first unit, and where in tables the sequence's exact and cold pages start.")
		results := partialParams(b)
		kvHeads, group := kvHeadsParam(b), groupParam(b)
		p := &prefiller{b: b, Attention: a, sight: sightParams(b, exact.pageTiles), softcap: softcapParam(b)}
		rowSlots := b.Param("row_slots", ir.I32, "is the distance between the slots of adjacent rows.")

		stageLookups(b, cold, prefillWarps*ir.WarpLanes)
		p.stage = newStage(b, a.Launch.StageTiles, exact)
		kvHead := b.BlockX().Rem(kvHeads).Named("kv_head")
		task := record(tasks, b.BlockX().Div(kvHeads), "first_row", "first_slot", "start", "end", "first_unit")
		firstRow, firstSlot, start, end, firstUnit := task[0], task[1], task[2], task[3], task[4]

		b.If(start.Lt(end), func() {
			unit := firstUnit.Add(b.Warp())
			head := kvHead.Mul(group).Add(unit.Rem(group)).Named("head")
			p.sight.first, p.sight.own = firstUnit.Div(group).Named("first_tile"), unit.Div(group).Named("own_tile")
			p.sight.last = firstUnit.Add(prefillWarps - 1).Div(group).Min(end.Sub(1).Div(kernel.TileTokens)).Named("last_tile")
			// A position outside the chunk stands for the nearest inside.
			vectorOf := func(first tile.Val, step any, position tile.Val) tile.Val {
				return first.Add(position.Max(start).Min(end.Sub(1)).Sub(start).Mul(step)).Mul(kvHeads.Mul(group)).Add(head)
			}
			for r := range p.positions {
				p.positions[r] = p.sight.own.Mul(kernel.TileTokens).Add(b.Group()).Add(8*r).Named("position%d", r)
				p.queries[r] = queries.At(vectorOf(firstRow, 1, p.positions[r]), 2*a.HeadDim).At(b.InGroup(), 4).Named("query%d", r)
			}
			p.begin()
			p.attend(p.sight.coldRun(cold.ofHead(kvHead, kvHeads), tables.At(task[6], 4)))
			p.attend(p.sight.exactRun(exact.ofHead(kvHead, kvHeads), tables.At(task[5], 4), end))

			b.Note("Leave the partial results.")
			for r, position := range p.positions {
				sum := p.sum[r].Sum(tile.WithinGroup)
				b.If(position.Ge(start).And(position.Lt(end)), func() { p.store(results, vectorOf(firstSlot, rowSlots, position), r, sum) })
			}
		})
	})
}

func (p *prefiller) begin() {
	b, width := p.b, p.Launch.SliceChannels
	for channel := 0; channel < p.HeadDim && p.HeadDim <= residentChannels; channel += kernel.BlockChannels {
		p.resident = append(p.resident, p.query(channel))
	}
	p.firstChannel = b.Int(0)
	if p.Launch.Slices > 1 {
		// The last slice may overlap the one before, which writes the same numbers.
		p.firstChannel = b.BlockY().Mul(width).Min(p.HeadDim - width).Named("first_channel")
	}
	p.output = b.Accumulators("out", width/8)
	p.maximum = b.Vars("maximum", []tile.Val{b.Float(lowest), b.Float(lowest)})
	p.sum = b.Vars("sum", []tile.Val{b.Float(0), b.Float(0)})
}

// query returns 16 channels of the warp's rows.
func (p *prefiller) query(channel int) tile.A {
	if block := channel / kernel.BlockChannels; block < len(p.resident) {
		return p.resident[block]
	}
	operand := tile.A{Type: p.stage.keys.exact.half}
	for w := range operand.Words {
		operand.Words[w] = p.queries[w%2].Load(2*channel+w/2*16, 1)[0]
	}
	return operand
}

// attend folds a run into the softmax. If there is room, each stage is fetched
// while the one before is in use.
func (p *prefiller) attend(r run) {
	b, pool, tiles := p.b, r.pages.pool, p.stage.tiles
	b.If(r.count.Gt(0), func() {
		b.Note("The %s tiles.", pool.name)
		ownTile := func(first tile.Val) tile.Val { return r.tile(first.Add(p.stage.ownTile()).Min(r.count.Sub(1))) }
		ahead, lead := p.stage.registers(pool), 0
		if ahead != nil {
			lead = tiles
			p.stage.fetch(pool, ahead, r.pages.find(r.table, ownTile(b.Int(0))))
		}
		b.For("first", 0, r.count, tiles, func(first tile.Val) {
			at := r.pages.find(r.table, ownTile(first.Add(lead)))
			b.Barrier()
			p.stage.fill(pool, func(own *side) []tile.Val {
				packed := tile.Values(ahead)
				if ahead == nil {
					packed = own.load(at)
				}
				if r.end != nil {
					return own.clearFrom(r.end.Sub(ownTile(first).Mul(kernel.TileTokens)).Named("tokens"), packed)
				}
				return packed
			})
			b.Barrier()
			if ahead != nil {
				b.If(first.Add(tiles).Lt(r.count), func() { p.stage.fetch(pool, ahead, at) })
			}
			scores := p.mask(capScores(b, p.softcap, p.score(pool.keys)), r, first)
			p.accumulate(p.weigh(scores), pool.values.half())
		})
	})
}

// score returns the scores of the stage: a result's four for every 8 tokens.
func (p *prefiller) score(keys *side) []tile.Val {
	p.b.Note("Scores: queries times keys.")
	products := slices.Repeat([]tile.C{p.b.Zero()}, 2*p.stage.tiles)
	for channel := 0; channel < keys.channels(); channel += kernel.BlockChannels {
		query := p.query(channel)
		for i := 0; i < len(products); i += 2 {
			for j, operand := range p.stage.keyOperands(keys.half(), kernel.Cell{Token: 8 * i, Channel: channel}) {
				products[i+j] = tile.Mma(query, operand, products[i+j])
			}
		}
	}
	var scores []tile.Val
	for _, c := range products {
		scores = append(scores, c[:]...)
	}
	return scores
}

func (p *prefiller) mask(unmasked []tile.Val, r run, first tile.Val) []tile.C {
	b, own, window := p.b, p.sight.own, p.sight.window
	scores := b.Vars("seen", unmasked)
	b.Note("Hide later tokens, those outside the window, and tiles that this warp does not read from this pool.")
	for t := range p.stage.tiles {
		index := r.tile(first.Add(t))
		visible := first.Add(t).Lt(r.count).And(r.visible(index))
		whole := visible.And(index.Lt(own)).And(own.Sub(index).Add(1).Mul(kernel.TileTokens).Le(window))
		b.If(whole.Not(), func() {
			for e, score := range scores[8*t:][:8] {
				// How far the row lies past the lane's first column of this tile.
				past := p.positions[e/2%2].Sub(index.Mul(kernel.TileTokens).Add(b.InGroup().Mul(2)))
				distance := visible.Select(past, -1).Sub(e/4*8 + e%2)
				score.Set(distance.Ge(0).And(distance.Lt(window)).Select(score.Val, math.Inf(-1)))
			}
		})
	}
	var results []tile.C
	for c := range slices.Chunk(tile.Values(scores), 4) {
		results = append(results, tile.C(c))
	}
	return results
}

// weigh raises the running maxima, and turns scores into weights.
func (p *prefiller) weigh(scores []tile.C) []tile.C {
	p.b.Note("Update the softmax.")
	weights := make([]tile.C, len(scores))
	for r, maximum := range p.maximum {
		highest := maximum.Val
		for _, c := range scores {
			highest = highest.Max(c[2*r].Max(c[2*r+1]))
		}
		raised := highest.Highest(tile.WithinGroup).Named("raised")
		factor := exp2(maximum.Sub(raised)).Named("factor")
		maximum.Set(raised)
		for _, acc := range p.output {
			scaleAll(acc[2*r:2*r+2], factor)
		}
		sum := p.sum[r].Mul(factor)
		for i, c := range scores {
			for e := 2 * r; e < 2*r+2; e++ {
				weights[i][e] = exp2(c[e].Sub(raised)).Named("weight")
				sum = sum.Add(weights[i][e])
			}
		}
		p.sum[r].Set(sum)
	}
	return weights
}

func (p *prefiller) accumulate(weights []tile.C, h tile.Half) {
	p.b.Note("Outputs: weights times values.")
	for i := 0; i < len(weights); i += 2 {
		x, y := weights[i], weights[i+1]
		left := tile.A{Type: h, Words: [4]tile.Val{h.Pack(x[0], x[1]), h.Pack(x[2], x[3]), h.Pack(y[0], y[1]), h.Pack(y[2], y[3])}}
		for n := 0; n < len(p.output); n += 2 {
			for j, operand := range p.stage.valueOperands(h, p.firstChannel, kernel.Cell{Token: 8 * i, Channel: 8 * n}) {
				p.output[n+j].AddProduct(left, operand)
			}
		}
	}
}

func (p *prefiller) store(to partials, result tile.Val, r int, sum tile.Val) {
	address := to.outputs.At(result.Named("result"), 4*p.HeadDim).At(p.firstChannel, 4).At(p.b.InGroup(), 8)
	for n, acc := range p.output {
		address.Store(32*n, acc[2*r].Val, acc[2*r+1].Val)
	}
	p.b.If(p.b.InGroup().Eq(0), func() { to.stats.At(result, 8).Store(0, p.maximum[r].Val, sum) })
}
