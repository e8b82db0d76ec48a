package attend

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

const testSpec = `version: 1
attention:
  - {head_dim: 32, group: 2, keys: int8, values: int8}
  - {head_dim: 32, group: 2, keys: tq3, values: tq3, page: {align: pow2}}
  - {head_dim: 256, group: 2, keys: tq3, values: tq3}
  - {head_dim: 512, group: 4, keys: int8, values: int4}
`

var compile = sync.OnceValues(func() (*build.Unit, error) {
	s, err := spec.Parse("test.yaml", []byte(testSpec))
	if err != nil {
		return nil, err
	}
	return build.Compile(s)
})

// rig is a simulator that logs what it loads and launches. While idle, it runs nothing.
type rig struct {
	kernel.Device
	*testing.T
	lib             *kernel.Library
	idle            bool
	loads, launches []string
	// levels has the Z of each launch of encode or restore.
	levels []int
	// wantedL1 is the WantsL1 of the last decode that was launched.
	wantedL1 bool
}

func newRig(t *testing.T) *rig {
	unit, err := compile()
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{Device: sim.New(unit.Kernels, sim.Options{}), T: t}
	r.lib, err = unit.Library()
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	if err != nil {
		r.Helper()
		r.Fatal(err)
	}
}

func (r *rig) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	r.loads = append(r.loads, k.Name)
	f, err := r.Device.Load(k, image)
	return loggedFunction{f, r, k.Family, k.WantsL1}, err
}

type loggedFunction struct {
	kernel.Function
	rig     *rig
	family  string
	wantsL1 bool
}

func (f loggedFunction) Launch(grid kernel.Grid, args []uint64) error {
	f.rig.launches = append(f.rig.launches, f.family)
	if f.family == "encode" || f.family == "restore" {
		f.rig.levels = append(f.rig.levels, grid.Z)
	}
	if f.family == "decode" {
		f.rig.wantedL1 = f.wantsL1
	}
	if f.rig.idle {
		return nil
	}
	return f.Function.Launch(grid, args)
}

// heads returns that many heads with a KEYS/VALUES or a single format for each tier.
func (r *rig) heads(count int, tiers ...string) []kvplan.Head {
	var head kvplan.Head
	for _, kv := range tiers {
		names := strings.Split(kv, "/")
		head.Tiers = append(head.Tiers, kvplan.Pair{Keys: r.lib.Format(names[0]), Values: r.lib.Format(names[len(names)-1])})
	}
	return slices.Repeat([]kvplan.Head{head}, count)
}

const testPages = 8

var (
	testLimits = batch.Limits{Rows: 40, Sequences: 2, Context: testPages * 16}
	testCounts = pages.Counts{Exact: testPages, Cold: [3]int{testPages, testPages, testPages}}
	oneTier    = pages.Geometry{PageTokens: 16, Tiers: 1}
)

func (r *rig) open(g pages.Geometry, layers []model.Attention, heads ...[]kvplan.Head) *Cache {
	c, err := New(r, r.lib, layers, &kvplan.Plan{Geometry: g, Heads: heads}, testLimits)
	r.must(err)
	r.must(c.Reserve(testCounts))
	r.Cleanup(func() { r.must(c.Close()) })
	return c
}

func testLayer(heads, kvHeads, headDim int, ropeBase float64) model.Attention {
	l := model.Attention{Heads: heads, KVHeads: kvHeads, HeadDim: headDim, ScoreScale: float32(1 / math.Sqrt(float64(headDim)))}
	for i := range headDim / 2 {
		l.RopeFrequencies = append(l.RopeFrequencies, float32(math.Pow(ropeBase, -2*float64(i)/float64(headDim))))
	}
	return l
}

func (r *rig) prepare(c *Cache, start, count int) {
	table := []int32{3, 0, 7, 1, 6, 2, 5, 4}
	chunk := batch.Chunk{Tokens: make([]int32, count), Start: start, Exact: table, Cold: [3][]int32{table, table, table}}
	r.must(c.Prepare(&batch.Step{Chunks: []batch.Chunk{chunk}}, count))
}

func wideLayers(r *rig) ([]model.Attention, [][]kvplan.Head) {
	local, global := testLayer(4, 2, 256, 1e4), testLayer(4, 1, 512, 1e6)
	local.Window, global.SoftCap = 21, 2
	return []model.Attention{local, global, local}, [][]kvplan.Head{r.heads(2, "tq3"), r.heads(1, "int8/int4"), r.heads(2, "tq3")}
}

func TestLayersInOneCacheMatchLayersAlone(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(5, 6))
	layers, heads := wideLayers(r)
	shared := r.open(oneTier, layers, heads...)
	var alone []*Cache
	for i := range layers {
		alone = append(alone, r.open(oneTier, layers[i:i+1], heads[i]))
	}
	start := 0
	for _, count := range []int{31, 1, 1, 4} {
		caches := append([]*Cache{shared}, alone...)
		for _, c := range caches {
			r.prepare(c, start, count)
		}
		for i, l := range layers {
			qkv := make([]float32, count*(l.Heads+2*l.KVHeads)*l.HeadDim)
			for j := range qkv {
				qkv[j] = float32(random.NormFloat64())
			}
			got, want := r.attend(shared, i, qkv, count*l.Heads*l.HeadDim), r.attend(alone[i], 0, qkv, count*l.Heads*l.HeadDim)
			if !bytes.Equal(got, want) {
				t.Fatalf("layer %d differs at position %d", i, start)
			}
			// The first token sees only its own value.
			value, seen := qkv[(l.Heads+l.KVHeads)*l.HeadDim], half.FromBF16(binary.LittleEndian.Uint16(got))
			if start == 0 && math.Abs(float64(seen-value)) > 0.03 {
				t.Fatalf("layer %d gives %g for the value %g", i, seen, value)
			}
		}
		for _, c := range caches {
			r.must(c.Finish())
		}
		start += count
	}
}

func (r *rig) attend(c *Cache, layer int, qkv []float32, outputs int) []byte {
	result := make([]byte, 2*outputs)
	in, err := upload(c, qkv)
	r.must(err)
	out, err := c.alloc(int64(len(result)))
	r.must(err)
	r.must(c.Attend(layer, in, out))
	r.must(r.Read(result, out))
	return result
}

func TestMixedHeadDimsLoseLittleToPadding(t *testing.T) {
	r := newRig(t)
	layers, heads := wideLayers(r)
	packed := 0
	for i, l := range layers {
		pair := heads[i][0].Coldest()
		packed += l.KVHeads * (pair.Keys.PackedBytes(l.HeadDim, 16) + pair.Values.PackedBytes(l.HeadDim, 16))
	}
	c, err := New(r, r.lib, layers, &kvplan.Plan{Geometry: oneTier, Heads: heads}, testLimits)
	r.must(err)
	const coldPages = 100
	before := r.Info().FreeBytes
	r.must(c.Reserve(pages.Counts{Exact: 1, Cold: [3]int{coldPages}}))
	exact := c.PageBytes(pages.ExactPool)
	if lost := 1 - float64(coldPages*packed)/float64(before-r.Info().FreeBytes-exact); lost < 0 || lost >= 0.03 {
		t.Errorf("%.2f%% of the cold pools is padding", 100*lost)
	}
}

func TestPagesAreAlignedAndTileTheArena(t *testing.T) {
	r := newRig(t)
	layers := []model.Attention{testLayer(6, 3, 32, 1e4), testLayer(2, 1, 32, 1e4), testLayer(2, 1, 256, 1e4)}
	heads := [][]kvplan.Head{
		slices.Concat(r.heads(1, "int8", "tq3"), r.heads(2, "int8", "int8")), r.heads(1, "int8", "tq3"), r.heads(1, "tq3", "tq3"),
	}
	c := r.open(pages.Geometry{PageTokens: 16, Tiers: 2, TierPages: [2]int{1}}, layers, heads...)
	sizes, first := map[kernel.Ptr]int{}, kernel.Ptr(math.MaxUint64)
	for i, l := range layers {
		for h, head := range heads[i] {
			for tier, pair := range append([]kvplan.Pair{head.Coldest()}, head.Tiers...) {
				entry, err := Find(r.lib, l.HeadDim, 2, pair, 16)
				r.must(err)
				for page := range int32(testPages) {
					at := c.PageAddress(tier-1, i, page, h)
					if first, sizes[at] = min(first, at), entry.Cold.Bytes; tier-1 == Exact {
						sizes[at] = entry.Exact.Bytes
					}
					if int(at)%entry.Align != 0 {
						t.Fatalf("a page of %s is at %#x", entry.Name, at)
					}
				}
			}
		}
	}
	at := first
	for range 5 * 3 * testPages {
		at = at.Add(int64(sizes[at]))
	}
	if len(sizes) != 5*3*testPages || int64(at-first) != testPages*(c.PageBytes(pages.ExactPool)+c.PageBytes(0)+c.PageBytes(1)) {
		t.Errorf("%d pages run for %d bytes without a gap; an exact page has %d", len(sizes), at-first, c.PageBytes(pages.ExactPool))
	}
	if len(slices.Compact(slices.Sorted(slices.Values(r.loads)))) != len(r.loads) {
		t.Errorf("a kernel was loaded twice: %v", r.loads)
	}
}

func TestLaunchesOfADecodeStep(t *testing.T) {
	const layers = 5
	for _, c := range []struct {
		tiers          []string
		attend, finish string
		levels         []int
	}{
		{[]string{"tq3"}, "append decode merge ", "encode", []int{layers}},
		// The scratch holds four pages of one layer.
		{[]string{"int8", "tq3"}, "append decode decode merge ", "encode restore encode restore encode", []int{layers, 4, 4, 1, 1}},
	} {
		r := newRig(t)
		r.idle = true
		g := pages.Geometry{PageTokens: 16, Tiers: len(c.tiers), TierPages: [2]int{1}}
		cache := r.open(g, slices.Repeat([]model.Attention{testLayer(4, 2, 32, 1e4)}, layers),
			slices.Repeat([][]kvplan.Head{r.heads(2, c.tiers...)}, layers)...)
		r.prepare(cache, 63, 1)
		for layer := range layers {
			r.must(cache.Attend(layer, 0, 0))
		}
		r.must(cache.Finish())
		if got := strings.Join(r.launches, " "); got != strings.Repeat(c.attend, layers)+c.finish || !slices.Equal(r.levels, c.levels) {
			t.Errorf("%v launches %s, with %v layers in each encode or restore", c.tiers, got, r.levels)
		}
	}
}

func TestDecodeJoinsTheRowsOfALargeBatchItself(t *testing.T) {
	r := newRig(t)
	r.idle = true
	cache := r.open(oneTier, []model.Attention{testLayer(4, 2, 32, 1e4)}, r.heads(2, "tq3"))
	r.must(cache.Prepare(&batch.Step{Chunks: []batch.Chunk{numberedChunk(oneTier, 70, 1)}}, testLimits.Rows))
	r.must(cache.Attend(0, 0, 0))
	if got := strings.Join(r.launches, " "); got != "append decode" || cache.Mixed() {
		t.Errorf("launches: %s; mixed: %t", got, cache.Mixed())
	}
}

func TestOnlySmallBatchesInSmallBlocksGiveUpL1(t *testing.T) {
	limits := batch.Limits{Rows: bulkSequences, Sequences: bulkSequences, Context: 16}
	for _, c := range []struct {
		format string
		rows   int
		want   bool
	}{{"int8", 1, false}, {"int8", bulkSequences, true}, {"tq3", 1, true}} {
		r := newRig(t)
		r.idle = true
		plan := &kvplan.Plan{Geometry: oneTier, Heads: [][]kvplan.Head{r.heads(1, c.format)}}
		cache, err := New(r, r.lib, []model.Attention{testLayer(2, 1, 32, 1e4)}, plan, limits)
		r.must(err)
		r.must(cache.Prepare(&batch.Step{Chunks: []batch.Chunk{numberedChunk(oneTier, 0, 1)}}, c.rows))
		if r.must(cache.Attend(0, 0, 0)); r.wantedL1 != c.want {
			t.Errorf("%d rows of %s: WantsL1 is %t", c.rows, c.format, r.wantedL1)
		}
	}
}

func TestPlanOfAnotherModelIsRefused(t *testing.T) {
	r := newRig(t)
	mapped := r.heads(1, "tq3")
	mapped[0].Map = IdentityMap(64)
	for name, heads := range map[string][][]kvplan.Head{
		"layers": {}, "heads": {r.heads(2, "tq3")}, "tiers": {r.heads(1, "int8", "tq3")}, "map": {mapped},
	} {
		if _, err := New(r, r.lib, []model.Attention{testLayer(2, 1, 32, 1e4)}, &kvplan.Plan{Geometry: oneTier, Heads: heads}, testLimits); err == nil {
			t.Errorf("a plan with the wrong %s was accepted", name)
		}
	}
}
