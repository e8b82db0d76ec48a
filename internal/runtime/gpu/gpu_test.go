package gpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/gpu"
)

// script is steps of three sequences: the tokens that each gains, negative if it does not sample.
var script = [][3]int{
	{-20, 0, 0}, // no row samples
	{9, -31, 0},
	{1, 29, 3}, // decode and prefill together
	{1, 1, 1},  // a graph with a padding row
	{1, 1, -1}, // fills a page of the first sequence
	{1, 1, 1},
	{0, 1, 0}, // fills a page of the second
	{1, 1, 0},
	{16, 0, 14},
	{1, 1, 1}, // reads the pages that graphs filled, now cold
	{0, 1, 0},
}

func TestStepsMatchTheCPU(t *testing.T) {
	// Activations are rounded to bf16 on the GPU alone. With a codebook, that
	// also moves a few vectors to a neighbouring entry.
	for format, tolerance := range map[string]float64{"f16": 0.04, "vq4": 0.12} {
		t.Run(format, func(t *testing.T) {
			config := tinyConfig(t, format)
			config.Shape.TiedHead = format == "f16"
			config = withWeights(config)
			dev := &spy{Device: newDevice(t, 0)}
			got := openGPU(t, dev, config)
			want := openCPU(t, config)
			worst, same, draws := runScript(t, config, got, want)
			t.Logf("%d of %d tokens are the same; scores differ by up to %.4f", same, draws, worst)
			if math.IsNaN(worst) || worst > tolerance || same < draws*3/4 {
				t.Errorf("want the same tokens but for near ties, and scores within %g", tolerance)
			}
			if dev.captures != 6 || dev.replays != len(script) {
				t.Errorf("%d graphs were captured and replayed %d times, want 6 for every step", dev.captures, dev.replays)
			}
		})
	}
}

func runScript(t *testing.T, config backend.Config, got, want backend.Backend) (worst float64, same, draws int) {
	t.Helper()
	random := rand.New(rand.NewPCG(3, 4))
	var lengths [3]int
	for _, counts := range script {
		var step batch.Step
		for sequence, count := range counts {
			if count == 0 {
				continue
			}
			c := chunk(config, sequence, lengths[sequence], max(count, -count))
			for i := range c.Tokens {
				c.Tokens[i] = random.Int32N(int32(config.Shape.Vocab))
			}
			c.Sample, c.Temperature, c.Seed = count > 0, 0.6*float32(sequence), random.Uint32()
			step.Chunks, lengths[sequence] = append(step.Chunks, c), lengths[sequence]+len(c.Tokens)
		}
		x, y := mustStep(t, got, &step), mustStep(t, want, &step)
		if len(x) != len(y) {
			t.Fatalf("step %v drew %d tokens, want %d", counts, len(x), len(y))
		}
		for i, c := range slices.DeleteFunc(step.Chunks, func(c batch.Chunk) bool { return !c.Sample }) {
			worst = max(worst, math.Abs(score(c, x[i])-score(c, y[i])))
			if draws++; x[i].Token == y[i].Token {
				same++
			}
		}
	}
	return worst, same, draws
}

// score is what a draw maximises, in units of log-probability. Where two
// devices break a near tie differently, their scores still agree.
func score(c batch.Chunk, s batch.Sampled) float64 {
	return float64(s.LogProb) - float64(c.Temperature)*math.Log(-math.Log(float64(batch.Noise(c.Seed, uint32(s.Token)))))
}

func TestDecodeStepIsCheap(t *testing.T) {
	config := withWeights(plannedConfig(t))
	dev := &spy{Device: newDevice(t, 0)}
	b := openGPU(t, dev, config)
	step := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 1), chunk(config, 1, 0, 1)}}
	mustStep(t, b, step)

	// The simulator allocates as it runs, so the device now only counts.
	*dev = spy{Device: dev.Device, idle: true}
	mustStep(t, b, step)
	if dev.copies != 3 || dev.replays != 1 || dev.launches != 0 {
		t.Errorf("%d copies, %d graphs and %d other launches, want 3, 1 and 0", dev.copies, dev.replays, dev.launches)
	}
	step.Chunks[1].Sampling, step.Chunks[1].History = batch.Sampling{
		Temperature: 1, TopK: 9, TopP: 0.5, Frequency: 1, Bias: map[int32]float32{2: 1}, TopLogProbs: 3,
	}, batch.History{{Token: 1, Count: 2}}
	for name, start := range map[string]int{"within a page": 70, "that fills a page": 79} {
		step.Chunks[0] = chunk(config, 0, start, 1)
		if allocations := testing.AllocsPerRun(10, func() { mustStep(t, b, step) }); allocations != 0 {
			t.Errorf("a decode step %s allocates %v times", name, allocations)
		}
	}
}

func TestMemory(t *testing.T) {
	used := map[bool]int64{}
	for _, tied := range []bool{false, true} {
		config := tinyConfig(t, "f16")
		config.Shape.TiedHead = tied
		dev := newDevice(t, 0)
		b, err := gpu.New(dev, compiled(t).lib, withWeights(config))
		if err != nil {
			t.Fatal(err)
		}
		info := dev.Info()
		used[tied] = info.TotalBytes - info.FreeBytes
		if free := b.Memory().FreeBytes; free <= 0 || free >= info.FreeBytes {
			t.Errorf("%d of %d free bytes are offered to the pools", free, info.FreeBytes)
		}
		reserve(t, b, config)
		if err := b.Close(); err != nil || dev.Info().FreeBytes != info.TotalBytes {
			t.Errorf("Close returned %v and left %d bytes", err, info.TotalBytes-dev.Info().FreeBytes)
		}
	}
	if shape := tinyConfig(t, "f16").Shape; used[false]-used[true] < int64(2*shape.Vocab*shape.Hidden) {
		t.Errorf("a tied head takes %d bytes, and another %d", used[true], used[false])
	}
}

func TestRefusedModels(t *testing.T) {
	for _, c := range []struct {
		memory int64
		change func(*backend.Config)
		want   string
	}{
		{300 << 10, func(*backend.Config) {}, "too little GPU memory: the weights need"},
		{0, func(c *backend.Config) { c.Shape.Hidden = 100 }, "hidden_size is 100"},
		{0, func(c *backend.Config) { c.Shape.HeadDim = 96 }, "head dim 96"},
		{0, func(c *backend.Config) { c.Limits.Sequences = 0 }, "room for a token and a sequence"},
	} {
		config, dev := tinyConfig(t, "f16"), &spy{Device: newDevice(t, c.memory)}
		c.change(&config)
		_, err := gpu.New(dev, compiled(t).lib, withWeights(config))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if info := dev.Info(); dev.copies > 0 || info.FreeBytes != info.TotalBytes {
			t.Errorf("%s: refused after %d copies, holding %d bytes", c.want, dev.copies, info.TotalBytes-info.FreeBytes)
		}
	}
}

func TestRefusedSteps(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	b := openGPU(t, newDevice(t, 0), config)
	one := chunk(config, 0, 0, 1)
	for want, chunks := range map[string][]batch.Chunk{
		"token 301 is outside": {{Tokens: []int32{301}, Exact: one.Exact}},
		"token -1 is outside":  {{Tokens: []int32{-1}, Exact: one.Exact}},
		"has no tokens":        {one, {}},
		"41 tokens":            {chunk(config, 0, 0, 41)},
		"6 chunks":             {one, one, one, one, one, one},
	} {
		if _, err := b.Step(&batch.Step{Chunks: chunks}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if sampled := mustStep(t, b, &batch.Step{Chunks: []batch.Chunk{one}}); len(sampled) != 1 {
		t.Errorf("a step after the refused ones drew %v", sampled)
	}
}
