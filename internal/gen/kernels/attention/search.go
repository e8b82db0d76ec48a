package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	jobThreads = jobWarps * ir.WarpLanes
	// searchQuads is how many of a lane's quads lie in shared memory at once, so that a
	// loop can go over them. They are quadStride bytes apart.
	searchQuads, quadStride = 16, 16 * jobThreads
	// scanEntries is the number of entries that a scan compares as one block.
	scanEntries = 8
)

// searcher finds the nearest entries of a Codebook, in shared memory. It takes a few
// candidates from a grid or, with too many dims for that, from a scan of all entries.
type searcher struct {
	b *tile.Builder
	*kernel.Coding
	grid *plan.Grid
	// scratch is the offset of the lane's first quad.
	scratch tile.Val
	// halves has the entries in bf16, and lists the grid's. A scan has floats, and a bias for each entry.
	halves, lists, floats, biases int
}

// stageSearchers gives each of the cold pool's Codebook parts a searcher.
func stageSearchers(b *tile.Builder, cold *pool) {
	parts := slices.DeleteFunc(slices.Concat(cold.keys.parts, cold.values.parts), func(p *part) bool { return p.Code != kernel.Codebook })
	if len(parts) == 0 {
		return
	}
	scratch := b.Thread().Mul(16).Add(b.Shared(searchQuads * quadStride)).Named("scratch")
	for i, p := range parts {
		alike := slices.IndexFunc(parts, func(q *part) bool { return q.Dims == p.Dims && slices.Equal(q.Entries, p.Entries) })
		if p.searcher = parts[alike].searcher; alike == i {
			p.searcher = newSearcher(b, p.Coding, scratch)
		}
	}
	b.Barrier()
}

func newSearcher(b *tile.Builder, c *kernel.Coding, scratch tile.Val) *searcher {
	s := &searcher{b: b, Coding: c, grid: plan.GridOf(c), scratch: scratch}
	halves := make([]uint32, s.entryWords()<<c.IndexBits())
	for i, x := range c.Entries {
		halves[i/c.Dims*s.entryWords()+i%c.Dims/2] |= uint32(half.BF16(x)) << (i % c.Dims % 2 * 16)
	}
	s.halves = stageWords(b, "entries", halves)
	if s.grid == nil {
		s.stageScan(b.Table("entries", halves))
		return s
	}
	lists := make([]uint32, len(s.grid.Candidates)*s.listWords())
	for cell, list := range s.grid.Candidates {
		for i, entry := range list {
			lists[cell*s.listWords()+i/4] |= uint32(entry) << (i % 4 * 8)
		}
	}
	s.lists = stageWords(b, "candidates", lists)
	return s
}

func (s *searcher) entryWords() int { return (s.Dims + 1) / 2 }

func (s *searcher) listWords() int { return (s.grid.Length() + 3) / 4 }

// stageWords copies a table to shared memory, and returns its offset.
func stageWords(b *tile.Builder, name string, words []uint32) int {
	words = append(slices.Clone(words), make([]uint32, -len(words)&3)...)
	offset, table := b.Shared(4*len(words)), b.Table(name, words)
	b.For("word", b.Thread().Mul(4), len(words), 4*jobThreads, func(word tile.Val) { word.Mul(4).Store(offset, table.At(word, 4).Load(0, 4)...) })
	return offset
}

func (s *searcher) stageScan(table tile.Val) {
	b, count := s.b, 1<<s.IndexBits()
	s.floats, s.biases = b.Shared(4*s.Dims*count), b.Shared(4*count)
	b.For("entry", b.Thread(), count, jobThreads, func(entry tile.Val) {
		c, bias := s.unpack(table.At(entry, 4*s.entryWords()).Load(0, s.entryWords())), b.Float(0)
		for _, x := range c {
			bias = x.Mul(-0.5).Fma(x, bias)
		}
		entry.Mul(4*s.Dims).Store(s.floats, c...)
		entry.Mul(4).Store(s.biases, bias)
	})
}

func (s *searcher) entry(index tile.Val) []tile.Val {
	return s.unpack(index.Mul(4*s.entryWords()).Load(s.halves, s.entryWords()))
}

func (s *searcher) unpack(entry []tile.Val) []tile.Val { return tile.BF16.Widen(entry)[:s.Dims] }

// search finds the entries nearest to quads of f16, each times its factor. It returns
// the codes of a quad as one.
func (s *searcher) search(all []quad, factors []tile.Val) (m matches) {
	s.b.Note("Find the nearest entries.")
	for quads := range slices.Chunk(all, searchQuads) {
		together := 1
		if s.grid == nil {
			// The quads of a round share the scan's loads.
			together = 4 - len(quads)%4
		}
		for i, q := range quads {
			s.scratch.Store(i*quadStride, q[0], q[1], factors[len(m.codes)+i], s.b.Int(0))
		}
		s.b.For("quad", 0, len(quads), together, func(first tile.Val) { s.replace(s.scratch.At(first, quadStride), together) })
		for i := range quads {
			words := s.scratch.Load(i*quadStride, 4)
			m.codes, m.cross, m.energy = append(m.codes, words[0]), append(m.cross, words[1].AsFloat()), append(m.energy, words[2].AsFloat())
		}
	}
	return m
}

// replace turns some quads in the scratch into their matches.
func (s *searcher) replace(at tile.Val, quads int) {
	var numbers, vectors [][]tile.Val
	for i := range quads {
		words := at.Load(i*quadStride, 4)
		numbers = append(numbers, quad(words).floats())
		vectors = slices.AppendSeq(vectors, slices.Chunk(times(numbers[i], words[2].AsFloat()), s.Dims))
	}
	var codes []tile.Val
	for i, candidates := range s.candidates(vectors) {
		codes = append(codes, s.nearest(vectors[i], candidates))
	}
	for i, own := range slices.Collect(slices.Chunk(codes, plan.QuadChannels/s.Dims)) {
		var coded []tile.Val
		for _, code := range own {
			coded = append(coded, s.entry(code)...)
		}
		at.Store(i*quadStride, packBits(s.b, own, s.IndexBits())[0], tile.Dot(coded, numbers[i]), tile.Dot(coded, coded), s.b.Int(0))
	}
}

func (s *searcher) candidates(vectors [][]tile.Val) (lists [][]tile.Val) {
	if s.grid == nil {
		return s.scan(vectors)
	}
	for _, x := range vectors {
		cell, last := s.b.Int(0), s.grid.Side-1
		for _, number := range x {
			// The sum's last bit is worth one, so adding rounds, and leaves the cell in the low bits.
			cell = cell.Mul(s.grid.Side).Add(number.Fma(1/s.grid.Step, float64(last)/2).Max(0).Min(last).Add(1 << 23).AsInt().And(0xffff))
		}
		var words, list []tile.Val
		for w := range s.listWords() {
			words = append(words, cell.Named("cell").Mul(4*s.listWords()).Load(s.lists+4*w, 1)...)
		}
		for i := range s.grid.Length() {
			list = append(list, words[i/4].Prmt(0, 0x4440+i%4))
		}
		lists = append(lists, list)
	}
	return lists
}

// scan returns, for each vector, the block with the highest x·c - c·c/2.
func (s *searcher) scan(vectors [][]tile.Val) [][]tile.Val {
	b, size := s.b, min(scanEntries, 1<<s.IndexBits())
	best := b.EqualVars("best", len(vectors), b.Float(lowest))
	blocks := b.EqualVars("block", len(vectors), b.Int(0))
	b.For("first", 0, 1<<s.IndexBits(), size, func(first tile.Val) {
		scores := make([][]tile.Val, len(vectors))
		for e := range size {
			c, bias := tile.Floats(first.Mul(4*s.Dims).Load(s.floats+4*s.Dims*e, s.Dims)), first.Mul(4).Load(s.biases+4*e, 1)[0].AsFloat()
			for i, x := range vectors {
				score := bias
				for d := range x {
					score = x[d].Fma(c[d], score)
				}
				scores[i] = append(scores[i], score)
			}
		}
		for i := range vectors {
			score := largest(scores[i])
			blocks[i].Set(score.Gt(best[i]).Select(first, blocks[i]))
			best[i].Set(best[i].Max(score))
		}
	})
	lists := make([][]tile.Val, len(vectors))
	for i, block := range blocks {
		for e := range size {
			lists[i] = append(lists[i], block.Add(e))
		}
	}
	return lists
}

func (s *searcher) nearest(x, candidates []tile.Val) tile.Val {
	distance := func(candidate tile.Val) tile.Val {
		gap := s.entry(candidate)
		for d := range gap {
			gap[d] = gap[d].Sub(x[d])
		}
		return tile.Dot(gap, gap).Named("distance")
	}
	code, least := candidates[0], distance(candidates[0])
	for _, candidate := range candidates[1:] {
		d := distance(candidate)
		code, least = d.Lt(least).Select(candidate, code), least.Min(d)
	}
	return code
}
