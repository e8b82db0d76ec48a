package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// sparseTolerances are those of the dense tests, by format.
var sparseTolerances = map[string]float64{"f16": 0.02, "vq4": 0.07}

// filledPair is both back ends, after a prompt that leaves four old pages.
type filledPair struct {
	*testing.T
	config    backend.Config
	dev       *spy
	got, want backend.Backend
}

const promptTokens = 80

func fillPair(t *testing.T, config backend.Config) filledPair {
	config.Shape.Intermediate, config.Plan.Sparsity.SinkPages = 64, 1
	config = withWeights(config)
	p := filledPair{T: t, config: config, dev: &spy{Device: newDevice(t, 0)}, want: openCPU(t, config)}
	p.got = openGPU(t, p.dev, config)
	random := rand.New(rand.NewPCG(5, 6))
	var lengths [2]int
	// The last page is filled by a decode step, whose summary is made outside the graph.
	for _, count := range []int{40, 39, 1} {
		p.logits(randomStep(config, random, &lengths, [2]int{count}))
	}
	return p
}

func (p filledPair) logits(step *batch.Step) (got, want []float32) {
	mustStep(p.T, p.got, step)
	mustStep(p.T, p.want, step)
	return logits(p.T, p.got, 0, p.config.Shape.Vocab), logits(p.T, p.want, 0, p.config.Shape.Vocab)
}

// agree also requires the step to be far from the dense one, so that a back end cannot pass by ignoring it.
func (p filledPair) agree(step *batch.Step, dense []float32, tolerance float64) {
	p.Helper()
	got, want := p.logits(step)
	if apart, change := distance(got, want, len(got)), distance(want, dense, len(got)); !(apart <= tolerance) || change < 2*tolerance {
		p.Errorf("the back ends are %.3f apart and %.3f from the dense result; want under %g, and over twice that", apart, change, tolerance)
	}
}

func TestSelectionMatchesTheCPU(t *testing.T) {
	for format, tolerance := range sparseTolerances {
		t.Run(format, func(t *testing.T) {
			config := tinyConfig(t, format)
			config.Plan.Sparsity.Select.Tokens = 64
			for i := range config.Plan.Heads[0] {
				config.Plan.Heads[0][i].Selects = true
			}
			p := fillPair(t, config)
			step := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, promptTokens, 1)}}
			denseGPU, dense := p.logits(step)

			c := &step.Chunks[0]
			c.Picks = 4
			if got, want := p.logits(step); distance(got, denseGPU, len(got)) > 0.01 || !slices.Equal(want, dense) {
				t.Error("picking every page is not the dense result")
			}
			for _, c.Rule = range []pages.Rule{pages.Scored, pages.Latest, pages.Random} {
				c.Picks = 2
				p.agree(step, dense, tolerance)
			}
			p.dev.idle = true
			if allocations := testing.AllocsPerRun(5, func() { mustStep(t, p.got, step) }); allocations != 0 {
				t.Errorf("a step that selects allocates %v times", allocations)
			}
			if c.Picks = 5; p.got.(backend.Queue).Submit(step) == nil {
				t.Error("five of four pages were picked")
			}
		})
	}
}

func TestSummariesAreSpilledWithTheirPages(t *testing.T) {
	config := tinyConfig(t, "vq4")
	config.Plan.Sparsity.Select.Tokens = 64
	for _, heads := range config.Plan.Heads {
		heads[0].Selects, heads[1].Selects = true, true
	}
	p := fillPair(t, config)
	step := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, promptTokens, 1)}}
	step.Chunks[0].Picks = 1
	beforeGPU, beforeCPU := p.logits(step)

	// The pages come back as those of the second sequence, which nothing has written.
	for slot, page := range step.Chunks[0].Cold[0][1:5] {
		step.Spills = append(step.Spills, batch.PageCopy{Page: page, Slot: int32(slot)})
		step.Restores = append(step.Restores, batch.PageCopy{Page: page + 1, Slot: int32(slot)})
		step.Chunks[0].Cold[0][1+slot]++
	}
	for _, b := range []backend.Backend{p.got, p.want} {
		if err := b.(backend.Spiller).ReserveHost(pages.Counts{Cold: [pages.MaxTiers]int{4}}); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := p.logits(step); !slices.Equal(got, beforeGPU) || !slices.Equal(want, beforeCPU) {
		t.Error("the restored pages give other logits")
	}
}

func TestPruningMatchesTheCPU(t *testing.T) {
	for format, tolerance := range sparseTolerances {
		t.Run(format, func(t *testing.T) {
			config, random := tinyConfig(t, format), rand.New(rand.NewPCG(9, 9))
			config.Plan.Sparsity.Evict.Tokens = 48
			for _, heads := range config.Plan.Heads {
				for i := range heads {
					heads[i].Outlooks = randomOutlooks(random, 3, config.Shape.HeadDim)
				}
				heads[1].Map = shuffledMap(config.Shape.HeadDim, 3)
			}
			p := fillPair(t, config)
			whole := chunk(config, 0, promptTokens, 1)
			_, dense := p.logits(&batch.Step{Chunks: []batch.Chunk{whole}})

			old := whole.Table(config.Plan.Geometry.Coldest())[1:5]
			pruned := chunk(config, 0, promptTokens-32, 1)
			pruned.Shift = 32
			step := &batch.Step{Prunes: []batch.Prune{{From: old, To: old[:2], Position: promptTokens}}, Chunks: []batch.Chunk{pruned}}
			p.agree(step, dense, tolerance)
			p.dev.idle = true
			if allocations := testing.AllocsPerRun(5, func() { mustStep(t, p.got, step) }); allocations != 0 {
				t.Errorf("a step that prunes allocates %v times", allocations)
			}
		})
	}
}

func randomOutlooks(random *rand.Rand, queries, dim int) (outlooks []kvplan.Outlook) {
	for range queries {
		o := kvplan.Outlook{Query: make([]float32, dim), Spread: make([]float32, dim/2)}
		for c := range dim {
			o.Query[c], o.Spread[c/2] = float32(random.NormFloat64()), random.Float32()
		}
		outlooks = append(outlooks, o)
	}
	return outlooks
}
