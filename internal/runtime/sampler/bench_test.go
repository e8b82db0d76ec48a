package sampler_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	vocab = 151936
	// A graph holds so many draws, each with its own seeds.
	repeats = 50
)

// BenchmarkSample times both kernels on a GPU. Its logits are normal, with a
// deviation of 3: flatter than a model's, which makes top-p read more.
func BenchmarkSample(b *testing.B) {
	dev, err := cuda.Open(0)
	if err != nil {
		b.Skip(err)
	}
	defer func() { must(b, dev.Close()) }()
	lib, err := kernel.Open(generated.Files)
	must(b, err)
	kernels, err := sampler.Load(dev, lib)
	must(b, err)
	for _, c := range []struct {
		name string
		batch.Sampling
	}{
		{"greedy", batch.Sampling{}},
		{"temperature", batch.Sampling{Temperature: 1}},
		{"penalties", batch.Sampling{Temperature: 1, Repetition: 1.1, Frequency: 0.1}},
		{"min-p", batch.Sampling{Temperature: 1, MinP: 0.05}},
		{"top-p", batch.Sampling{Temperature: 1, TopP: 0.9}},
		{"top-k-20-top-p", batch.Sampling{Temperature: 1, TopK: 20, TopP: 0.95}},
		{"top-k-5000", batch.Sampling{Temperature: 1, TopK: 5000}},
		{"top-logprobs-20", batch.Sampling{TopLogProbs: 20}},
	} {
		for _, rows := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/%d", c.name, rows), func(b *testing.B) { timeDraws(b, dev, kernels, c.Sampling, rows) })
		}
	}
}

func timeDraws(b *testing.B, dev kernel.Device, kernels *sampler.Kernels, s batch.Sampling, rows int) {
	b.Helper()
	upload := func(data []byte) kernel.Ptr {
		p, err := dev.Alloc(int64(len(data)))
		must(b, err)
		b.Cleanup(func() { must(b, dev.Free(p)) })
		must(b, dev.Write(p, data))
		return p
	}
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*vocab)
	for i := range values {
		values[i] = float32(3 * random.NormFloat64())
	}
	logits, err := binary.Append(nil, binary.LittleEndian, values)
	must(b, err)
	chunk := batch.Chunk{Tokens: []int32{0}, Sampling: s}
	for token := int32(0); token < 2000 && s.Penalises(); token++ {
		chunk.History = append(chunk.History, batch.Seen{Token: 20 * token, Count: token % 3})
	}
	draws, edits, results := []byte{}, make([]byte, 4), make([]byte, rows*sampler.ResultBytes)
	for range repeats * rows {
		chunk.Seed = random.Uint32()
		draws, edits = kernels.AppendDraw(draws, edits, &chunk, vocab)
	}
	m := sampler.Buffers{
		Logits: upload(logits), Draws: upload(draws), Edits: upload(edits),
		Results: upload(results), Scratch: upload(make([]byte, kernels.ScratchBytes(rows, vocab))),
	}
	graph, err := dev.Capture(func() (err error) {
		for i := 0; i < repeats && err == nil; i++ {
			err = kernels.Sample(m, rows, vocab)
			m.Draws = m.Draws.Add(int64(rows * sampler.DrawBytes))
		}
		return err
	})
	must(b, err)
	run := func() {
		must(b, graph.Launch())
		must(b, dev.Read(results, m.Results))
	}
	run()
	for b.Loop() {
		run()
	}
	b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*repeats), "µs/step")
	must(b, graph.Close())
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
