package attention

import (
	"math"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	appendThreads = 128
	appendVectors = appendThreads / teamLanes
)

type appender struct {
	b *tile.Builder
	*plan.Attention
	qkv, places, frequencies, queries tile.Val
	exact                             *pool
	rows, kvHeads, heads, scale       tile.Val
}

func buildAppend(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Append,
		Family: "append",
		Doc: "Applies RoPE and the formats' rotations to a step's rows, then writes the queries out " +
			"and the keys and values into exact pages. The grid has a block for every block_vectors " +
			"query vectors, then the same for keys, then for values.",
		Threads:   appendThreads,
		Constants: map[string]int{"block_vectors": appendVectors},
	}, func(b *tile.Builder) {
		k := &appender{b: b, Attention: a}
		k.qkv = b.Param("qkv", ir.Ptr, "is f32 [row][query, key and value heads][channel].")
		k.places = b.Param("places", ir.Ptr, "is i32 [row][2]: the token's position, and its exact page or -1 for none.")
		k.frequencies = b.Param("frequencies", ir.Ptr, "is f32 [head dim / 2]: RoPE's angles per position.")
		k.queries = queriesParam(b)
		k.exact = poolParams(b, a, "exact", &a.Exact)
		k.rows = b.Param("rows", ir.I32, "is the number of rows.")
		k.kvHeads = kvHeadsParam(b)
		k.heads = k.kvHeads.Mul(groupParam(b)).Named("heads")
		k.scale = b.Param("scale", ir.F32, "multiplies the queries; scores are in units of log 2.")
		k.run()
	})
}

func (k *appender) run() {
	b := k.b
	blocks := func(heads tile.Val) tile.Val { return ceilDiv(k.rows.Mul(heads), b.Int(appendVectors)) }
	keysStart := blocks(k.heads).Named("keys_start")
	valuesStart := keysStart.Add(blocks(k.kvHeads)).Named("values_start")
	b.IfElse(b.BlockX().Lt(keysStart), func() {
		b.Note("Queries.")
		t := k.locate(b.BlockX(), b.Int(0), k.heads)
		q := k.rotate(k.rope(t), k.KeyFormat).times(k.scale)
		b.If(t.inRange, func() {
			address := k.queries.At(t.index, 2*k.HeadDim).At(member(b), 2*plan.QuadChannels)
			q.storeHalves(k.exact.keys.half(), address, inOrder)
		})
	}, func() {
		b.IfElse(b.BlockX().Lt(valuesStart), func() {
			b.Note("Keys.")
			t := k.locate(b.BlockX().Sub(keysStart), k.heads, k.kvHeads)
			k.write(t, k.rope(t), k.KeyFormat, k.exact.keys)
		}, func() {
			b.Note("Values.")
			t := k.locate(b.BlockX().Sub(valuesStart), k.heads.Add(k.kvHeads), k.kvHeads)
			k.write(t, k.load(t), k.ValueFormat, k.exact.values)
		})
	})
}

// target is the vector that a team works on.
type target struct {
	index, head, position, page, source, inRange tile.Val
}

// locate finds the team's vector among those of heads from firstHead on. A team
// past the end repeats the last, because every lane must join the shuffles.
func (k *appender) locate(block, firstHead, heads tile.Val) target {
	wanted, count := block.Mul(appendVectors).Add(team(k.b)), k.rows.Mul(heads)
	index := wanted.Min(count.Sub(1)).Named("index")
	row := index.Div(heads).Named("row")
	head := index.Sub(row.Mul(heads)).Named("head")
	place := k.places.At(row, 8).Load(0, 2)
	inRow := firstHead.Add(head)
	return target{
		index: index, head: head, inRange: wanted.Lt(count),
		position: place[0].Named("position"), page: place[1].Named("page"),
		source: k.qkv.At(row.Mul(k.heads.Add(k.kvHeads.Mul(2))).Add(inRow), 4*k.HeadDim).Named("source"),
	}
}

func (k *appender) load(t target) vector {
	return loadVector(t.source.At(member(k.b), 4*plan.QuadChannels), k.HeadDim)
}

// rope loads the vector, and turns each channel with the one half a head away.
func (k *appender) rope(t target) vector {
	b, span := k.b, k.HeadDim/2
	x := k.load(t)
	position := t.position.Apply(ir.IToF)
	var turned vector
	for patch := range x.patches() {
		channel := member(b).Mul(plan.QuadChannels).Add(patch * plan.PatchChannels)
		partner := tile.Floats(t.source.At(channel.Add(span).Rem(k.HeadDim), 4).Load(0, 4))
		frequency := tile.Floats(k.frequencies.At(channel.Rem(span), 4).Load(0, 4))
		direction := channel.Lt(span).Select(b.Float(-1), 1)
		for i, own := range x.quad(patch) {
			angle := reduceAngle(position.Mul(frequency[i])).Named("angle")
			turned = append(turned, own.Fma(angle.Apply(ir.Cos), partner[i].Mul(direction).Mul(angle.Apply(ir.Sin))))
		}
	}
	return turned
}

// reduceAngle brings an angle near [-π, π], where the hardware's sine is accurate.
// 2π is taken in two parts, since one float's error would grow with the position.
func reduceAngle(angle tile.Val) tile.Val {
	const coarse = float64(float32(2 * math.Pi))
	turns := angle.Mul(1 / (2 * math.Pi)).Apply(ir.Rint)
	return turns.Fma(coarse-2*math.Pi, turns.Fma(-coarse, angle))
}

func (k *appender) rotate(x vector, f *kernel.Format) vector {
	if !f.Rotated() {
		return x
	}
	k.b.Note("Rotate.")
	return x.flip(k.b, f.Signs).mix(k.b)
}

// write stores the vector in its token's slot of an exact page.
func (k *appender) write(t target, x vector, f *kernel.Format, s side) {
	if f.Rotated() {
		x = k.rotate(x.times(1/float64(k.HeadDim)), f)
	}
	offset := func(token, channel int) int { return plan.Locate(s.Side, kernel.Cell{Token: token, Channel: channel}) }
	k.b.If(t.inRange.And(t.page.Ge(0)), func() {
		byToken := spread(t.position, kernel.TileTokens, func(token int) int { return offset(token, 0) })
		byMember := spread(member(k.b), teamLanes, func(m int) int { return offset(0, m*plan.QuadChannels) })
		address := k.exact.ofHead(t.head, k.kvHeads).tile(t.page, t.position.Div(kernel.TileTokens))
		x.storeHalves(s.half(), address.Offset(byToken.Add(byMember)).Named("slot"),
			func(patch int) int { return offset(0, patch*plan.PatchChannels) })
	})
}

// spread computes f(x % n) - f(0), where each bit of x adds its own amount to f.
func spread(x tile.Val, n int, f func(int) int) tile.Val {
	sum := x.And(0)
	for bit := 0; 1<<bit < n; bit++ {
		sum = sum.Add(x.Shr(bit).And(1).Mul(f(1<<bit) - f(0)))
	}
	return sum
}
