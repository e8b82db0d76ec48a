package cpu

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/kernels/sample"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func drawFrom(logits []float32, chunk *batch.Chunk) batch.Sampled {
	d, padded := newDrawer(vec.Native(), len(logits)), make([]float32, vec.Pad(len(logits)))
	copy(padded, logits)
	return d.draw(padded, len(logits), chunk)
}

func TestDrawsFollowTheDistribution(t *testing.T) {
	const draws = 8000
	ln := func(x float64) float32 { return float32(math.Log(x)) }
	logits := []float32{ln(2), ln(8), ln(0.5), ln(4), ln(2)}
	history := batch.History{{Token: 1, Count: 2}, {Token: 2}, {Token: 3, Count: 1}}
	for name, c := range map[string]struct {
		batch.Sampling
		odds []float64
	}{
		"plain":                    {batch.Sampling{}, []float64{2, 8, 0.5, 4, 2}},
		"cold":                     {batch.Sampling{Temperature: 0.5}, []float64{4, 64, 0.25, 16, 4}},
		"top-k":                    {batch.Sampling{TopK: 2}, []float64{0, 8, 0, 4, 0}},
		"top-k keeps ties":         {batch.Sampling{TopK: 3}, []float64{2, 8, 0, 4, 2}},
		"top-p":                    {batch.Sampling{TopP: 0.7}, []float64{0, 8, 0, 4, 0}},
		"top-p keeps ties":         {batch.Sampling{TopP: 0.75}, []float64{2, 8, 0, 4, 2}},
		"top-p after temperature":  {batch.Sampling{Temperature: 0.5, TopP: 0.7}, []float64{0, 1, 0, 0, 0}},
		"top-p after top-k":        {batch.Sampling{TopK: 2, TopP: 0.6}, []float64{0, 1, 0, 0, 0}},
		"top-p after min-p":        {batch.Sampling{MinP: 0.3, TopP: 0.6}, []float64{0, 1, 0, 0, 0}},
		"min-p after temperature":  {batch.Sampling{Temperature: 0.5, MinP: 0.1}, []float64{0, 64, 0, 16, 0}},
		"repetition":               {batch.Sampling{Repetition: 2}, []float64{2, math.Sqrt(8), 0.25, 2, 2}},
		"presence":                 {batch.Sampling{Presence: ln(2)}, []float64{2, 4, 0.5, 2, 2}},
		"frequency":                {batch.Sampling{Frequency: ln(2)}, []float64{2, 2, 0.5, 2, 2}},
		"bias, then the penalties": {batch.Sampling{Bias: map[int32]float32{1: ln(2), 4: -100}, Repetition: 2, Presence: ln(2)}, []float64{2, 2, 0.25, 1, 0}},
	} {
		chunk := batch.Chunk{Sampling: c.Sampling, History: history}
		chunk.Temperature = cmp.Or(c.Temperature, 1)
		counts, total := make([]float64, len(logits)), 0.0
		for chunk.Seed = range uint32(draws) {
			got := drawFrom(logits, &chunk)
			if counts[got.Token]++; math.Abs(float64(got.LogProb-logits[got.Token]+ln(16.5))) > 1e-5 {
				t.Fatalf("%s: token %d has the log-probability %v", name, got.Token, got.LogProb)
			}
		}
		for _, odds := range c.odds {
			total += odds
		}
		for token, odds := range c.odds {
			if p := odds / total; math.Abs(counts[token]-p*draws) > 4*math.Sqrt(draws*p*(1-p)) {
				t.Errorf("%s: token %d came %v times, want about %.0f", name, token, counts[token], p*draws)
			}
		}
	}
}

func randomDraw(random *rand.Rand, vocab int) ([]float32, *batch.Chunk) {
	oneOf := func(values ...float32) float32 { return values[random.IntN(len(values))] }
	logits, deviation, grain := make([]float32, vocab), oneOf(0.1, 1, 4), float64(oneOf(4, 1<<20))
	for i := range logits {
		logits[i] = float32(math.Round(random.NormFloat64()*grain)/grain) * deviation
	}
	c := &batch.Chunk{Tokens: []int32{0}, Sample: true, Seed: random.Uint32(), Sampling: batch.Sampling{
		Temperature: oneOf(0, 0.6, 1, 1, 5), TopK: int(oneOf(0, 0, 1, 7, 300, 1e6)), TopP: oneOf(0, 0.02, 0.5, 0.95), MinP: oneOf(0, 0, 0.03, 0.6),
		Repetition: oneOf(0, 0, 0.7, 1.5), Presence: oneOf(0, 0, -1, 1), Frequency: oneOf(0, 0, 0.3), TopLogProbs: int(oneOf(0, 0, 0, 1, 20)),
		Bias: map[int32]float32{},
	}}
	for range int(oneOf(0, 0, 50)) {
		c.Bias[random.Int32N(int32(vocab))] = oneOf(-100, 0.5, 3)
	}
	for token := random.IntN(9); token < vocab && c.Penalises(); token += 1 + random.IntN(5) {
		c.History = append(c.History, batch.Seen{Token: int32(token), Count: random.Int32N(4)})
	}
	return logits, c
}

func TestDrawsMatchTheGPU(t *testing.T) {
	const rows, vocab = 150, 2500
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	_, programs, err := sample.Build()
	must(err)
	lib, err := kernel.Open(generated.Files)
	must(err)
	dev := sim.New(programs, sim.Options{})
	kernels, err := sampler.Load(dev, lib)
	must(err)

	var logits, draws, edits []byte
	var want []batch.Sampled
	for random := seeded(1); len(want) < rows; {
		row, chunk := randomDraw(random, vocab)
		logits, err = binary.Append(logits, binary.LittleEndian, row)
		must(err)
		draws, edits = kernels.AppendDraw(draws, edits, chunk, vocab)
		want = append(want, drawFrom(row, chunk))
	}
	upload := func(data []byte) kernel.Ptr {
		p, err := dev.Alloc(int64(len(data)))
		must(err)
		must(dev.Write(p, data))
		return p
	}
	results := make([]byte, rows*sampler.ResultBytes)
	m := sampler.Buffers{
		Logits: upload(logits), Draws: upload(draws), Edits: upload(edits),
		Results: upload(results), Scratch: upload(make([]byte, kernels.ScratchBytes(rows, vocab))),
	}
	must(kernels.Sample(m, rows, vocab))
	must(dev.Read(results, m.Results))

	list := func(s batch.Sampled) []batch.Likely {
		return append(s.Top.List(), batch.Likely{Token: s.Token, LogProb: s.LogProb})
	}
	same := func(a, b batch.Likely) bool {
		return a.Token == b.Token && math.Abs(float64(a.LogProb-b.LogProb)) < 1e-5
	}
	for row := range rows {
		if got, want := list(sampler.SampledAt(results, row)), list(want[row]); !slices.EqualFunc(got, want, same) {
			t.Errorf("row %d: the GPU gave %v, and the CPU %v", row, got, want)
		}
	}
}
