package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// part is a stretch of a side's channels with one coding. Its words lie among the
// side's packed words from firstWord on: codes, then scales, then a table entry.
type part struct {
	b *tile.Builder
	kernel.Stretch
	layout    *kernel.Part
	keys      bool
	half      tile.Half
	firstWord int
	// lookup is set once the coding's table, if it has one, is in shared memory.
	lookup *sharedLookup
	// searcher is set likewise for a Codebook that is to be encoded.
	searcher *searcher
	read     reader
	// inRing says that Hopper's prefill expands the part, which is worth more code and its own instructions.
	inRing bool
}

func (p *part) quads() int { return len(p.layout.Quads) }

func (p *part) folded(i int) bool { return i >= p.quads()-p.layout.Folded }

// cell is where quad i of lane 0 starts, among all the side's channels.
func (p *part) cell(i int) kernel.Cell {
	return kernel.Cell{Token: p.layout.Quads[i].Token, Channel: p.First + p.layout.Quads[i].Channel}
}

// shift is how far the lane's quad i lies from that cell.
func (p *part) shift(i int) (tokens, channels tile.Val) {
	g, t, l := p.b.Group(), p.b.InGroup(), p.layout
	tokens = t.Mul(l.PerThread.Token)
	if p.folded(i) {
		g, tokens = g.Rem(4), tokens.Add(g.Div(4).Mul(plan.PatchTokens))
	}
	return tokens.Add(g.Mul(l.PerGroup.Token)), g.Mul(l.PerGroup.Channel).Add(t.Mul(l.PerThread.Channel))
}

func (p *part) token(i int) tile.Val {
	tokens, _ := p.shift(i)
	return tokens.Add(p.cell(i).Token)
}

// inFirstFold holds in the lanes whose folded quads have tokens 0 to 7.
func (p *part) inFirstFold() tile.Val { return p.b.Group().Lt(4) }

func (p *part) spans() int { return p.Spans(p.Channels) }

// span is the span of one of the side's channels.
func (p *part) span(channel int) int { return (channel - p.First) / p.SpanChannels(p.Channels) }

func (p *part) codeWords() int { return plan.Words(kernel.Part{Runs: p.layout.Runs}) }

func (p *part) load(at place) []tile.Val {
	packed := append(p.loadRuns(at.tile, p.b.Lane(), p.layout.Runs), p.loadRuns(at.tile, p.b.Group(), p.layout.Scales)...)
	if p.Code == kernel.Table {
		packed = append(packed, at.page.At(p.b.Lane().Rem(1<<p.IndexBits()).Div(2), 4).Load(p.layout.Table, 1)...)
	}
	return packed
}

// loadRuns leaves a run narrower than a word among its neighbours' bits, since a
// shift here would wait for the load.
func (p *part) loadRuns(address, reader tile.Val, runs []kernel.Run) []tile.Val {
	var words []tile.Val
	for _, run := range runs {
		words = append(words, p.read(runAddress(address, reader, run), run.Offset, max(run.Bits/32, 1))...)
	}
	return words
}

func runAddress(address, reader tile.Val, run kernel.Run) tile.Val {
	if run.Bits < 32 {
		return address.At(reader.Div(32/run.Bits), 4)
	}
	return address.At(reader, run.Bits/8)
}

func storeRuns(b *tile.Builder, address, reader tile.Val, runs []kernel.Run, words []tile.Val) {
	for _, run := range runs {
		to := runAddress(address, reader, run)
		if run.Bits >= 32 {
			to.Store(run.Offset, words[:run.Bits/32]...)
			words = words[run.Bits/32:]
			continue
		}
		sharers := 32 / run.Bits
		word := words[0].Shl(reader.Rem(sharers).Mul(run.Bits)).Reduce(tile.Lanes(sharers-1), tile.Val.Or)
		b.If(reader.Rem(sharers).Eq(0), func() { to.Store(run.Offset, word) })
	}
}

// store writes a tile's codes and scales.
func (p *part) store(address tile.Val, codes, scales []tile.Val) {
	storeRuns(p.b, address, p.b.Lane(), p.layout.Runs, codes)
	if len(scales) > 0 {
		p.b.If(p.b.InGroup().Eq(0), func() { storeRuns(p.b, address, p.b.Group(), p.layout.Scales, scales) })
	}
}

// storeSheet writes a part with a 16-bit code.
func (p *part) storeSheet(address tile.Val, numbers sheet) {
	var words []tile.Val
	for i := range p.quads() {
		words = append(words, numbers.words(p.b, p.cell(i))...)
	}
	p.store(address, words, nil)
}

// spanWords returns a span's scales and then its offsets, as far as it has them.
// Each word is for tokens g and g+8.
func (p *part) spanWords(packed []tile.Val, span int) []tile.Val {
	return packed[p.firstWord+p.codeWords()+span*p.SpanNumbers():][:p.SpanNumbers()]
}

// scaling returns a span's scales and offsets for tokens g and g+8. Either is nil
// if the coding has none.
func (p *part) scaling(packed []tile.Val, span int) (scales, offsets []tile.Val) {
	var both [2][]tile.Val
	for i, word := range p.spanWords(packed, span) {
		low, high := tile.BF16.Unpack(word)
		both[i] = []tile.Val{low, high}
	}
	return both[0], both[1]
}

// eachPatch expands the part's levels into left operands. half is 0 for tokens 0
// to 7, and 1 for the rest; channel is the patch's first.
func (p *part) eachPatch(packed []tile.Val, use func(half, channel int, operand tile.A)) {
	zero := p.b.Int(0)
	for i := 0; i < p.quads(); i += 2 {
		x, y, cell := p.levels(packed, i), p.levels(packed, i+1), p.cell(i)
		emit := func(half int, words ...tile.Val) {
			use(half, cell.Channel, tile.A{Type: p.half, Words: [4]tile.Val(words)})
		}
		switch {
		case p.folded(i):
			for half, own := range []tile.Val{p.inFirstFold(), p.inFirstFold().Not()} {
				emit(half, own.Select(x[0], 0), own.Select(x[1], 0), own.Select(y[0], 0), own.Select(y[1], 0))
			}
		case p.cell(i+1).Token == cell.Token+plan.PatchTokens:
			emit(0, x[0], x[1], zero, zero)
			emit(1, y[0], y[1], zero, zero)
		default:
			emit(cell.Token/plan.PatchTokens, x[0], x[1], y[0], y[1])
		}
	}
}
