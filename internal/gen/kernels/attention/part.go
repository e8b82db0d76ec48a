package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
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
	// finite is the op that saturates what expand makes.
	finite ir.Op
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

// expand adds to numbers the part's scaled levels. Only a part with a 16-bit code may
// have a type other than f16, and it keeps that.
func (p *part) expand(packed []tile.Val, wanted func(kernel.Cell) bool, numbers sheet) {
	fetched := map[[2]int][]tile.Val{}
	for i := range p.quads() {
		if !wanted(p.cell(i)) {
			continue
		}
		levels, cell := p.levels(packed, i), p.cell(i)
		if p.Float() {
			numbers[cell] = levels
			continue
		}
		key := [2]int{p.span(cell.Channel), cell.Token % plan.PatchTokens}
		if fetched[key] == nil {
			fetched[key] = p.ownSpanWords(packed, i)
		}
		var scaling []tile.Val
		for _, word := range fetched[key] {
			number, later := tile.BF16.Unpack(word)
			if p.folded(i) {
				number = p.inFirstFold().Select(number, later)
			} else if cell.Token >= plan.PatchTokens {
				number = later
			}
			scaling = append(scaling, number)
		}
		numbers[cell] = p.scaled(levels, scaling)
	}
}

// scaled applies a scale and an offset, as far as there are any, and rounds to f16.
func (p *part) scaled(levels quad, scaling []tile.Val) (q quad) {
	for w, word := range levels {
		if p.half == tile.F16 && len(scaling) == 1 {
			power, rest := splitScale(scaling[0])
			q[w] = tile.F16.Fma(tile.F16.Fma(word, power, 0), rest, 0).Apply(p.finite)
			continue
		}
		low, high := p.half.Unpack(word)
		for n, number := range scaling {
			apply := [...]func(tile.Val, any) tile.Val{tile.Val.Mul, tile.Val.Add}[n]
			low, high = apply(low, number), apply(high, number)
		}
		q[w] = tile.F16.Pack(low, high).Apply(p.finite)
	}
	return q
}

// splitScale writes a bf16 scale as a power of two times a normal f16, each in both
// halves of a word. Levels can then be scaled in f16, with one rounding that counts.
func splitScale(scale tile.Val) (power, rest tile.Val) {
	const one, unit = 127 << 23, 1 << 23
	exponent := scale.AsInt().And(0xff * unit)
	excess := exponent.Sub(exponent.Max(one - 14*unit).Min(one + 15*unit))
	both := func(bits tile.Val) tile.Val { return tile.F16.Pack(bits.AsFloat(), bits.AsFloat()) }
	return both(excess.Min(15 * unit).Add(one)).Named("power"), both(scale.AsInt().Sub(excess)).Named("scale")
}

// ownSpanWords is spanWords for the token of the lane's quad i, and the one 8 away.
func (p *part) ownSpanWords(packed []tile.Val, i int) []tile.Val {
	var words []tile.Val
	for _, word := range p.spanWords(packed, p.span(p.cell(i).Channel)) {
		if !p.keys {
			word = word.Shuffle(p.token(i).Rem(plan.PatchTokens).Mul(4))
		}
		words = append(words, word)
	}
	return words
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
