package check

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

var randomTrains = flag.Int("trains", 24, "how many random trains to check")

func trainSpec(t *testing.T, entry string) *spec.Spec {
	t.Helper()
	s, err := spec.Parse("test.yaml", []byte("version: 1\ntensor_train: ["+entry+"]\n"))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// train has modes on either side of a patch and of its half, and is small enough to simulate quickly.
func (d specDrawer) train() *kernel.Train {
	for {
		t := &kernel.Train{Ranks: []int{pick(d, 1, 2, 7, 8, 9, 16, 17, 33)}}
		for range 2 + d.IntN(3) {
			mode := func() int { return pick(d, 1, 1, 2, 3, 4, 5, 8, 9, 12, 16, 17, 32, 1+d.IntN(150)) }
			t.In, t.Out = append(t.In, mode()), append(t.Out, mode())
		}
		if work := intmath.Product(t.In) * intmath.Product(t.Out) * t.TopRank(); work > 1<<8 && work < 1<<20 && !t.Plain() {
			return t
		}
	}
}

func TestRandomTrains(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*randomTrains) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			entry := specDrawer{rand.New(rand.NewPCG(seed, 0))}.train().String()
			t.Log(entry)
			requirePasses(t, trainSpec(t, entry), sim.Options{}, Options{Seed: seed})
		})
	}
}

func TestTrainsAtTheLimits(t *testing.T) {
	t.Parallel()
	for _, entry := range []string{
		"{in: [1, 1, 1, 1], out: [1, 1, 1, 1], ranks: [1]}",
		"{in: [5, 18], out: [17, 3], ranks: [100, 256]}",
		"{in: [2, 3, 2], out: [3, 2, 5], ranks: [48, 64]}",
		"{in: [1, 300], out: [300, 1]}",
	} {
		requirePasses(t, trainSpec(t, entry), sim.Options{}, Options{})
	}
}

func TestAPlainTrainRunsOnThePairKernels(t *testing.T) {
	t.Parallel()
	unit, lib := compileSpec(t, trainSpec(t, "{in: [37, 1], out: [1, 51], ranks: [3, 20]}, {in: [1, 1], out: [1, 1]}"))
	book := ledger{}
	if err := checkTrains(sim.New(unit.Kernels, sim.Options{}), lib, &Options{}, book); err != nil || len(book) < 2 {
		t.Fatalf("got %+v, %v; want a shrink and an expand", book, err)
	}
	for name, r := range book {
		if !r.OK || !slices.Contains(lib.Pairs, name) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestContractionIsTheDenseProduct(t *testing.T) {
	t.Parallel()
	for _, entry := range []kernel.Train{
		{In: []int{3, 5}, Out: []int{4, 2}, Ranks: []int{6}},
		{In: []int{3, 1, 4}, Out: []int{2, 5, 3}, Ranks: []int{5}},
		{In: []int{2, 3, 2, 3}, Out: []int{3, 1, 4, 2}, Ranks: []int{4}},
	} {
		trial := newTrainTrial(&entry, 1)
		for _, row := range trial.rows {
			want := trial.train.applyDense(row.x, row.rank)
			for i, got := range trial.train.contract(row.x, row.rank) {
				if math.Abs(got-want[i]) > 1e-12*magnitude(want) || (got == 0) != (row.rank == 0) {
					t.Errorf("%s at rank %d: output %d is %g, want %g", &entry, row.rank, i, got, want[i])
				}
			}
		}
	}
}

func TestTrainCheckCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	for _, fault := range []struct {
		from, to ir.Op
		detail   string
	}{
		{ir.Barrier, ir.Note, "shared memory"},
		{ir.WaitAsync, ir.Note, "cp.async"},
		{ir.PackBF16, ir.PackF16, "differs"},
		{ir.Rsqrt, ir.Rcp, "differs"},
		{ir.IMin, ir.IMax, ""},
		{ir.ILt, ir.ILe, ""},
	} {
		unit, lib := compileSpec(t, trainSpec(t, "{in: [3, 5, 4], out: [5, 2, 9]}"))
		irtest.Replace(unit.Kernels, unit.Kernels[0].Name, fault.from, fault.to)
		results, err := Run(sim.New(unit.Kernels, sim.Options{}), lib, Options{})
		if err != nil || results[0].OK || !strings.Contains(results[0].Detail, fault.detail) {
			t.Errorf("%s for %s: got %+v, %v; want a failure with %q", fault.to.Name, fault.from.Name, results, err, fault.detail)
		}
	}
}
