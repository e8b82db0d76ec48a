package shard_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/model/modeltest"
	"github.com/kerf/kerf/internal/runtime/shard"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// bytesOf counts all but the norms, biases and routers.
func bytesOf(shape *model.Shape, w *model.Weights) (total int) {
	all := []model.Matrix{w.Embedding}
	if !shape.TiedHead {
		all = append(all, w.Head)
	}
	if w.LayerInputs != nil {
		all = append(all, w.LayerInputs.Embedding)
	}
	for i := range w.Layers {
		for _, m := range w.Layers[i].Matrices() {
			all = append(all, *m)
		}
		if e := w.Layers[i].Experts; e != nil {
			all = slices.Concat(all, e.Gate, e.Up, e.Down)
		}
	}
	for _, m := range all {
		total += vec.MatrixBytes(m.Rows, m.Cols, m.DType)
	}
	return total
}

// wordy has most of its weights in its vocabulary, which 8 does not divide.
var wordy = modeltest.Sizes{Hidden: 64, Intermediate: 128, HeadDim: 64, Vocab: 10_001}

func TestRanksHoldOnlyTheirShare(t *testing.T) {
	for _, family := range modeltest.Families {
		s := processor.sizedSubject(t, family.Name, wordy)
		whole := bytesOf(s.Shape, s.Weights)
		for _, split := range s.splits() {
			for rank := range split.Ranks {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				part := shard.Part{Split: split, Rank: rank}.Weights(s.Shape, s.Weights)
				runtime.ReadMemStats(&after)
				// KV heads that are fewer than the ranks are held twice.
				if share := float64(split.Ranks*bytesOf(s.Shape, part)) / float64(whole); share < 0.99 || share > 1.05 {
					t.Errorf("%s, %+v: rank %d holds %.3f times an equal share", family.Name, split, rank, share)
				}
				if copied := after.TotalAlloc - before.TotalAlloc; copied > uint64(whole/100) {
					t.Errorf("%s, %+v: cutting %d bytes allocates %d", family.Name, split, whole, copied)
				}
			}
		}
	}
}

// weighed counts what is copied to a device.
type weighed struct {
	kernel.Device
	bytes int
}

func (w *weighed) Write(dst kernel.Ptr, src []byte) error {
	w.bytes += len(src)
	return w.Device.Write(dst, src)
}

func TestADeviceGetsOnlyItsShare(t *testing.T) {
	m := simulator(t)
	s, open := m.sizedSubject(t, "biases", wordy), m.open
	var devices []*weighed
	m.open = func() (kernel.Device, error) {
		device, err := open()
		devices = append(devices, &weighed{Device: device})
		return devices[len(devices)-1], err
	}
	m.start(t, s, unsharded, nil)
	m.start(t, s, shard.Split{Ranks: 4}, nil)
	for rank, device := range devices[1:] {
		if share := float64(device.bytes) / float64(devices[0].bytes); share < 0.24 || share > 0.27 {
			t.Errorf("rank %d of 4 gets %.3f of the model", rank, share)
		}
	}
}

func TestRanksLookUpDrawsInFlight(t *testing.T) {
	for name, m := range map[string]machine{"simulator": simulator(t), "cuda": oneGPU} {
		t.Run(name, func(t *testing.T) {
			s := m.subject(t, "biases")
			b := m.start(t, s, shard.Split{Ranks: 2}, nil)
			prompts := &batch.Step{Chunks: []batch.Chunk{s.chunk(0, 0, 1), s.chunk(1, 0, 1)}}
			follow := func(first, second int32) (logits []float32) {
				step := &batch.Step{Chunks: []batch.Chunk{s.chunk(0, 1, 1), s.chunk(1, 1, 1)}}
				step.Chunks[0].Tokens[0], step.Chunks[1].Tokens[0] = first, second
				_, err := b.Step(step)
				logits = make([]float32, 2*s.Shape.Vocab)
				must(t, errors.Join(err, b.Logits(0, logits)))
				return logits
			}
			// Each rank has one of the two draws.
			forced := [2]int32{3, int32(s.Shape.Vocab - 1)}
			for i, token := range forced {
				prompts.Chunks[i].Bias = map[int32]float32{token: batch.MaxBias}
			}
			_, err := b.Step(prompts)
			must(t, err)
			if !slices.Equal(follow(batch.Placeholder(1), batch.Placeholder(0)), follow(forced[1], forced[0])) {
				t.Error("placeholders give other logits than their tokens")
			}
		})
	}
}

func TestFailedLogitsLeaveTheRanksInStep(t *testing.T) {
	s := processor.subject(t, "biases")
	head := s.Weights.Head.Data
	copy(head[len(head)-4:], []byte{0xff, 0xff, 0xff, 0xff})
	b := processor.start(t, s, shard.Split{Ranks: 2}, nil)
	logits := make([]float32, s.Shape.Vocab)
	for range 2 {
		_, err := b.Step(&batch.Step{Chunks: []batch.Chunk{s.chunk(0, 0, 1)}})
		must(t, err)
		if b.Logits(1, logits) == nil || b.Logits(0, logits[1:]) == nil {
			t.Error("logits outside the step are not refused")
		}
		if err := b.Logits(0, logits); !errors.Is(err, backend.ErrNotFinite) {
			t.Errorf("a NaN in the last rank's share gives %v", err)
		}
	}
}
