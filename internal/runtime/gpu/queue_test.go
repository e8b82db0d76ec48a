package gpu_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/gpu"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestPlaceholdersStandForTheStepBefore(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	b := openGPU(t, newDevice(t, 0), config)
	first := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 2), chunk(config, 1, 0, 1), chunk(config, 2, 0, 1)}}
	first.Chunks[0].Sample, first.Chunks[1].Tokens[0], first.Chunks[2].Tokens[0] = false, 5, 200
	second := func(x, y int32) *batch.Step {
		step := &batch.Step{Chunks: []batch.Chunk{chunk(config, 2, 1, 1), chunk(config, 1, 1, 1)}}
		step.Chunks[0].Tokens[0], step.Chunks[1].Tokens[0] = y, x
		return step
	}
	drawn := slices.Clone(mustStep(t, b, first))
	want := slices.Clone(mustStep(t, b, second(drawn[0].Token, drawn[1].Token)))

	if err := errors.Join(b.Submit(first), b.Submit(second(batch.Placeholder(0), batch.Placeholder(1)))); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Step(first); err == nil || b.Submit(first) == nil {
		t.Error("a third step was taken")
	}
	for i, want := range [][]batch.Sampled{drawn, want} {
		if got, err := b.Collect(); err != nil || !slices.Equal(got, want) {
			t.Errorf("step %d drew %v and gave %v, want %v", i, got, err, want)
		}
	}
	if _, err := b.Collect(); err == nil {
		t.Error("a third step was collected")
	}
	if err := b.Submit(second(0, batch.Placeholder(2))); !strings.Contains(fmt.Sprint(err), "token -3 is outside") {
		t.Errorf("a placeholder past the draws gave %v", err)
	}
}

// slowLoader ends no load before the first write, and refuses the kernels of one family.
type slowLoader struct {
	kernel.Device
	refused string
	written chan struct{}
	once    sync.Once
	turn    sync.Mutex
}

func (*slowLoader) LoadsConcurrently() {}

func (d *slowLoader) Write(dst kernel.Ptr, src []byte) error {
	d.once.Do(func() { close(d.written) })
	return d.Device.Write(dst, src)
}

func (d *slowLoader) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	<-d.written
	if k.Family == d.refused {
		return nil, errors.New("refused")
	}
	d.turn.Lock()
	defer d.turn.Unlock()
	return d.Device.Load(k, image)
}

func TestOpenLoadsKernelsBesideTheUpload(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	dev := &slowLoader{Device: newDevice(t, 0), refused: "decode", written: make(chan struct{})}
	_, err := gpu.Open(dev, compiled(t).lib, config)
	if info := dev.Info(); !strings.HasPrefix(fmt.Sprint(err), "kernel decode_d64") || info.FreeBytes != info.TotalBytes {
		t.Errorf("got %v, with %d bytes held", err, info.TotalBytes-info.FreeBytes)
	}
	b, err := gpu.Open(&slowLoader{Device: dev.Device, written: make(chan struct{})}, compiled(t).lib, config)
	if err != nil {
		t.Fatal(err)
	}
	reserve(t, b, config)
	if sampled := mustStep(t, b, &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 1)}}); len(sampled) != 1 {
		t.Errorf("a step drew %v", sampled)
	}
}

func TestPenaltiesCountTheTokenInFlight(t *testing.T) {
	config := withWeights(tinyConfig(t, "f16"))
	b := openGPU(t, newDevice(t, 0), config)
	// Tokens 7 and 9 lead by far, and 7 wins until its logit is halved.
	settings := batch.Sampling{Bias: map[int32]float32{7: 100, 9: 75}, Repetition: 2}
	first := &batch.Step{Chunks: []batch.Chunk{chunk(config, 0, 0, 1), chunk(config, 1, 0, 1)}}
	second := &batch.Step{Chunks: []batch.Chunk{chunk(config, 1, 1, 1)}}
	first.Chunks[1].Sampling, second.Chunks[0].Sampling, second.Chunks[0].Tokens[0] = settings, settings, batch.Placeholder(1)
	if err := errors.Join(b.Submit(first), b.Submit(second)); err != nil {
		t.Fatal(err)
	}
	for i, want := range []int32{7, 9} {
		if got, err := b.Collect(); err != nil || got[len(got)-1].Token != want {
			t.Errorf("step %d drew %v and gave %v, want token %d last", i, got, err, want)
		}
	}
	second.Chunks[0].Tokens[0], settings.Bias[int32(config.Shape.Vocab)] = 0, 1
	if err := b.Submit(second); !strings.Contains(fmt.Sprint(err), "has a bias, and the model's ids") {
		t.Errorf("a bias past the vocabulary gave %v", err)
	}
}
