package cpu

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// tasksPerThread is how finely work is cut, so that threads finish together.
const tasksPerThread = 4

// plan is a step's work lists, the same for every layer.
type plan struct {
	rows  []row
	draws []draw
	// fills is by the arena in which they are made.
	fills [pages.MaxPools][]fill
	tiles []tile
	// pieces is the attention work of each KV head, and splits lists the tiles
	// whose spans are pieces of their own.
	pieces []piece
	splits []*tile
	// choosers lists the tiles that pick pages, and picks has their picks in the current layer.
	choosers  []*tile
	picks     []int32
	summaries []fill
	// maxSplits is the most tiles that are too few to keep all threads busy.
	maxSplits int
	// matricesOnly says that no row has a train or an adapter.
	matricesOnly bool
}

type row struct {
	chunk    *batch.Chunk
	position int
	rank     int
	// adapter is nil for the base model.
	adapter *adapter
}

// draw is a row after which a token is sampled.
type draw struct {
	chunk *batch.Chunk
	row   int
}

// fill is a page to encode, from one pool into the next.
type fill struct{ from, to int32 }

// tile is the tokens of a chunk that lie in one block. They read the same pages
// in the same form.
type tile struct {
	chunk                 *batch.Chunk
	row, position, tokens int
	// cold is the pages that it reads from each tier.
	cold [pages.MaxTiers]struct{ first, end int }
	// firstPartial is where a split tile's spans leave their results.
	firstPartial int
	// firstPick is the number of picks that earlier tiles make for each KV head.
	firstPick int
	// A narrowed tile reads the picked pages from firstOld on, and its position is earlier by those left out.
	picked            []int32
	firstOld, leftOut int
}

// piece is one span of a tile, or all of them.
type piece struct {
	tile *tile
	span int
}

const allSpans = -1

func (t *tile) ownBlock() int { return t.position / blockTokens }

func (t *tile) spans() int { return t.ownBlock()/spanBlocks + 1 }

func (t *tile) formOf(page int) int {
	for tier, r := range &t.cold {
		if r.first <= page && page < r.end {
			return 1 + tier
		}
	}
	return exact
}

func newPlan(shape *model.Shape, limits batch.Limits, threads int) plan {
	maxSplits := min(tasksPerThread*(threads-1)/extentOf(shape).fewestKVHeads, limits.Sequences)
	p := plan{
		rows:      make([]row, 0, limits.Rows),
		draws:     make([]draw, 0, limits.Sequences),
		tiles:     make([]tile, 0, limits.Rows),
		pieces:    make([]piece, 0, limits.Rows+maxSplits*intmath.CeilDiv(limits.Context, spanTokens)),
		splits:    make([]*tile, 0, maxSplits),
		maxSplits: maxSplits,
	}
	for tier := range pages.MaxTiers {
		p.fills[arenaOf(tier)], p.fills[arenaOf(pages.Sliding(tier))] = make([]fill, 0, limits.Rows), make([]fill, 0, limits.Rows)
	}
	return p
}

func (p *plan) build(step *batch.Step, geometry pages.Geometry) {
	p.rows, p.draws, p.tiles = p.rows[:0], p.draws[:0], p.tiles[:0]
	for form := range p.fills {
		p.fills[form] = p.fills[form][:0]
	}
	for i := range step.Chunks {
		p.add(&step.Chunks[i], geometry)
	}
	if p.picks != nil {
		p.planSelection(step, geometry)
	}
	p.pieces, p.splits = p.pieces[:0], p.splits[:0]
	partials := 0
	// Later tiles of a chunk read more, so they start first.
	for i := len(p.tiles) - 1; i >= 0; i-- {
		t := &p.tiles[i]
		if len(p.tiles) > p.maxSplits || t.tokens > 1 || t.spans() == 1 {
			p.pieces = append(p.pieces, piece{t, allSpans})
			continue
		}
		t.firstPartial = partials
		partials += t.spans()
		p.splits = append(p.splits, t)
		for span := range t.spans() {
			p.pieces = append(p.pieces, piece{t, span})
		}
	}
}

func (p *plan) add(chunk *batch.Chunk, geometry pages.Geometry) {
	for i := range chunk.Tokens {
		position := chunk.Start + i
		if i == 0 || position%blockTokens == 0 {
			t := tile{chunk: chunk, row: len(p.rows), position: position}
			for tier := range geometry.Tiers {
				t.cold[tier].first, t.cold[tier].end = geometry.TierRange(tier, position)
			}
			p.tiles = append(p.tiles, t)
		}
		p.tiles[len(p.tiles)-1].tokens++
		p.rows = append(p.rows, row{chunk: chunk, position: position})
	}
	for _, pool := range geometry.Pools() {
		if pages.TierOf(pool) == pages.ExactPool {
			continue
		}
		first, end := geometry.Taken(pool, chunk.Start, len(chunk.Tokens))
		for page, to := first, arenaOf(pool); page < end; page++ {
			p.fills[to] = append(p.fills[to], fill{tableOf(chunk, to-1)[page], tableOf(chunk, to)[page]})
		}
	}
	if chunk.Sample {
		p.draws = append(p.draws, draw{chunk, len(p.rows) - 1})
	}
}

// choose gives each row its rank and adapter.
func (p *plan) choose(topRank int, slots []*adapter) {
	p.matricesOnly = topRank == 0
	for i := range p.rows {
		r := &p.rows[i]
		r.rank, r.adapter = topRank, slots[r.chunk.Adapter]
		if len(r.chunk.Ranks) > 0 {
			r.rank = int(r.chunk.Ranks[r.position-r.chunk.Start])
		}
		p.matricesOnly = p.matricesOnly && r.adapter == nil
	}
}
