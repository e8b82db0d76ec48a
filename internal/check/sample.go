package check

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

type denseDraw struct {
	logits      []float64
	temperature float32
	seed        uint32
}

// denseDraws returns ordinary draws, then ties, extremes and broken logits.
func denseDraws(c *denseCase, vocab int) []denseDraw {
	var draws []denseDraw
	add := func(temperature float32, deviation float64) []float64 {
		logits := c.gaussian(1, vocab, deviation, model.F32)[0]
		draws = append(draws, denseDraw{logits, temperature, c.random.Uint32()})
		return logits
	}
	for _, temperature := range []float32{0, 0.7, 1, 3, 1e-38, math.MaxFloat32} {
		add(temperature, 4)
	}
	add(0, 0)
	add(1, 0)
	add(0.5, 1e30)
	add(0, 1)[vocab-1] = 9
	tied := add(0, 1)
	tied[vocab/3], tied[vocab/2], tied[vocab-1] = 9, 9, 9
	masked := add(1, 1)
	copy(masked, slices.Repeat([]float64{math.Inf(-1)}, vocab-1))
	add(0, 1)[0] = math.NaN()
	add(1, math.NaN())
	add(1, math.Inf(1))
	return draws
}

// Sampler runs the kernels that draw tokens against a float64 reference.
func Sampler(dev kernel.Device, lib *kernel.Library) ([]Result, error) {
	kernels, err := sampler.Load(dev, lib)
	if err != nil {
		return nil, err
	}
	s := &denseSuite{dev: dev, results: map[string]*Result{}}
	// The last has more parts than a warp has lanes.
	for _, vocab := range []int{1, 7, 2048, 2049, 66001} {
		s.run(fmt.Sprintf("%d tokens", vocab), lib.Sampler, func(c *denseCase) {
			draws := denseDraws(c, vocab)
			var logits [][]float64
			var settings []byte
			for _, d := range draws {
				// The padding would win every draw.
				logits = append(logits, slices.Concat(d.logits, slices.Repeat([]float64{math.MaxFloat32}, sampler.LogitStride(vocab)-vocab)))
				settings = sampler.AppendDraw(settings, &batch.Chunk{Sampling: batch.Sampling{Temperature: d.temperature}, Seed: d.seed})
			}
			source, drawn := c.input(denseEncode(logits, model.F32).Data), c.input(settings)
			out, scratch := c.output(sampler.ResultBytes*len(draws)), c.output(int(kernels.ScratchBytes(len(draws), vocab)))
			c.do(func() error { return kernels.Sample(out.Ptr, source, drawn, len(draws), vocab, scratch.Ptr) })
			c.read(scratch)
			results := c.read(out)
			for row, d := range draws {
				c.do(func() error { return d.checkToken(row, int(sampler.SampledAt(results, row).Token)) })
				if c.err == nil {
					d.checkLogProb(c, row, sampler.SampledAt(results, row))
				}
			}
		})
	}
	var results []Result
	for _, name := range lib.Sampler {
		results = append(results, *s.results[name])
	}
	return results, nil
}

func (d denseDraw) score(token int) float64 {
	if d.temperature == 0 {
		return d.logits[token]
	}
	return d.logits[token]/float64(d.temperature) - math.Log(-math.Log(float64(batch.Noise(d.seed, uint32(token)))))
}

// checkToken wants the best token that is not NaN. With noise, one that is
// within rounding of it will do.
func (d denseDraw) checkToken(row, got int) error {
	if got < 0 || got >= len(d.logits) {
		return fmt.Errorf("row %d drew %d, which is no token", row, got)
	}
	want, best := 0, math.Inf(-1)
	for token := range d.logits {
		if score := d.score(token); score > best {
			want, best = token, score
		}
	}
	if got == want || d.temperature > 0 && d.score(got) >= best-16*denseF32Rounding*max(math.Abs(best), 16) {
		return nil
	}
	return fmt.Errorf("row %d drew token %d, not %d", row, got, want)
}

func (d denseDraw) checkLogProb(c *denseCase, row int, got batch.Sampled) {
	top, mass := slices.Max(d.logits), 0.0
	for _, logit := range d.logits {
		mass += math.Exp(logit - top)
	}
	// Broken logits have no probabilities.
	if want := d.logits[got.Token] - top - math.Log(mass); finite(want) {
		c.judge(row, math.Abs(float64(got.LogProb)-want)/max(1, -want), 256*denseF32Rounding)
	}
}
