package bench

import (
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
)

// The simulator refuses any read of memory that the benchmark left unfilled.
func TestTrainCountsOneLayer(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := spec.Parse("spec.yaml", []byte("version: 1\ntensor_train: [{in: [3, 2, 5], out: [2, 3, 3], ranks: [4]}]"))
	must(err)
	unit, err := build.Compile(s)
	must(err)
	lib, err := unit.Library()
	must(err)
	device := &countingDevice{Device: sim.New(unit.Kernels, sim.Options{Multiprocessors: 2})}
	c := TrainCase{Shape: model.TrainShape{In: s.Trains[0].In, Out: s.Trains[0].Out}, TopRank: 4, Rows: 3, Ranks: []int{1, 4}}
	k, err := chain.Load(device, lib, &c.Shape, c.TopRank)
	must(err)
	got, err := Train(device, k, c, 4, 1)
	must(err)
	if got.Rows != 3 || got.Layers != 4 || got.Microseconds != 250 {
		t.Errorf("got %+v, want a quarter of the graph's millisecond", got)
	}
	if info := device.Info(); info.FreeBytes != info.TotalBytes {
		t.Errorf("%d bytes were not freed", info.TotalBytes-info.FreeBytes)
	}
}
