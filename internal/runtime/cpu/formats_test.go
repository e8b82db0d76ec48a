package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

func coding(code kernel.Code, bits, dims int, scale kernel.Scale) kernel.Coding {
	c := kernel.Coding{Code: code, Bits: float64(bits) / float64(dims), Dims: dims, Scale: scale}
	if code == kernel.Codebook || code == kernel.Table {
		random := seeded(uint64(bits))
		for range dims << bits {
			c.Entries = append(c.Entries, float32(math.Round(32*random.NormFloat64())/32))
		}
	}
	return c
}

// named returns a new copy of a format that is like the built-in one.
func named(name string) *kernel.Format {
	f := &kernel.Format{Name: name, Signs: codebook.Signs(1)}
	switch name {
	case "f16", "bf16":
		f.Coding, f.Signs = coding(kernel.Code(name), 16, 1, kernel.NoScale), ""
	case "fp8":
		f.Coding, f.Signs = coding(kernel.E4M3, 8, 1, kernel.PerToken), ""
	case "int8", "int4":
		f.Coding, f.Signs = coding(kernel.Affine, int(name[3]-'0'), 1, kernel.PerGroup), ""
	case "lut4":
		f.Coding = coding(kernel.Table, 4, 1, kernel.PerToken)
	case "tq3":
		f.Coding = coding(kernel.Codebook, 3, 1, kernel.PerToken)
	case "vq4":
		f.Coding = coding(kernel.Codebook, 8, 2, kernel.PerToken)
	default:
		panic(name)
	}
	return f
}

func pairOf(keys, values string) kvplan.Pair {
	return kvplan.Pair{Keys: named(keys), Values: named(values)}
}

// uniform gives every head the same tiers, in pages of 16 tokens.
func uniform(s *model.Shape, tiers ...kvplan.Pair) *kvplan.Plan {
	plan := &kvplan.Plan{
		Geometry: pages.Geometry{PageTokens: 16, SinkPages: 1, RecentPages: 1, TierPages: [2]int{1, 1}},
		Heads:    make([][]kvplan.Head, s.Layers),
	}
	if len(tiers) > 1 || tiers[0].Keys.Compressed() || tiers[0].Values.Compressed() {
		plan.Geometry.Tiers = len(tiers)
	}
	for layer := range plan.Heads {
		for range s.KVHeads {
			plan.Heads[layer] = append(plan.Heads[layer], kvplan.Head{Tiers: tiers})
		}
	}
	return plan
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomCoding(random *rand.Rand) kernel.Coding {
	scaled, anyScale := oneOf(random, kernel.PerToken, kernel.PerGroup), oneOf(random, kernel.NoScale, kernel.PerToken, kernel.PerGroup)
	switch code := oneOf(random, kernel.F16, kernel.BF16, kernel.E4M3, kernel.Affine, kernel.Affine, kernel.Codebook, kernel.Codebook, kernel.Table); code {
	case kernel.E4M3:
		return coding(code, 8, 1, anyScale)
	case kernel.Affine:
		return coding(code, 2+random.IntN(7), 1, scaled)
	case kernel.Codebook:
		return coding(code, 1+random.IntN(8), oneOf(random, 1, 2, 4), scaled)
	case kernel.Table:
		return coding(code, 1+random.IntN(6), 1, anyScale)
	default:
		return coding(code, 16, 1, kernel.NoScale)
	}
}

// randomFormat draws any format that fits a page.
func randomFormat(random *rand.Rand, keys bool, dim, tokens int) *kernel.Format {
	for {
		f := &kernel.Format{Coding: randomCoding(random), Signs: oneOf(random, "", codebook.Signs(random.Uint32()))}
		width := dim
		if keys && dim > 16 && random.IntN(2) == 0 {
			f.Basis = oneOf(random, kernel.CalibratedBasis, kernel.RopePairsBasis, kernel.PageBasis, kernel.PageBasis)
			f.Rank = 16 * (1 + random.IntN(dim/16-1))
			width = f.Rank
		}
		if keys && width > 16 && random.IntN(3) == 0 {
			f.Outliers = &kernel.Outliers{Channels: 16 * (1 + random.IntN(width/16-1)), Coding: randomCoding(random)}
		}
		f.Name = fmt.Sprintf("%s %vx%d per %s, basis %q of %d, split %t", f.Code, f.Bits, f.Dims, f.Scale, f.Basis, f.Rank, f.Outliers != nil)
		if f.Fits(keys, dim, tokens) == nil {
			return f
		}
	}
}

// randomTiers draws the formats of one side of a head, the youngest first.
func randomTiers(random *rand.Rand, keys bool, dim int, g pages.Geometry) (tiers []*kernel.Format) {
	for len(tiers) < max(g.Tiers, 1) {
		f := randomFormat(random, keys, dim, g.PageTokens)
		if g.Tiers == 0 && f.Compressed() || len(tiers) > 0 && (f.Calibrated() || f.ExactCode() != tiers[0].ExactCode()) {
			continue
		}
		tiers = append([]*kernel.Format{f}, tiers...)
	}
	return tiers
}

// randomMap is a reflection followed by a scaling, whose inverse is known.
func randomMap(random *rand.Rand, dim int, centred bool) *kvplan.KeyMap {
	m := &kvplan.KeyMap{Mean: make([]float32, dim)}
	normal := mapped(make(vector, dim), func(int, float64) float64 { return random.NormFloat64() })
	gains := mapped(normal, func(int, float64) float64 { return 0.5 + random.Float64() })
	for i := range dim {
		if centred {
			m.Mean[i] = random.Float32() - 0.5
		}
		for j, gain := range gains {
			v := -2 * normal[i] * normal[j] / inner(normal, normal)
			if i == j {
				v++
			}
			m.Keys, m.Queries = append(m.Keys, float32(v*gain)), append(m.Queries, float32(v/gain))
		}
	}
	return m
}

// randomSetup draws a model of two layers and a plan, with all that they can have.
func randomSetup(random *rand.Rand) setup {
	kvHeads, dim := 1+random.IntN(2), oneOf(random, 16, 32, 32, 48, 48, 80)
	s := newShape(2, 9+random.IntN(20), 1+random.IntN(30), kvHeads*oneOf(random, 1, 1, 2, 3, 7), kvHeads, dim, 2+random.IntN(40))
	s.ScoreScale *= 0.5 + random.Float32()
	s.SoftCap = oneOf[float32](random, 0, 0, 3)
	s.Windows = oneOf(random, nil, []int{0, 1 + random.IntN(20)}, []int{20 + random.IntN(280), 0})
	g := pages.Geometry{
		PageTokens: oneOf(random, 16, 16, 16, 32, 32, 48, 128), Tiers: oneOf(random, 0, 1, 1, 2, 2, 3, 3),
		SinkPages: random.IntN(2), RecentPages: random.IntN(3), TierPages: [2]int{1 + random.IntN(2), 1 + random.IntN(2)},
	}
	if g.PageTokens > 32 {
		// Sequences stay short, and still reach the last tier.
		g.Tiers, g.RecentPages, g.TierPages[0] = min(g.Tiers, 2), 0, 1
	}
	plan := &kvplan.Plan{Geometry: g, Heads: make([][]kvplan.Head, s.Layers)}
	for i := range s.Layers * kvHeads {
		var head kvplan.Head
		keys, values := randomTiers(random, true, dim, g), randomTiers(random, false, dim, g)
		for tier := range keys {
			head.Tiers = append(head.Tiers, kvplan.Pair{Keys: keys[tier], Values: values[tier]})
		}
		if head.Coldest().Keys.Calibrated() || random.IntN(3) == 0 {
			head.Map = randomMap(random, dim, s.SoftCap == 0)
		}
		plan.Heads[i/kvHeads] = append(plan.Heads[i/kvHeads], head)
	}
	return setup{shape: s, weights: mixedWeights(s, random), plan: plan}
}

// coldLength is a length at which the last tier has been read for a while.
func coldLength(g pages.Geometry) int {
	return g.PageTokens*(g.SinkPages+g.Age(0)%pages.Forever+sum(g.TierPages[:max(g.Tiers-1, 0)])) + 40
}

func sum[T int | float64](x []T) (total T) {
	for _, v := range x {
		total += v
	}
	return total
}
