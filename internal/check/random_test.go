package check

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/spec"
)

var (
	firstSpec   = flag.Int("first-spec", 0, "the seed of the first random spec")
	randomSpecs = flag.Int("specs", 12, "how many random specs to check")
)

// specDrawer draws only what the spec documentation allows.
type specDrawer struct{ *rand.Rand }

func pick[T any](d specDrawer, choices ...T) T { return choices[d.IntN(len(choices))] }

// blocks returns a multiple of 16 from least to most.
func (d specDrawer) blocks(least, most int) int { return least + 16*d.IntN((most-least)/16+1) }

func (d specDrawer) coding(floats ...string) string {
	scale, anyScale := pick(d, "token", "group"), pick(d, "none", "token", "group")
	dims := pick(d, 1, 2, 4)
	indexBits := dims + d.IntN(min(8, 4*dims)-dims+1)
	return pick(d,
		"code: "+pick(d, floats...),
		"code: e4m3, scale: "+anyScale,
		fmt.Sprintf("code: affine, bits: %d, scale: %s", 2+d.IntN(7), scale),
		fmt.Sprintf("code: codebook, bits: %g, dims: %d, scale: %s", float64(indexBits)/float64(dims), dims, scale),
		fmt.Sprintf("code: table, bits: %d, scale: %s", 1+d.IntN(4), anyScale))
}

func (d specDrawer) transform() string {
	return pick(d, "transform: none", fmt.Sprint("transform: hadamard, seed: ", d.Uint32()))
}

func (d specDrawer) keys(headDim, pageTokens int) string {
	outliers := func(channels int) string {
		if channels == 16 {
			return ""
		}
		return fmt.Sprintf(", outliers: {channels: %d, %s}", d.blocks(16, channels-16), d.coding("f16"))
	}
	switch room := min(headDim, pageTokens) - 16; pick(d, "whole", "split", "fixed", "page") {
	case "split":
		return d.coding("f16") + outliers(headDim)
	case "fixed":
		rank := d.blocks(16, headDim-16)
		return fmt.Sprintf("%s, basis: %s, rank: %d%s", d.coding("f16"), pick(d, "calibrated", "rope_pairs"), rank, pick(d, "", outliers(rank)))
	case "page":
		if room > 0 {
			return fmt.Sprintf("%s, basis: page, rank: %d", d.coding("f16"), d.blocks(16, min(room, 32)))
		}
	}
	return d.coding("f16", "bf16")
}

// spec favours small shapes, which are quicker and have the same corners.
func (d specDrawer) spec() string {
	headDim, pageTokens := d.blocks(32, pick(d, 48, 48, 80, 112, 160, 512)), d.blocks(16, pick(d, 32, 32, 48, 128))
	return fmt.Sprintf(`version: 1
formats:
  k: {%s, %s}
  v: {%s, %s}
attention:
  - {head_dim: %d, group: %d, keys: k, values: v, page: {tokens: %d, align: %s}%s%s%s}
`,
		d.transform(), d.keys(headDim, pageTokens), d.transform(), d.coding("f16", "bf16"),
		headDim, 1+d.IntN(pick(d, 4, 8, 32)), pageTokens, pick(d, "pow2", fmt.Sprint(16<<d.IntN(13))),
		pick(d, "", fmt.Sprint(", window: ", 1+d.IntN(200))),
		pick(d, "", fmt.Sprintf(", softcap: %.2f", 1+60*d.Float64())),
		pick(d, "", fmt.Sprintf(", scale: %.3f", 0.01+d.Float64()/2)))
}

func TestRandomSpecs(t *testing.T) {
	t.Parallel()
	for seed := *firstSpec; seed < *firstSpec+*randomSpecs; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			source := specDrawer{rand.New(rand.NewPCG(uint64(seed), 0))}.spec()
			t.Log(source)
			s, err := spec.Parse("random.yaml", []byte(source))
			if err != nil {
				t.Fatal(err)
			}
			requirePasses(t, s, sim.Options{Multiprocessors: 1 + seed%3}, Options{Seed: uint64(seed)})
		})
	}
}
