package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	appendVectors = 16
	// appendLanes is the widest team. A wider one ends sooner, but spends more on finding its vector.
	appendLanes = 16
)

type appender struct {
	team
	*plan.Attention
	sourceRowBytes, places, frequencies, maps, mapped                   tile.Val
	exact                                                               *pool
	rows, kvHeads                                                       tile.Val
	ropePlaces, axes, span, ropeScale, queryGains, keyGains, norms, eps tile.Val
	// scratch is where the team's vector lies in shared memory while it is mapped.
	scratch tile.Val
}

func buildAppend(a *plan.Attention) (*ir.Kernel, error) {
	lanes := widestTeam(a.HeadDim, appendLanes)
	return tile.Build(ir.Kernel{
		Name:   a.Append,
		Family: "append",
		Doc: "Applies the heads' norms, RoPE, the calibrated maps and the formats' rotations to a step's rows, then writes the " +
			"queries out and the keys and values into exact pages. The grid has a block for every " +
			"block_vectors query vectors, then the same for keys, then for values. Without the last two, it writes queries alone, " +
			"and with a group of zero, none. A rope_span of zero turns nothing, but still reads four frequencies and axes.",
		Threads:   appendVectors * lanes,
		Constants: map[string]int{"block_vectors": appendVectors},
	}, func(b *tile.Builder) {
		k := &appender{team: team{b, lanes, a.HeadDim}, Attention: a}
		var sources []tile.Val
		for _, name := range []string{"queries", "keys", "values"} {
			sources = append(sources, b.Param("source_"+name, ir.Ptr, "is row 0 of the "+name+": f32 [head][channel]."))
		}
		k.sourceRowBytes = b.Param("source_row_bytes", ir.I32, "is the distance between rows of the sources.")
		k.places = b.Param("places", ir.Ptr, "is i32 [row][2]: the token's position, and its exact page or -1 for padding, whose row of out is zeroed.")
		k.frequencies = b.Param("frequencies", ir.Ptr, "is f32 [rope_span]: RoPE's angles per position.")
		k.axes = b.Param("axes", ir.Ptr, "is a byte for each frequency: which of a token's places it takes.")
		k.ropePlaces = b.Param("rope_places", ir.Ptr, "is i32 [row][4]: the token's three places in RoPE, and a spare word.")
		k.span = b.Param("rope_span", ir.I32, "is how far apart the channels are that turn together, a multiple of 4. Those past twice that stay.")
		k.ropeScale = b.Param("rope_scale", ir.F32, "multiplies the channels that turn.")
		k.queryGains = b.Param("query_gains", ir.Ptr, "is f32 [head dim].")
		k.keyGains = b.Param("key_gains", ir.Ptr, "is f32 [head dim].")
		k.norms = b.Param("norms", ir.I32, "adds 1 for an RMS norm of each query and key, with those gains, and 2 for one of each value.")
		k.eps = b.Param("eps", ir.F32, "is added to a mean square.")
		k.maps, k.mapped = mapParams(b)
		queries := queriesParam(b)
		k.exact = exactParams(b, a)
		k.rows = b.Param("rows", ir.I32, "is the number of rows.")
		k.kvHeads = kvHeadsParam(b)
		group := groupParam(b)
		scale := b.Param("scale", ir.F32, "multiplies the queries; scores are in units of log 2.")
		out := destinationParams(b)
		// The padding puts the teams of a warp in different banks.
		k.scratch = k.index().Mul(4*a.HeadDim + 16).Add(b.Shared(appendVectors * (4*a.HeadDim + 16)))

		b.AdmitNext()
		heads := k.kvHeads.Mul(group).Named("heads")
		blocks := func(heads tile.Val) tile.Val { return k.rows.Mul(heads).CeilDiv(b.Int(appendVectors)) }
		keysStart := blocks(heads).Named("keys_start")
		valuesStart := keysStart.Add(blocks(k.kvHeads)).Named("values_start")
		b.IfElse(b.BlockX().Lt(valuesStart), func() {
			b.Note("Queries or keys.")
			key, source := b.BlockX().Ge(keysStart).Named("key"), b.Var("sources", sources[0])
			b.If(key, func() { source.Set(sources[1]) })
			t := k.locate(b.BlockX().Sub(key.Select(keysStart, 0)), source.Val, key.Select(k.kvHeads, heads))
			turns := k.gainedTurns(t, key)
			b.AwaitEarlier()
			x := k.calibrate(k.rope(t, turns), key.Select(t.head, t.head.Div(group.Max(1))), key)
			x = k.rotate(times(x, key.Select(b.Float(k.storedScale(a.KeyFormat)), scale)), a.KeyFormat)
			b.IfElse(key, func() { k.write(t, x, k.exact.keys.whole()) }, func() {
				b.If(t.inRange, func() { k.storeHalves(queries.At(t.index, 2*a.HeadDim), k.exact.keys.half(), x) })
				b.If(t.inRange.And(t.page.Lt(0)), func() { out.write(k.team, t.row, t.head, k.zeros()) })
			})
		}, func() {
			b.Note("Values.")
			t := k.locate(b.BlockX().Sub(valuesStart), sources[2], k.kvHeads)
			b.AwaitEarlier()
			x := k.load(t.source)
			k.write(t, k.rotate(times(x, k.normFactor(x, normValues).Mul(k.storedScale(a.ValueFormat))), a.ValueFormat), k.exact.values.whole())
		})
	})
}

// target is the vector that a team works on.
type target struct {
	index, row, head, position, page, source, inRange tile.Val
}

// locate finds the team's vector. A team past the end repeats the last, because
// every lane must join the shuffles.
func (k *appender) locate(block, source, heads tile.Val) target {
	wanted, count := block.Mul(appendVectors).Add(k.index()), k.rows.Mul(heads)
	index := wanted.Min(count.Sub(1)).Named("index")
	row := index.Div(heads).Named("row")
	head := index.Sub(row.Mul(heads)).Named("head")
	place := k.places.At(row, 8).Load(0, 2)
	return target{
		index: index, row: row, head: head, inRange: wanted.Lt(count),
		position: place[0].Named("position"), page: place[1].Named("page"),
		source: source.At(row, k.sourceRowBytes).At(head, 4*k.HeadDim).Named("source"),
	}
}

// calibrate applies a KV head's map, if there are maps, to a key or else a query.
func (k *appender) calibrate(x []tile.Val, kvHead, key tile.Val) []tile.Val {
	b, rowBytes := k.b, 4*k.HeadDim
	y := b.Vars("x", x)
	b.If(k.mapped.Ne(0), func() {
		b.Note("Apply the calibrated map.")
		means := k.maps.At(kvHead, (1+2*k.HeadDim)*rowBytes)
		rows := means.At(key.Select(b.Int(1), 1+k.HeadDim), rowBytes)
		for i, mean := range k.load(means) {
			x[i] = x[i].Sub(key.Select(mean, 0))
		}
		k.store(k.scratch, x)
		b.Barrier()
		tile.Assign(y, k.zeros())
		b.For("channel", 0, k.HeadDim, 4, func(channel tile.Val) {
			for i, factor := range tile.Floats(k.scratch.At(channel, 4).Load(0, 4)) {
				for c, entry := range k.load(rows.At(channel.Add(i), rowBytes)) {
					y[c].Set(factor.Fma(entry, y[c]))
				}
			}
		})
	})
	return tile.Values(y)
}

func (k *appender) rotate(x []tile.Val, f *kernel.Format) []tile.Val {
	if !f.Rotated() {
		return x
	}
	k.b.Note("Rotate.")
	return k.mix(k.flip(x, f.Signs))
}

// storedScale makes up for what a rotation and its undoing add to a vector's length.
func (k *appender) storedScale(f *kernel.Format) float64 {
	if f.Rotated() {
		return 1 / float64(k.HeadDim)
	}
	return 1
}

// write stores the vector in its token's slot of an exact page.
func (k *appender) write(t target, x []tile.Val, p *part) {
	k.b.If(t.inRange.And(t.page.Ge(0)), func() {
		address := k.exact.ofHead(t.head, k.kvHeads).tile(t.page, t.position.Div(kernel.TileTokens)).tile
		k.eachSlot(address, p, t.position, func(at int, slot tile.Val, offset int) {
			q := roundQuad(p.half, x[at:])
			slot.Store(offset, q[:]...)
		})
	})
}
