// Package experts launches the kernels of a mixture of experts. Its launches depend on the
// number of rows alone, so a graph can capture them, and they allocate nothing.
package experts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/loading"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Config is what the layers with experts have in common.
type Config struct {
	model.Routing
	Hidden int
	// Bits is the width of the experts' stored weights.
	Bits int
	// Scheme is set for a checkpoint's own 8-bit weights, and Static if their inputs have static scales.
	Scheme kernel.Scheme
	Static bool
	GELU   bool
	// The device has the weights of Held experts, from First on. It leaves the others out of the sums.
	First, Held int
	MaxRows     int
}

// Kernels is the loaded kernels for one Config.
type Kernels struct {
	Config
	multiprocessors int
	route           generated.ExpertsRoute
	sort            generated.ExpertsSort
	single          generated.ExpertsSingle
	combine         generated.ExpertsCombine
	// matmuls is ordered by the rows of their tiles. The first has the tile of single.
	matmuls []generated.ExpertsMatmul
	rounder dense.Rounder
	offsets workspace
	bytes   int64
}

const matmulFamily = "experts_matmul"

var errRebuild = errors.New("the manifest lacks a kernel for these experts; run `kerfc build` again")

// Load prepares the kernels that steps of up to MaxRows rows need.
func Load(dev kernel.Device, lib *kernel.Library, config Config) (*Kernels, error) {
	l, k := &loader{dev: dev, lib: lib, bits: config.Bits, scheme: config.Scheme.Number()}, &Kernels{Config: config, multiprocessors: dev.Info().Multiprocessors}
	k.route = load(l, generated.LoadExpertsRoute, l.find("experts_route"), "most_experts", "most_chosen")
	if err := cmp.Or(l.err, CheckSizes(lib, k.Routing), k.checkRouting()); err != nil {
		return nil, err
	}
	if k.Rounds() {
		k.rounder, l.err = dense.LoadRounder(dev, lib, k.Scheme)
	}
	k.sort = load(l, generated.LoadExpertsSort, l.find("experts_sort"))
	k.single = load(l, generated.LoadExpertsSingle, l.find("experts_single"), "tile_rows", "tile_outputs")
	k.combine = load(l, generated.LoadExpertsCombine, l.find("experts_combine"), "tile_outputs")
	for rest := l.find(matmulFamily); len(rest) > 0 && l.err == nil; rest = rest[1:] {
		m := load(l, generated.LoadExpertsMatmul, rest, "tile_rows", "tile_outputs")
		if k.matmuls = append(k.matmuls, m); l.err == nil && k.suits(&m, config.MaxRows) {
			break
		}
	}
	if l.err == nil && (len(k.matmuls) == 0 || tileRows(&k.matmuls[0]) != k.single.Constants["tile_rows"]) {
		l.err = errRebuild
	}
	if l.err != nil {
		return nil, l.err
	}
	k.layOut()
	return k, nil
}

// CheckSizes refuses a routing that is too large for the kernels. It needs no device.
func CheckSizes(lib *kernel.Library, r model.Routing) error {
	for _, name := range lib.Experts {
		if k := lib.Kernel(name); k != nil && k.Family == "experts_route" {
			if experts, chosen := k.Constants["most_experts"], k.Constants["most_chosen"]; r.Count > experts || r.Chosen > chosen {
				return fmt.Errorf("a token takes %d of %d experts, and the GPU kernels allow %d of %d; run this model on the CPU", r.Chosen, r.Count, chosen, experts)
			}
		}
	}
	return nil
}

func (k *Kernels) checkRouting() error {
	if k.Chosen < 1 || k.Chosen > k.Count || k.Groups > k.Count || k.First < 0 || k.Held < 1 || k.First+k.Held > k.Count {
		return fmt.Errorf("cannot pick %d of %d experts in %d groups, and hold %d from number %d on", k.Chosen, k.Count, k.Groups, k.Held, k.First)
	}
	return nil
}

// loader keeps the first error of a run of loads.
type loader struct {
	dev          kernel.Device
	lib          *kernel.Library
	bits, scheme int
	err          error
}

// find returns the kernels of a family that suit the device and the weights, by the rows of their tiles.
// Of two as high, it takes the one for this very chip.
func (l *loader) find(family string) (found []*kernel.Kernel) {
	for _, name := range l.lib.Experts {
		k := l.lib.Kernel(name)
		if k != nil && k.Family == family && k.RunsOn(l.dev.Info()) && l.reads(k) {
			found = append(found, k)
		}
	}
	slices.SortStableFunc(found, func(a, b *kernel.Kernel) int {
		return cmp.Or(a.Constants["tile_rows"]-b.Constants["tile_rows"], cmp.Compare(b.Arch, a.Arch))
	})
	return slices.CompactFunc(found, func(a, b *kernel.Kernel) bool { return a.Constants["tile_rows"] == b.Constants["tile_rows"] })
}

// reads reports whether a kernel reads the weights, or none.
func (l *loader) reads(k *kernel.Kernel) bool {
	return k.Constants["bits"] == 0 || k.Constants["bits"] == l.bits && k.Constants["scheme"] == l.scheme
}

// load prepares the first of some kernels. The launcher will use the named constants.
func load[K any](l *loader, bind loading.Binding[K], found []*kernel.Kernel, constants ...string) (k K) {
	if len(found) == 0 {
		l.err = cmp.Or(l.err, errRebuild)
		return k
	}
	return loading.Kernel(&l.err, l.dev, l.lib, bind, found[0].Name, constants...)
}

func tileRows(m *generated.ExpertsMatmul) int { return m.Constants["tile_rows"] }

// suits reports whether most experts' pairs would fit one tile, if the routing were even.
func (k *Kernels) suits(m *generated.ExpertsMatmul, rows int) bool {
	return rows == 1 || 4*rows*k.Chosen <= 3*tileRows(m)*k.Count
}

// matmul returns the lowest that suits the rows, or else the highest.
func (k *Kernels) matmul(rows int) *generated.ExpertsMatmul {
	i := 0
	for i < len(k.matmuls)-1 && !k.suits(&k.matmuls[i], rows) {
		i++
	}
	return &k.matmuls[i]
}

// tiles is the most that the pairs of so many rows can take.
func (k *Kernels) tiles(rows, lines int) int {
	pairs := rows * min(k.Chosen, k.Held)
	return (pairs + min(pairs, k.Held)*(lines-1)) / lines
}

// Launched returns the names of the kernels that Run launches for so many rows.
func (k *Kernels) Launched(rows int) []string {
	if k.routesAlone(rows) {
		return []string{k.single.Name, k.matmul(rows).Name, k.combine.Name}
	}
	return []string{k.route.Name, k.sort.Name, k.matmul(rows).Name, k.combine.Name}
}
