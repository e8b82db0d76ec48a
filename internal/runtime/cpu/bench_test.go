package cpu

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/vec"
)

// startSmolLM2 opens the shape of SmolLM2-135M on all cores.
func startSmolLM2(b *testing.B, weightFormat, format string, limits batch.Limits) *rig {
	b.Helper()
	shape := newShape(30, 576, 1536, 9, 3, 64, 49152)
	weights := model.Random(shape, 1)
	// Random's matrices overlap, and would be read from the processor's cache.
	for i := range weights.Layers {
		for _, m := range weights.Layers[i].Matrices() {
			m.Data = slices.Clone(m.Data)
		}
	}
	s := setup{shape: shape, weights: weights, plan: uniform(shape, pairOf(format, format))}
	if weightFormat != "bf16" {
		s.format = named(weightFormat)
	}
	return s.start(b, vec.Native(), 0, limits, seeded(1))
}

func measure(b *testing.B, r *rig, chunks ...batch.Chunk) {
	b.Helper()
	step := &batch.Step{Chunks: chunks}
	b.ReportAllocs()
	for b.Loop() {
		if _, err := r.Step(step); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*step.Rows())/b.Elapsed().Seconds(), "tokens/s")
}

// BenchmarkPrefill measures the last chunk of a prompt of 2,048 tokens.
func BenchmarkPrefill(b *testing.B) {
	const chunk, length = 512, 2048
	for _, format := range []string{"f16", "fp8", "int8", "int4", "vq4", "tq3", "lut4"} {
		b.Run(format, func(b *testing.B) {
			r := startSmolLM2(b, "bf16", format, batch.Limits{Rows: chunk, Sequences: 1, Context: length})
			seq := &sequence{tokens: randomTokens(seeded(1), length, r.shape.Vocab)}
			for seq.done < length-chunk {
				r.step(r.next(seq, chunk))
			}
			measure(b, r, r.next(seq, chunk))
		})
	}
}

func BenchmarkDecode(b *testing.B) {
	for _, c := range []struct {
		weights, format    string
		sequences, context int
	}{
		{"bf16", "f16", 1, 128}, {"int8", "f16", 1, 128}, {"int4", "f16", 1, 128},
		{"bf16", "f16", 8, 128}, {"bf16", "f16", 1, 2048}, {"bf16", "vq4", 1, 2048},
	} {
		b.Run(fmt.Sprintf("%s/%s/%dx%d", c.weights, c.format, c.sequences, c.context), func(b *testing.B) {
			const chunk = 128
			r := startSmolLM2(b, c.weights, c.format, batch.Limits{Rows: chunk, Sequences: c.sequences, Context: c.context + 1})
			random := seeded(1)
			var chunks []batch.Chunk
			for range c.sequences {
				seq := &sequence{tokens: randomTokens(random, c.context+1, r.shape.Vocab)}
				for seq.done < c.context {
					r.step(r.next(seq, chunk))
				}
				chunks = append(chunks, r.next(seq, 1))
			}
			measure(b, r, chunks...)
		})
	}
}

// BenchmarkTrains decodes one row of a model whose matrices are all trains of three cores.
func BenchmarkTrains(b *testing.B) {
	s := setup{shape: newShape(4, 4096, 4096, 32, 32, 128, 256)}
	s.weights, s.plan = model.Random(s.shape, 1), uniform(s.shape, pairOf("f16", "f16"))
	modeltest.AddTrains(seeded(1), s.shape, s.weights, []int{16}, func(_ int, _ model.Module, inputs, outputs int) *model.TrainShape {
		return &model.TrainShape{In: modeltest.Modes(inputs, 3), Out: modeltest.Modes(outputs, 3), Replaces: true}
	})
	for _, rank := range []int32{1, 2, 4, 8, 16} {
		b.Run(fmt.Sprint(rank), func(b *testing.B) {
			r := s.start(b, vec.Native(), 0, batch.Limits{Rows: 1, Sequences: 1, Context: 1}, seeded(1))
			measure(b, r, r.next(&sequence{tokens: []int32{1}, ranks: []int32{rank}}, 1))
		})
	}
}
