package bench

import (
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// onceDevice runs each graph only the first time, and counts the rest.
type onceDevice struct {
	kernel.Device
	graphs []*onceGraph
}

type onceGraph struct {
	kernel.Graph
	launches int
}

func (d *onceDevice) Capture(record func() error) (kernel.Graph, error) {
	graph, err := d.Device.Capture(record)
	d.graphs = append(d.graphs, &onceGraph{Graph: graph})
	return d.graphs[len(d.graphs)-1], err
}

func (g *onceGraph) Launch() error {
	if g.launches++; g.launches > 1 {
		return nil
	}
	return g.Graph.Launch()
}

func TestRigsReplayOneGraphForEachKindOfStep(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := spec.Parse("tiny.yaml", []byte("version: 1\nattention: [{head_dim: 32, group: 2, keys: f16, values: f16}]\ndecoder: [{weights: bf16}]"))
	must(err)
	unit, err := build.Compile(s)
	must(err)
	lib, err := unit.Library()
	must(err)
	shape := tinyShape()
	shape.Layers = 1
	m, err := engine.Open(t.Context(), engine.Options{Config: &model.Config{Shape: shape}, RandomWeights: true, Library: lib})
	must(err)
	cases := []Case{{3, 2}}

	dev := &onceDevice{Device: sim.New(unit.Kernels, sim.Options{})}
	adapted, err := Adapters(t.Context(), dev, m, backend.AdapterSlots{Count: 2, Rank: 4}, cases, 1)
	must(err)
	// Prefill and decode, with adapters and without.
	if len(dev.graphs) != 4 || adapted[0].Adapters != 2 || dev.graphs[3].launches != 2*runSteps {
		t.Errorf("%d graphs gave %+v", len(dev.graphs), adapted)
	}

	dev.graphs = nil
	ranked, err := Ranks(t.Context(), dev, m, cases, 1)
	must(err)
	if r := ranked[0]; len(dev.graphs) != 4 || r.NewGraphs+r.DeviceAllocations != 0 || len(r.Milliseconds) != len(r.Ranks) {
		t.Errorf("%d graphs gave %+v", len(dev.graphs), r)
	}
}
