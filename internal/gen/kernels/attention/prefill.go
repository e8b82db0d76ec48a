package attention

import (
	"math"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// prefiller builds flash attention. A warp takes one tile of query rows for one
// head, and a lane keeps the running softmax of rows g and g+8.
type prefiller struct {
	b *tile.Builder
	*plan.Attention
	stage *stage

	// positions are those of the lane's two rows.
	positions    [2]tile.Val
	query        []tile.A           // by 16 channels
	output       []tile.Accumulator // by 8 channels
	maximum, sum []*tile.Var
}

// run is the tiles of one pool that some warp of the block reads.
type run struct {
	pages        headPages
	table, count tile.Val
	// tile maps an index in the run to a tile of the sequence.
	tile func(index tile.Val) tile.Val
	// visible says whether this warp reads that tile from this pool.
	visible func(tile tile.Val) tile.Val
	// end is the number of tokens written, or nil when all tiles are full.
	end *tile.Val
}

func buildPrefill(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Prefill,
		Family: "prefill",
		Doc: "Attends chunks of query rows, causally, to the pages that decode would read at each position, " +
			"and leaves one partial result for each row. Unit u of a sequence is tile u / group of its rows " +
			"for head u % group, and a task is block_units units. The grid is (KV heads × tasks).",
		Threads:   stageWarps * ir.WarpLanes,
		Constants: map[string]int{"block_units": stageWarps},
	}, func(b *tile.Builder) {
		queries := queriesParam(b)
		exact, cold := poolParams(b, a, "exact", &a.Exact), poolParams(b, a, "cold", a.Cold)
		tables := b.Param("tables", ir.Ptr, "is an i32 list of pages.")
		tasks := b.Param("tasks", ir.Ptr, "is i32 [task][8]: the chunk's first row, first slot, start and end position, "+
			"the task's first unit, and where in tables the sequence's exact and cold pages start.")
		results := partialParams(b)
		kvHeads, group := kvHeadsParam(b), groupParam(b)
		sinkPages := b.Param("sink_pages", ir.I32, "is the number of pages at the start that are read exact.")
		recentPages := b.Param("recent_pages", ir.I32, "is the number of pages before a row's own that are read exact.")

		stageLookups(b, a, cold, stageWarps*ir.WarpLanes)
		p := &prefiller{b: b, Attention: a, stage: newStage(b, a.HeadDim)}
		kvHead := b.BlockX().Rem(kvHeads).Named("kv_head")
		task := record(tasks, b.BlockX().Div(kvHeads), "first_row", "first_slot", "start", "end", "first_unit")
		firstRow, firstSlot, start, end, firstUnit := task[0], task[1], task[2], task[3], task[4]

		unit := firstUnit.Add(b.Warp())
		ownTile, head := unit.Div(group).Named("own_tile"), kvHead.Mul(group).Add(unit.Rem(group)).Named("head")
		// vectorOf counts vectors from the chunk's first; a row outside it stands for the nearest inside.
		vectorOf := func(first, position tile.Val) tile.Val {
			return first.Add(position.Max(start).Min(end.Sub(1)).Sub(start)).Mul(kvHeads.Mul(group)).Add(head)
		}
		p.begin(ownTile, exact.keys.half(), func(position tile.Val) tile.Val {
			return queries.At(vectorOf(firstRow, position), 2*a.HeadDim)
		})

		lastTile := firstUnit.Add(stageWarps - 1).Div(group).Min(end.Sub(1).Div(kernel.TileTokens)).Named("last_tile")
		exactRun := run{
			pages: exact.ofHead(kvHead, kvHeads), table: tables.At(task[5], 4), count: lastTile.Add(1), end: &end,
			tile:    func(index tile.Val) tile.Val { return index },
			visible: func(t tile.Val) tile.Val { return t.Le(ownTile) },
		}
		if a.Cold != nil {
			sink := sinkPages.Mul(exact.pageTiles).Named("sink")
			coldEnd := func(queryTile tile.Val) tile.Val {
				return queryTile.Div(exact.pageTiles).Sub(recentPages).Max(sinkPages).Mul(exact.pageTiles)
			}
			ownColdEnd := coldEnd(ownTile).Named("cold_end")
			p.attend(run{
				pages: cold.ofHead(kvHead, kvHeads), table: tables.At(task[6], 4), count: coldEnd(lastTile).Sub(sink),
				tile:    func(index tile.Val) tile.Val { return index.Add(sink) },
				visible: func(t tile.Val) tile.Val { return t.Lt(ownColdEnd) },
			})
			skipped := coldEnd(firstUnit.Div(group)).Sub(sink).Named("skipped")
			exactRun.count = exactRun.count.Sub(skipped)
			exactRun.tile = func(index tile.Val) tile.Val { return index.Lt(sink).Select(index, index.Add(skipped)) }
			exactRun.visible = func(t tile.Val) tile.Val { return t.Lt(sink).Or(t.Ge(ownColdEnd)) }
		}
		p.attend(exactRun)

		b.Note("Leave the partial results.")
		for r, position := range p.positions {
			sum := p.sum[r].Sum(tile.WithinGroup)
			b.If(position.Ge(start).And(position.Lt(end)), func() { p.store(results, vectorOf(firstSlot, position), r, sum) })
		}
	})
}

func (p *prefiller) begin(ownTile tile.Val, h tile.Half, queryAt func(position tile.Val) tile.Val) {
	b := p.b
	p.query = make([]tile.A, p.HeadDim/16)
	for r := range p.positions {
		p.positions[r] = ownTile.Mul(kernel.TileTokens).Add(b.Group()).Add(8*r).Named("position%d", r)
		address := queryAt(p.positions[r]).At(b.InGroup(), 4).Named("query%d", r)
		for i := range p.query {
			p.query[i].Type = h
			p.query[i].Words[r], p.query[i].Words[r+2] = address.Load(32*i, 1)[0], address.Load(32*i+16, 1)[0]
		}
	}
	p.output = b.Accumulators("out", p.HeadDim/8)
	p.maximum = b.Vars("maximum", []tile.Val{b.Float(lowest), b.Float(lowest)})
	p.sum = b.Vars("sum", []tile.Val{b.Float(0), b.Float(0)})
}

// attend folds a run into the softmax, fetching each stage while the one before is in use.
func (p *prefiller) attend(r run) {
	b, pool := p.b, r.pages.pool
	b.If(r.count.Gt(0), func() {
		b.Note("The %s tiles.", pool.name)
		ownTile := func(first tile.Val) tile.Val { return r.tile(first.Add(p.stage.ownTile()).Min(r.count.Sub(1))) }
		packed := p.stage.registers(pool)
		p.stage.fetch(pool, packed, r.pages.find(r.table, ownTile(b.Int(0))))
		b.For("first", 0, r.count, stageTiles, func(first tile.Val) {
			next := first.Add(stageTiles)
			address := r.pages.find(r.table, ownTile(next)).Named("next")
			var tokens *tile.Val
			if r.end != nil {
				tokens = new(r.end.Sub(ownTile(first).Mul(kernel.TileTokens)).Named("tokens"))
			}
			b.Barrier()
			p.stage.fill(pool, packed, tokens)
			b.Barrier()
			b.If(next.Lt(r.count), func() { p.stage.fetch(pool, packed, address) })

			scores := p.score(pool.keys)
			p.mask(scores, r, first)
			p.accumulate(p.weigh(scores), pool.values)
		})
	})
}

// score returns the scores of the stage, by 8 tokens.
func (p *prefiller) score(keys side) []tile.C {
	p.b.Note("Scores: queries times keys.")
	scores := make([]tile.C, stageTokens/8)
	for i := range scores {
		scores[i] = p.b.Zero()
	}
	for step, query := range p.query {
		for i := 0; i < len(scores); i += 2 {
			for j, operand := range p.stage.keyOperands(keys.half(), kernel.Cell{Token: 8 * i, Channel: 16 * step}) {
				scores[i+j] = tile.Mma(query, operand, scores[i+j])
			}
		}
	}
	for i := range scores {
		scores[i] = p.stage.scale(scores[i], keys, p.stage.keys, 8*i)
	}
	return scores
}

func (p *prefiller) mask(scores []tile.C, r run, first tile.Val) {
	p.b.Note("Hide later tokens, and tiles that this warp reads from the other pool.")
	for i := range scores {
		index := first.Add(i / 2)
		visible := index.Lt(r.count).And(r.visible(r.tile(index)))
		for e, score := range scores[i] {
			seen := visible
			if r.end != nil {
				// How far the row lies past the lane's first column of this tile.
				reach := p.positions[e/2].Sub(r.tile(index).Mul(kernel.TileTokens).Add(p.b.InGroup().Mul(2)))
				seen = visible.Select(reach, -1).Ge(i%2*8 + e%2)
			}
			scores[i][e] = seen.Select(score, math.Inf(-1)).Named("score")
		}
	}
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

func (p *prefiller) accumulate(weights []tile.C, values side) {
	p.b.Note("Outputs: weights times values.")
	h := values.half()
	for i := 0; i < len(weights); i += 2 {
		x := p.stage.scale(weights[i], values, p.stage.values, 8*i)
		y := p.stage.scale(weights[i+1], values, p.stage.values, 8*i+8)
		left := tile.A{Type: h, Words: [4]tile.Val{h.Pack(x[0], x[1]), h.Pack(x[2], x[3]), h.Pack(y[0], y[1]), h.Pack(y[2], y[3])}}
		for n := 0; n < len(p.output); n += 2 {
			for j, operand := range p.stage.valueOperands(h, kernel.Cell{Token: 8 * i, Channel: 8 * n}) {
				p.output[n+j].AddProduct(left, operand)
			}
		}
	}
}

func (p *prefiller) store(to partials, result tile.Val, r int, sum tile.Val) {
	address := to.outputs.At(result.Named("result"), 4*p.HeadDim).At(p.b.InGroup(), 8)
	for n, acc := range p.output {
		address.Store(32*n, acc[2*r].Val, acc[2*r+1].Val)
	}
	p.b.If(p.b.InGroup().Eq(0), func() { to.stats.At(result, 8).Store(0, p.maximum[r].Val, sum) })
}
