// Package sample builds the kernels that draw a token from each row of logits.
package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	sampleWarps   = 8
	sampleThreads = sampleWarps * ir.WarpLanes
	threadTokens  = 8
	partTokens    = sampleThreads * threadTokens
	summaryBytes  = 16

	// lowest stands for minus infinity, and is safe to subtract from itself.
	lowest = -math.MaxFloat32

	logitsDoc = "is f32 [rows][stride]"
	strideDoc = "is vocab, rounded up to a multiple of 4"
)

// program is a kernel before it is built.
type program struct {
	name string
	head ir.Kernel
	body func(*tile.Builder)
}

// Build returns the kernels' names and the kernels.
func Build() (names []string, kernels []*ir.Kernel, err error) {
	for _, p := range []program{sampleParts(), samplePick()} {
		p.head.Name = p.name
		k, err := tile.Build(p.head, p.body)
		if err != nil {
			return nil, nil, err
		}
		names, kernels = append(names, k.Name), append(kernels, k)
	}
	return names, kernels, nil
}

func ceilDiv(x tile.Val, y int) tile.Val { return x.Add(y - 1).Div(y) }

func exp(x tile.Val) tile.Val { return x.Mul(math.Log2E).Apply(ir.Exp2) }

func ln(x tile.Val) tile.Val { return x.Apply(ir.Log2).Mul(math.Ln2) }

func loadFloats(at tile.Val, offset int) []tile.Val { return tile.Floats(at.Load(offset, 4)) }

// summary is all that a draw needs to know of a set of tokens.
type summary struct {
	// score is the best score, never NaN, and token the lowest id that has it.
	score, token tile.Val
	// top is the highest logit, and mass the sum of exp(logit - top).
	top, mass tile.Val
}

func emptySummary(b *tile.Builder) summary {
	return summary{b.Float(lowest), b.Int(math.MaxInt32), b.Float(lowest), b.Float(0)}
}

func summaryOf(words []tile.Val) summary {
	return summary{words[0].AsFloat(), words[1], words[2].AsFloat(), words[3].AsFloat()}
}

func (s summary) words() []tile.Val {
	return []tile.Val{s.score.AsInt(), s.token, s.top.AsInt(), s.mass.AsInt()}
}

// join returns the summary of both sets.
func (s summary) join(other summary) summary {
	wins := other.score.Gt(s.score).Or(other.score.Eq(s.score).And(other.token.Lt(s.token))).Named("wins")
	top := s.top.Max(other.top).Named("top")
	return summary{
		score: s.score.Max(other.score).Named("score"),
		token: wins.Select(other.token, s.token).Named("token"),
		top:   top,
		mass:  s.mass.Mul(exp(s.top.Sub(top))).Add(other.mass.Mul(exp(other.top.Sub(top)))).Named("mass"),
	}
}

// joinLanes joins the summaries of each run of so many lanes.
func (s summary) joinLanes(lanes int) summary {
	for mask := 1; mask < lanes; mask *= 2 {
		s = s.join(summary{s.score.ShuffleXor(mask), s.token.ShuffleXor(mask), s.top.ShuffleXor(mask), s.mass.ShuffleXor(mask)})
	}
	return s
}

func sampleParts() program {
	head := ir.Kernel{
		Family:    "sample_parts",
		Doc:       "Finds the best token and the softmax mass in each part of the vocabulary. The grid is (rows, parts).",
		Threads:   sampleThreads,
		Constants: map[string]int{"part_tokens": partTokens, "summary_bytes": summaryBytes},
	}
	return program{"sample_parts", head, func(b *tile.Builder) {
		summaries := b.Param("summaries", ir.Ptr, "receives a summary for each row and part")
		logits := b.Param("logits", ir.Ptr, logitsDoc)
		draws := b.Param("draws", ir.Ptr, "is an f32 temperature and a 32-bit seed for each row")
		vocab := b.Param("vocab", ir.I32, "is the number of tokens")
		stride := b.Param("stride", ir.I32, strideDoc)

		row, part := b.BlockX().Named("row"), b.BlockY().Named("part")
		first := part.Mul(partTokens).Add(b.Thread().Mul(threadTokens)).Named("first")
		var values []tile.Val
		for i := 0; i < threadTokens; i += 4 {
			values = append(values, loadFloats(logits.At(row, stride.Mul(4)).At(first.Add(i).Min(stride.Sub(4)), 4), 0)...)
		}
		scores := drawScores(b, tile.Named("logit", values), first, draws.At(row, 8).Load(0, 2))

		b.Note("Tokens past the vocabulary, and NaNs, get the lowest score. A tie goes to the lower id.")
		best := emptySummary(b)
		for i, logit := range values {
			token := first.Add(i)
			valid := token.Lt(vocab).Named("valid")
			best = best.join(summary{
				score: valid.Select(scores[i].Max(lowest), lowest), token: token,
				top: valid.Select(logit, lowest), mass: b.Float(1),
			})
		}
		b.Note("Join within each warp, then across the warps.")
		best = best.joinLanes(ir.WarpLanes)
		exchange := b.Shared(sampleWarps * summaryBytes)
		b.If(b.Lane().Eq(0), func() { b.Warp().Mul(summaryBytes).Store(exchange, best.words()...) })
		b.Barrier()
		b.If(b.Warp().Eq(0), func() {
			all := summaryOf(b.Lane().Rem(sampleWarps).Mul(summaryBytes).Load(exchange, 4)).joinLanes(sampleWarps)
			at := summaries.At(row.Mul(ceilDiv(vocab, partTokens)).Add(part), summaryBytes)
			b.If(b.Lane().Eq(0), func() { at.Store(0, all.words()...) })
		})
	}}
}

// drawScores returns scores, for the tokens from first on, whose highest is the draw.
func drawScores(b *tile.Builder, logits []tile.Val, first tile.Val, draw []tile.Val) []tile.Val {
	temperature, seed := draw[0].AsFloat().Named("temperature"), draw[1].Named("seed")
	scores := b.Vars("score", logits)
	b.If(temperature.Gt(0), func() {
		b.Note("Score logit/temperature + noise. Below temperature 1, scale that by the temperature: nothing overflows.")
		logitWeight := b.Float(1).Div(temperature.Max(1)).Named("logit_weight")
		noiseWeight := temperature.Min(1).Named("noise_weight")
		for i, score := range scores {
			score.Set(gumbel(uniform(seed, first.Add(i))).Fma(noiseWeight, score.Mul(logitWeight)))
		}
	})
	return tile.Values(scores)
}

// uniform is batch.Noise.
func uniform(seed, token tile.Val) tile.Val {
	return mix(mix(token).Add(seed)).Shr(9).Apply(ir.IToF).Add(0.5).Mul(1.0 / (1 << 23)).Named("uniform")
}

func mix(x tile.Val) tile.Val {
	x = x.Xor(x.Shr(16)).Mul(0x85ebca6b)
	x = x.Xor(x.Shr(13)).Mul(0xc2b2ae35)
	return x.Xor(x.Shr(16)).Named("hash")
}

// gumbel returns -ln(-ln u). The tokens that win have u near 1, where the
// hardware's logarithm has few correct digits, so a series takes over there.
func gumbel(u tile.Val) tile.Val {
	d := u.Neg().Add(1)
	series := d.Fma(1.0/5, 1.0/4).Fma(d, 1.0/3).Fma(d, 1.0/2).Fma(d, 1).Mul(d)
	return ln(d.Lt(1.0/16).Select(series, ln(u).Neg())).Neg().Named("noise")
}

func samplePick() program {
	head := ir.Kernel{
		Family:  "sample_pick",
		Doc:     "Joins the parts of each row into a token and its log-probability before temperature. The grid is (rows).",
		Threads: ir.WarpLanes,
	}
	return program{"sample_pick", head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "receives an i32 token and an f32 log-probability for each row")
		summaries := b.Param("summaries", ir.Ptr, "is a summary for each row and part")
		logits := b.Param("logits", ir.Ptr, logitsDoc)
		parts := b.Param("parts", ir.I32, "is the number of parts in a row")
		stride := b.Param("stride", ir.I32, strideDoc)

		row := b.BlockX().Named("row")
		seen := b.Vars("seen", emptySummary(b).words())
		b.For("part", b.Lane(), parts, ir.WarpLanes, func(part tile.Val) {
			next := summaryOf(summaries.At(row.Mul(parts).Add(part), summaryBytes).Load(0, 4))
			tile.Assign(seen, summaryOf(tile.Values(seen)).join(next).words())
		})
		all := summaryOf(tile.Values(seen)).joinLanes(ir.WarpLanes)
		b.If(b.Lane().Eq(0), func() {
			logit := logits.At(row, stride.Mul(4)).Word(all.token).AsFloat().Named("logit")
			out.At(row, 8).Store(0, all.token, logit.Sub(all.top).Sub(ln(all.mass)).Named("log_prob"))
		})
	}}
}
