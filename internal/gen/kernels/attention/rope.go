package attention

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of append's norms.
const (
	normHeads = 1 << iota
	normValues
)

// turn is what RoPE multiplies a channel by, and its partner.
type turn struct{ own, partner tile.Val }

// partnerOf returns the first of the channels that a quad turns with, which are its own if it stays.
func partnerOf(channel, span tile.Val) tile.Val {
	return channel.Lt(span).Select(channel.Add(span), channel.Lt(span.Mul(2)).Select(channel.Sub(span), channel)).Named("partner")
}

// pairOf says whether a quad turns, whether it is the lower of its pairs, and which is the first of those.
func pairOf(channel, span tile.Val) (turning, lower, pair tile.Val) {
	turning, lower = channel.Lt(span.Mul(2)), channel.Lt(span)
	return turning, lower, lower.Select(channel, turning.Select(channel.Sub(span), 0)).Named("pair")
}

func (k *appender) turns(t target) (turns []turn) {
	places := k.ropePlaces.At(t.row, 16).Load(0, 4)
	k.eachQuad(func(_, first int) {
		turning, lower, pair := pairOf(k.channel().Add(first), k.span)
		axes, across := k.axes.Offset(pair).Load(0, 1)[0], turning.Select(lower.Select(k.ropeScale.Neg(), k.ropeScale), 0)
		for i, frequency := range tile.Floats(k.frequencies.At(pair, 4).Load(0, 4)) {
			place := axes.And(1<<(8*i)).Ne(0).Select(places[1], axes.And(2<<(8*i)).Ne(0).Select(places[2], places[0]))
			angle := reduceAngle(place.ToFloat().Mul(frequency)).Named("angle")
			turns = append(turns, turn{turning.Select(angle.Apply(ir.Cos).Mul(k.ropeScale), 1), angle.Apply(ir.Sin).Mul(across)})
		}
	})
	return turns
}

// gainedTurns folds the gains of a head's norm into its turns.
func (k *appender) gainedTurns(t target, key tile.Val) []turn {
	b, turns := k.b, k.turns(t)
	var factors []*tile.Var
	for _, turn := range turns {
		factors = append(factors, b.Var("own", turn.own), b.Var("across", turn.partner))
	}
	b.If(k.norms.And(normHeads).Ne(0), func() {
		gains := b.Var("gains", k.queryGains)
		b.If(key, func() { gains.Set(k.keyGains) })
		own, partners := k.load(gains.Val), k.loadPartners(gains.Val)
		for i := range turns {
			tile.Assign(factors[2*i:][:2], []tile.Val{turns[i].own.Mul(own[i]), turns[i].partner.Mul(partners[i])})
		}
	})
	for i := range turns {
		turns[i] = turn{factors[2*i].Val, factors[2*i+1].Val}
	}
	return turns
}

func (k *appender) loadPartners(vector tile.Val) (partners []tile.Val) {
	k.eachQuad(func(_, first int) {
		partners = append(partners, tile.Floats(vector.At(partnerOf(k.channel().Add(first), k.span), 4).Load(0, 4))...)
	})
	return partners
}

// rope loads the vector, and norms and turns it.
func (k *appender) rope(t target, turns []turn) []tile.Val {
	x, partners := k.load(t.source), k.loadPartners(t.source)
	factor := k.normFactor(x, normHeads)
	for i := range x {
		x[i] = x[i].Fma(turns[i].own, partners[i].Mul(turns[i].partner)).Mul(factor)
	}
	return x
}

// normFactor is one over the vector's root mean square, or 1 without the flag.
func (k *appender) normFactor(x []tile.Val, flag int) tile.Val {
	factor := k.b.Var("norm_factor", k.b.Float(1))
	k.b.If(k.norms.And(flag).Ne(0), func() {
		factor.Set(tile.Dot(x, x).Sum(tile.Lanes(k.lanes-1)).Fma(1/float64(k.headDim), k.eps).Apply(ir.Rsqrt))
	})
	return factor.Val
}

// reduceAngle brings an angle near [-π, π], where the hardware's sine is accurate.
// 2π is taken in two parts, since one float's error would grow with the position.
func reduceAngle(angle tile.Val) tile.Val {
	const coarse = float64(float32(2 * math.Pi))
	turns := angle.Mul(1 / (2 * math.Pi)).Apply(ir.Rint)
	return turns.Fma(coarse-2*math.Pi, turns.Fma(-coarse, angle))
}
