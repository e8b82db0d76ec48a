package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// TriAttention scores a key at distance d by the series Σ |q||k|·cos(ω·(d + δ) + φ) over the
// frequencies, with q the centre of a head's queries, averaged over future distances δ.
// A cached key is turned to its own position, so turning it back by the present one leaves the
// angles ω·d, wherever it came from. The turns by δ are averaged into q beforehand.

func buildForesee(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Sparse.Foresee,
		Family: "foresee",
		Doc: "Scores the keys of exact pages by what each query head is expected to ask: a trigonometric series " +
			"in their distance, and a term in their norms. The grid is (tiles of all pages, KV heads).",
		Threads: kernel.TileTokens * a.Sparse.SummaryLanes,
	}, func(b *tile.Builder) {
		exact := exactParams(b, a)
		jobs := b.Param("jobs", ir.Ptr, "is i32 [page][2]: an exact page, and a spare word.")
		outlooks := b.Param("outlooks", ir.Ptr, "is f32 [KV head][query][2][channel]: the weights of a key that is turned back, "+
			"and of the length of each channel's pair.")
		frequencies := b.Param("frequencies", ir.Ptr, "is f32 [rope_span]: RoPE's angles per position.")
		span := b.Param("rope_span", ir.I32, "is how far apart the channels are that turn together. Past twice that, neighbours are pairs.")
		position := b.Param("position", ir.I32, "is the present place in RoPE.")
		maps, mapped := mapParams(b)
		raw := b.Param("raw", ir.Ptr, "is f32 [KV head][query][score_step].")
		step := b.Param("score_step", ir.I32, "is the distance between rows of scores, in floats.")
		kvHeads := kvHeadsParam(b)
		queries := b.Param("queries", ir.I32, "is the number of query heads for each KV head.")
		b.AdmitNext()
		b.AwaitEarlier()

		t, rowBytes, kvHead := keyTeam(b, a), 4*a.HeadDim, b.BlockY()
		token := b.BlockX().Mul(kernel.TileTokens).Add(t.index()).Named("token")
		key := t.loadKey(a, exact.ofHead(kvHead, kvHeads), jobs.Word(b.BlockX().Div(exact.pageTiles).Mul(2)), token)
		scratch := t.index().Mul(rowBytes + 16).Add(b.Shared(kernel.TileTokens * (rowBytes + 16))).Named("scratch")
		t.store(scratch, key)
		b.WarpBarrier()
		b.If(mapped.Ne(0), func() { t.unmap(scratch, maps.At(kvHead, (1+2*a.HeadDim)*rowBytes)) })
		turned, lengths := t.turnBack(scratch, frequencies, span, position)

		b.For("query", 0, queries, 1, func(query tile.Val) {
			head := kvHead.Mul(queries).Add(query).Named("head")
			outlook, sum := outlooks.At(head, 2*rowBytes), b.Float(0)
			for half, x := range [][]tile.Val{turned, lengths} {
				for i, weight := range t.load(outlook.At(b.Int(half), rowBytes)) {
					sum = x[i].Fma(weight, sum)
				}
			}
			sum = sum.Sum(tile.Lanes(t.lanes - 1))
			b.If(t.member().Eq(0), func() { raw.At(head, step.Mul(4)).At(token, 4).Store(0, sum) })
		})
	})
}

// unmap undoes a key map in place. The inverse of the keys' matrix is the transpose of the queries'.
func (t team) unmap(key, keyMap tile.Val) {
	b, rowBytes := t.b, 4*t.headDim
	b.Note("Undo the calibrated map.")
	rows, x := keyMap.At(t.channel().Add(1+t.headDim), rowBytes).Named("rows"), b.Vars("x", t.load(keyMap))
	b.For("channel", 0, t.headDim, 4, func(channel tile.Val) {
		factors := tile.Floats(key.At(channel, 4).Load(0, 4))
		t.eachQuad(func(at, first int) {
			for c, sum := range x[at:][:plan.QuadChannels] {
				for i, entry := range tile.Floats(rows.At(channel, 4).Load((first+c)*rowBytes, 4)) {
					sum.Set(factors[i].Fma(entry, sum))
				}
			}
		})
	})
	b.WarpBarrier()
	t.store(key, tile.Values(x))
	b.WarpBarrier()
}

// turnBack undoes RoPE's turn by a position, and also returns the length of each channel's pair.
func (t team) turnBack(key, frequencies, span, position tile.Val) (turned, lengths []tile.Val) {
	const leastNormal = 0x1p-126
	x := t.load(key)
	t.eachQuad(func(at, first int) {
		channel := t.channel().Add(first)
		turning, lower, pair := pairOf(channel, span)
		partners := tile.Floats(key.At(partnerOf(channel, span), 4).Load(0, 4))
		for i, frequency := range tile.Floats(frequencies.At(pair, 4).Load(0, 4)) {
			own, partner := x[at+i], turning.Select(partners[i], x[at+(i^1)])
			angle := turning.Select(reduceAngle(position.ToFloat().Mul(frequency)), 0).Named("angle")
			across := angle.Apply(ir.Sin).Mul(lower.Select(partner, partner.Neg()))
			squared := own.Fma(own, partner.Mul(partner))
			turned = append(turned, own.Fma(angle.Apply(ir.Cos), across))
			lengths = append(lengths, squared.Mul(squared.Max(leastNormal).Apply(ir.Rsqrt)))
		}
	})
	return turned, lengths
}
