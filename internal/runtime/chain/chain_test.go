package chain

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func simulate(t *testing.T, entries string) (*sim.Device, *kernel.Library) {
	t.Helper()
	s, err := spec.Parse("spec.yaml", []byte("version: 1\ntensor_train: ["+entries+"]"))
	must(t, err)
	unit, err := build.Compile(s)
	must(t, err)
	lib, err := unit.Library()
	must(t, err)
	return sim.New(unit.Kernels, sim.Options{Multiprocessors: 132}), lib
}

var small = model.TrainShape{In: []int{2, 2, 2}, Out: []int{2, 3, 2}}

const smallEntries = "{in: [2, 2, 2], out: [2, 3, 2], ranks: [32]}, {in: [2, 2, 2], out: [2, 3, 2], ranks: [3]}"

func TestLoadTakesTheLowestRankThatServes(t *testing.T) {
	dev, lib := simulate(t, smallEntries)
	for rank, want := range map[int]int{1: 3, 3: 3, 4: 32} {
		k, err := Load(dev, lib, &small, rank)
		must(t, err)
		if got := k.entry.TopRank(); got != want {
			t.Errorf("rank %d is served by rank %d, want %d", rank, got, want)
		}
	}
	_, err := Load(dev, lib, &small, 33)
	if err == nil || !strings.Contains(err.Error(), "{in: [2, 2, 2], out: [2, 3, 2], ranks: [33]}; run `kerfc spec` and `kerfc build`") {
		t.Errorf("got %v", err)
	}
}

// Small whole numbers make every sum exact, so the two kernels must agree to the bit.
func TestAHigherRankKernelGivesTheSameResults(t *testing.T) {
	dev, lib := simulate(t, smallEntries)
	random, train := rand.New(rand.NewPCG(1, 1)), &model.Train{TrainShape: small, Rank: 3}
	for core := range small.In {
		dims := small.CoreDims(core, train.Rank)
		values := make([]float32, dims[0]*dims[1]*dims[2]*dims[3])
		for i := range values {
			values[i] = float32(random.IntN(4) - 1)
		}
		train.Cores = append(train.Cores, model.Matrix{Rows: dims[0], Cols: len(values) / dims[0], DType: model.F32, Data: vec.Bytes(values)})
	}
	upload := func(data []byte) kernel.Ptr {
		p, err := dev.Alloc(int64(len(data)))
		must(t, err)
		must(t, dev.Write(p, data))
		return p
	}
	rows := lowrank.Rows{X: upload(slices.Repeat([]byte{0x80, 0x3f}, 8)), Count: 1, Stride: 8}
	var results [2][]float32
	for i, rank := range []int{3, 32} {
		k, err := Load(dev, lib, &small, rank)
		must(t, err)
		results[i] = slices.Repeat([]float32{float32(math.NaN())}, 12)
		out := upload(vec.Bytes(results[i]))
		must(t, k.Launch(upload(k.Pack(train)), rows, lowrank.Target{Out: out, Stride: 12, Step: 1}))
		must(t, dev.Read(vec.Bytes(results[i]), out))
	}
	if !slices.Equal(results[0], results[1]) || slices.Max(results[0]) == 0 {
		t.Errorf("got %v and %v", results[0], results[1])
	}
}

// recorder loads kernels that only note their launch.
type recorder struct {
	kernel.Device
	name string
	grid kernel.Grid
}

type recorded struct {
	*recorder
	kernel string
}

func (r *recorder) Load(k *kernel.Kernel, _ []byte) (kernel.Function, error) {
	return recorded{r, k.Name}, nil
}

func (r recorded) Launch(grid kernel.Grid, _ []uint64) error {
	r.name, r.grid = r.kernel, grid
	return nil
}

func TestLaunchFitsTheDeviceAndAllocatesNothing(t *testing.T) {
	simulator, lib := simulate(t, "{in: [16, 16, 16], out: [16, 28, 32]}")
	dev := &recorder{Device: simulator}
	k, err := Load(dev, lib, &model.TrainShape{In: []int{16, 16, 16}, Out: []int{16, 28, 32}}, 16)
	must(t, err)
	for rows, tiling := range map[int]string{1: "few", 8: "few", 16: "many", 64: "many", 2048: "many"} {
		allocations := testing.AllocsPerRun(1, func() { must(t, k.Launch(0, lowrank.Rows{Count: rows}, lowrank.Target{})) })
		if allocations != 0 || !strings.HasSuffix(dev.name, tiling) || dev.grid.Y > rows || dev.grid.X*dev.grid.Y > 2*132 {
			t.Errorf("%d rows: %s on %+v, with %g allocations", rows, dev.name, dev.grid, allocations)
		}
	}
}
