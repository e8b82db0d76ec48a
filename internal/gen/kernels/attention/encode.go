package attention

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	encodeWarps = 4
	// searchWidth is how many vectors of a lane share one pass over a codebook.
	searchWidth = 16
)

// scaleRule makes a token's scale from ⟨y,y⟩, ⟨y,ŷ⟩ and ⟨ŷ,ŷ⟩.
type scaleRule func(own, cross, coded tile.Val) (numerator, denominator tile.Val)

func unbiased(own, cross, _ tile.Val) (numerator, denominator tile.Val)     { return own, cross }
func leastError(_, cross, coded tile.Val) (numerator, denominator tile.Val) { return cross, coded }

func buildEncode(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Encode,
		Family: "encode",
		Doc: "Encodes full exact pages into cold pages. A warp takes one tile of one KV head. " +
			"The grid is (tiles / block_tiles, 2 for keys and values, layers).",
		Threads:   encodeWarps * ir.WarpLanes,
		Constants: map[string]int{"block_tiles": encodeWarps},
	}, func(b *tile.Builder) {
		exact, cold := poolParams(b, a, "exact", &a.Exact), poolParams(b, a, "cold", a.Cold)
		for _, p := range []*pool{exact, cold} {
			layerBytes := b.Param(p.name+"_layer_bytes", ir.I64, "is the distance between layers of "+p.name+" pages.")
			p.base = p.base.Offset(b.BlockZ().Apply(ir.Widen).Mul(layerBytes))
		}
		jobs := b.Param("jobs", ir.Ptr, "is i32 [job][2]: an exact page, and the cold page that it becomes.")
		count := b.Param("job_count", ir.I32, "is the number of jobs.")
		kvHeads := kvHeadsParam(b)

		unit := b.BlockX().Mul(encodeWarps).Add(b.Warp()).Named("unit")
		index, kvHead := unit.Div(kvHeads).Named("index"), unit.Rem(kvHeads).Named("kv_head")
		job := index.Div(exact.pageTiles).Named("job")
		b.If(job.Lt(count), func() {
			pages := jobs.At(job, 8).Load(0, 2)
			source := exact.ofHead(kvHead, kvHeads).tile(pages[0], index).Named("source")
			target := cold.ofHead(kvHead, kvHeads).tile(pages[1], index).Named("target")
			b.IfElse(b.BlockY().Eq(0), func() {
				b.Note("Keys, scaled so that inner products are unbiased.")
				cold.keys.store(target, cold.keys.pack(exact.keys.load(source), a.KeyFormat, unbiased))
			}, func() {
				b.Note("Values, scaled for the least error.")
				cold.values.store(target, cold.values.pack(exact.values.load(source), a.ValueFormat, leastError))
			})
		})
	})
}

// pack turns a lane's share of an exact tile into its share of this side. The
// two are dealt out alike.
func (s side) pack(exact []tile.Val, f *kernel.Format, rule scaleRule) []tile.Val {
	if !s.scaled() {
		return exact
	}
	var y []tile.Val
	for _, word := range exact {
		low, high := halfOf(f.ExactCode()).Unpack(word)
		y = append(y, low, high)
	}
	own := s.dots("energy", y, y)
	normalised := make([]tile.Val, len(y))
	for i := range y {
		energy := own[s.Quads[i/plan.QuadChannels].Token]
		inverseRMS := energy.Gt(0).Select(energy.Div(2*len(y)).Apply(ir.Rsqrt), 0)
		normalised[i] = y[i].Mul(inverseRMS.Named("inverse_rms"))
	}

	entries := s.b.Table(s.name+"_entries", floatBits(f.Entries))
	var codes, coded []tile.Val
	for vectors := range slices.Chunk(normalised, searchWidth*f.Dims) {
		codes = append(codes, nearest(s.b, entries, f, vectors)...)
	}
	for _, code := range codes {
		coded = append(coded, loadEntry(entries, code, f.Dims)...)
	}

	cross, energy := s.dots("cross", y, coded), s.dots("coded_energy", coded, coded)
	scales := s.scaleWord(func(token int) tile.Val {
		numerator, denominator := rule(own[token], cross[token], energy[token])
		return denominator.Gt(0).Select(numerator.Div(denominator), 0)
	})
	return append(packBits(s.b, codes, f.IndexBits()), scales)
}

// dots returns ⟨x,y⟩ over whole tokens, keyed by the Token of the lane's quads.
func (s side) dots(name string, x, y []tile.Val) map[int]tile.Val {
	sums := map[int]tile.Val{}
	var tokens []int
	for i := range x {
		token := s.Quads[i/plan.QuadChannels].Token
		if sum, started := sums[token]; started {
			sums[token] = x[i].Fma(y[i], sum)
		} else {
			sums[token], tokens = x[i].Mul(y[i]), append(tokens, token)
		}
	}
	sameToken := tile.AcrossGroups
	if s.PerThread.Token == 0 {
		sameToken = tile.WithinGroup
	}
	for _, token := range tokens {
		sums[token] = sums[token].Sum(sameToken).Named("%s%d", name, token)
	}
	return sums
}

// scaleWord gathers the scales of tokens g and g+8 from the lanes that hold them.
func (s side) scaleWord(scale func(token int) tile.Val) tile.Val {
	pair := func(token int) tile.Val { return tile.BF16.Pack(scale(token), scale(token+plan.PatchTokens)) }
	if s.PerThread.Token == 0 {
		return pair(0)
	}
	g := s.b.Group()
	holder := g.Div(s.PerThread.Token)
	word := pair(0).Shuffle(holder)
	for token := 1; token < s.PerThread.Token; token++ {
		word = g.Rem(s.PerThread.Token).Eq(token).Select(pair(token).Shuffle(holder), word)
	}
	return word
}

// nearest returns the index of the entry nearest to each run of f.Dims values.
func nearest(b *tile.Builder, entries tile.Val, f *kernel.Format, x []tile.Val) []tile.Val {
	count := len(x) / f.Dims
	best := b.Vars("best", slices.Repeat([]tile.Val{b.Float(lowest)}, count))
	codes := b.Vars("code", slices.Repeat([]tile.Val{b.Int(0)}, count))
	b.Note("The nearest entry c has the highest x.c - c.c/2.")
	b.For("entry", 0, 1<<f.IndexBits(), 1, func(entry tile.Val) {
		c := tile.Named("c", loadEntry(entries, entry, f.Dims))
		bias := b.Float(0)
		for _, value := range c {
			bias = value.Mul(-0.5).Fma(value, bias)
		}
		for i := range count {
			score := bias.Named("bias")
			for d, value := range c {
				score = x[i*f.Dims+d].Fma(value, score)
			}
			codes[i].Set(score.Gt(best[i]).Select(entry, codes[i]))
			best[i].Set(best[i].Max(score))
		}
	})
	return tile.Values(codes)
}

func loadEntry(entries, index tile.Val, dims int) []tile.Val {
	return tile.Floats(entries.At(index, 4*dims).Load(0, dims))
}

func floatBits(values []float32) []uint32 {
	words := make([]uint32, len(values))
	for i, v := range values {
		words[i] = math.Float32bits(v)
	}
	return words
}
