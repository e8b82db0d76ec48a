package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// task is the work of a block, in either prefill kernel. Each of its first warps takes
// a unit: one tile of query rows for one head. A lane has rows g and g+8.
type task struct {
	b *tile.Builder
	*plan.Attention
	route
	exact, cold                               headPages
	tables, exactTable, coldTable             tile.Val
	queries, softcap                          tile.Val
	out                                       destination
	results                                   partials
	firstRow, firstSlot, rowSlots, start, end tile.Val
	head, heads                               tile.Val
	positions                                 [2]tile.Val
}

// buildTasks builds a kernel of the prefill family. prepare runs before the wait for earlier kernels.
func buildTasks(a *plan.Attention, k ir.Kernel, prepare func(b *tile.Builder, exact, cold *pool), run func(*task)) (*ir.Kernel, error) {
	k.Family, k.Constants["block_units"] = "prefill", plan.PrefillUnits
	k.Doc = "Attends chunks of query rows, causally, to the pages that decode would read at each position, " +
		"and leaves one partial result for each row. Unit u of a sequence is tile u / group of its rows " +
		"for head u % group, and a task is block_units units. The grid is (KV heads × tasks, slices)."
	return tile.Build(k, func(b *tile.Builder) {
		t := &task{b: b, Attention: a, queries: queriesParam(b)}
		exact, cold := exactParams(b, a), coldParams(b, a)
		t.tables = b.Param("tables", ir.Ptr, "is an i32 list of pages.")
		tasks := b.Param("tasks", ir.Ptr, "is i32 [task][8]: the chunk's first row, first slot, start and end position, "+
			"the task's first unit, and where in tables the sequence's exact and cold pages start. A task that starts at its end is skipped.")
		t.results = partialParams(b)
		kvHeads, group := kvHeadsParam(b), groupParam(b)
		sight := sightParams(b, exact.pageTiles)
		t.softcap = softcapParam(b)
		t.rowSlots = b.Param("row_slots", ir.I32, "is the distance between the slots of adjacent rows.")
		t.out.first = b.Param("out", ir.Ptr, "is row 0 of the result: bf16 [head][channel].")
		t.out.rowBytes = b.Param("out_row_bytes", ir.I32, "is the distance between rows of out, or zero. Unless it is zero, "+
			"a kernel with the constant finishes writes what merge would make of its partial results, in their place.")

		words := record(tasks, b.BlockX().Div(kvHeads), "first_row", "first_slot", "start", "end", "first_unit", "exact_table", "cold_table")
		t.firstRow, t.firstSlot, t.start, t.end, t.exactTable, t.coldTable = words[0], words[1], words[2], words[3], words[5], words[6]
		b.IfElse(t.start.Ge(t.end), b.AwaitEarlier, func() {
			for _, s := range []*side{exact.keys, exact.values, cold.keys, cold.values} {
				s.reread()
			}
			prepare(b, exact, cold)
			kvHead := b.BlockX().Rem(kvHeads).Named("kv_head")
			t.exact, t.cold, t.heads = exact.ofHead(kvHead, kvHeads), cold.ofHead(kvHead, kvHeads), kvHeads.Mul(group).Named("heads")
			t.takeUnit(sight, words[4], kvHead, group)
			b.AwaitEarlier()
			b.AdmitNext()
			run(t)
		})
	})
}

func (t *task) takeUnit(s sight, firstUnit, kvHead, group tile.Val) {
	unit := firstUnit.Add(t.b.Warp())
	t.head = kvHead.Mul(group).Add(unit.Rem(group)).Named("head")
	own := unit.Div(group).Named("own_tile")
	last := firstUnit.Add(plan.PrefillUnits - 1).Div(group).Min(t.end.Sub(1).Div(kernel.TileTokens)).Named("last_tile")
	t.route = s.route(t.b, firstUnit.Div(group).Named("first_tile"), last, own)
	for r := range t.positions {
		t.positions[r] = own.Mul(kernel.TileTokens).Add(t.b.Group()).Add(8*r).Named("position%d", r)
	}
}

// query returns the address of row r's query. A position outside the chunk stands for the nearest inside.
func (t *task) query(r int) tile.Val {
	row := t.positions[r].Max(t.start).Min(t.end.Sub(1)).Sub(t.start).Add(t.firstRow)
	return t.queries.At(row.Mul(t.heads).Add(t.head), 2*t.HeadDim).Named("query%d", r)
}

// clamp keeps an index within the route, which must not be empty.
func (t *task) clamp(index tile.Val) tile.Val { return index.Min(t.length().Sub(1)) }

// page returns the page at an index of the route, in the pool that it is read from.
func (t *task) page(index tile.Val) tile.Val {
	return t.tables.Word(t.isCold(index).Select(t.coldTable, t.exactTable).Add(t.tile(index).Div(t.exact.pageTiles)))
}

// written returns how many tokens the sequence has from the tile at an index on.
func (t *task) written(index tile.Val) tile.Val {
	return t.end.Sub(t.tile(index).Mul(kernel.TileTokens)).Named("tokens")
}

func (t *task) inChunk(position tile.Val) tile.Val {
	return position.Ge(t.start).And(position.Lt(t.end))
}
