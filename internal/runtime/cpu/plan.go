package cpu

import (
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
	fills []fill
	tiles []tile
	// pieces is the attention work of each KV head, and splits lists the tiles
	// whose spans are pieces of their own.
	pieces []piece
	splits []*tile
	// maxSplits is the most tiles that are too few to keep all threads busy.
	maxSplits int
}

type row struct {
	chunk    *batch.Chunk
	position int
}

// draw is a row after which a token is sampled.
type draw struct {
	chunk *batch.Chunk
	row   int
}

// fill is a page to encode.
type fill struct{ exact, cold int32 }

// tile is the tokens of a chunk that lie in one page. They read the same pages
// in the same form.
type tile struct {
	chunk                 *batch.Chunk
	row, position, tokens int
	coldFirst, coldEnd    int
	// firstPartial is where a split tile's spans leave their results.
	firstPartial int
}

// piece is one span of a tile, or all of them.
type piece struct {
	tile *tile
	span int
}

const allSpans = -1

func (t *tile) ownPage() int { return t.position / pageTokens }

func (t *tile) spans() int { return t.ownPage()/spanPages + 1 }

func (t *tile) isCold(page int) bool { return t.coldFirst <= page && page < t.coldEnd }

func newPlan(shape *model.Shape, limits batch.Limits, threads int) plan {
	maxSplits := min(tasksPerThread*(threads-1)/shape.KVHeads, limits.Sequences)
	return plan{
		rows:      make([]row, 0, limits.Rows),
		draws:     make([]draw, 0, limits.Sequences),
		fills:     make([]fill, 0, limits.Rows),
		tiles:     make([]tile, 0, limits.Rows),
		pieces:    make([]piece, 0, limits.Rows+maxSplits*ceilDiv(limits.Context, spanTokens)),
		splits:    make([]*tile, 0, maxSplits),
		maxSplits: maxSplits,
	}
}

func (p *plan) build(step *batch.Step, geometry pages.Geometry) {
	p.rows, p.draws, p.fills, p.tiles = p.rows[:0], p.draws[:0], p.fills[:0], p.tiles[:0]
	for i := range step.Chunks {
		p.add(&step.Chunks[i], geometry)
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
		if i == 0 || position%pageTokens == 0 {
			first, end := geometry.ColdRange(position)
			p.tiles = append(p.tiles, tile{chunk: chunk, row: len(p.rows), position: position, coldFirst: first, coldEnd: end})
		}
		p.tiles[len(p.tiles)-1].tokens++
		p.rows = append(p.rows, row{chunk, position})
	}
	first, end := geometry.Filled(chunk.Start, len(chunk.Tokens))
	for page := first; page < end; page++ {
		p.fills = append(p.fills, fill{chunk.Exact[page], chunk.Cold[page]})
	}
	if chunk.Sample {
		p.draws = append(p.draws, draw{chunk, len(p.rows) - 1})
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
