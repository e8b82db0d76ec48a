package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const jobWarps = 4

// job is a warp's share of one side of one KV head's page, in both its forms.
type job struct {
	b           *tile.Builder
	exact, cold *side
	// coldPage is the address of the cold page.
	coldPage tile.Val
	// eachTile runs its argument for the warp's tiles.
	eachTile func(func(exact, cold place))
}

func buildEncode(a *plan.Attention) (*ir.Kernel, error) {
	return buildJobs(a, a.Encode, "encode", "Encodes full exact pages into cold pages.", stageSearchers, job.encode)
}

func buildRestore(a *plan.Attention) (*ir.Kernel, error) {
	stage := func(b *tile.Builder, cold *pool) { stageExpansion(b, cold, jobWarps*ir.WarpLanes) }
	return buildJobs(a, a.Restore, "restore", "Expands cold pages into exact pages, for a later tier to encode.", stage, job.restore)
}

func buildJobs(a *plan.Attention, name, family, doc string, prepare func(*tile.Builder, *pool), run func(job)) (*ir.Kernel, error) {
	pageWarps := a.Launch.PageWarps
	return tile.Build(ir.Kernel{
		Name:   name,
		Family: family,
		Doc: doc + " One KV head's page takes page_warps warps, and a block has block_warps. " +
			"The grid is (blocks for all jobs and KV heads, 2 for keys and values, layers).",
		Threads:   jobWarps * ir.WarpLanes,
		Constants: map[string]int{"block_warps": jobWarps, "page_warps": pageWarps},
	}, func(b *tile.Builder) {
		exact, cold := exactParams(b, a), coldParams(b, a)
		for _, p := range []*pool{exact, cold} {
			layerBytes := b.Param(p.name+"_layer_bytes", ir.I64, "is the distance between layers of "+p.name+" pages.")
			p.base = p.base.Offset(b.BlockZ().Apply(ir.Widen).Mul(layerBytes))
		}
		jobs := b.Param("jobs", ir.Ptr, "is i32 [job][2]: an exact page and a cold page, or -1 twice for no job.")
		count := b.Param("job_count", ir.I32, "is the number of jobs.")
		kvHeads := kvHeadsParam(b)
		prepare(b, cold)
		b.AwaitEarlier()
		b.AdmitNext()

		unit := b.BlockX().Mul(jobWarps).Add(b.Warp()).Named("unit")
		index, kvHead := unit.Div(kvHeads).Named("index"), unit.Rem(kvHeads).Named("kv_head")
		pages := jobs.At(index.Div(pageWarps).Min(count.Sub(1)), 8).Load(0, 2)
		b.If(index.Div(pageWarps).Lt(count).And(pages[0].Ge(0)), func() {
			exactPages, coldPages := exact.ofHead(kvHead, kvHeads), cold.ofHead(kvHead, kvHeads)
			eachTile := func(visit func(exact, cold place)) {
				at := func(i tile.Val) { visit(exactPages.tile(pages[0], i), coldPages.tile(pages[1], i)) }
				if pageWarps == exact.pageTiles {
					at(index)
				} else {
					b.For("tile", 0, exact.pageTiles, 1, at)
				}
			}
			coldPage := coldPages.tile(pages[1], index).page
			b.IfElse(b.BlockY().Eq(0), func() {
				b.Note("Keys.")
				run(job{b, exact.keys, cold.keys, coldPage, eachTile})
			}, func() {
				b.Note("Values.")
				run(job{b, exact.values, cold.values, coldPage, eachTile})
			})
		})
	})
}

func (j job) restore() {
	j.eachTile(func(exact, cold place) {
		j.exact.whole().storeSheet(exact.tile, j.cold.expand(j.cold.load(cold)))
	})
}

// encode fits what belongs to the whole page, then packs tile by tile. An exact tile
// and a cold one are dealt out alike, so each lane packs what it loaded.
func (j job) encode() {
	var basis []sheet
	read := func(at place) sheet {
		numbers := j.exact.expand(j.exact.load(at))
		if basis != nil {
			return project(j.b, numbers, basis, j.cold.headDim)
		}
		return numbers
	}
	eachSheet := func(visit func(sheet)) { j.eachTile(func(exact, _ place) { visit(read(exact)) }) }

	if j.cold.basis != nil {
		basis = fitBasis(j.b, len(j.cold.basis), j.cold.headDim, eachSheet)
		for i, p := range j.cold.basis {
			p.storeSheet(j.coldPage, basis[i])
		}
	}
	tables := make([]tile.Val, len(j.cold.parts))
	for i, p := range j.cold.parts {
		if p.Code == kernel.Table {
			tables[i] = p.fitTable(j.coldPage, eachSheet)
		}
	}
	j.eachTile(func(exact, cold place) {
		numbers := read(exact)
		for i, p := range j.cold.parts {
			p.pack(cold.tile, numbers, tables[i])
		}
	})
}
