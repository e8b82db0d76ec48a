package parity

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/runtime/kernel"
)

// guidedTokens is the number whose roundings a fixture has.
const guidedTokens = 19

// rounding is a row of activations that transformers rounded to 8 bits, as it was before.
type rounding struct {
	x     []float32
	scale float32
	met   bool
}

// guide is a GPU on which no activation can tip over. After each launch that rounds rows, it
// finds them among those of transformers, measures how they differ, and puts those in their
// place. So every part of a layer starts from the right codes, and its errors go no further.
type guide struct {
	kernel.Device
	dtype model.DType
	// roundings is by the length of a row.
	roundings map[int][]rounding
	// drift is the most that an activation, or a scale, must have been off before its rounding, over the largest in its row.
	drift float64
}

func floats(data []byte) []float32 {
	values := make([]float32, len(data)/4)
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return values
}

// newGuide changes the options of a GPU, so that the engine runs on the guide.
func newGuide(t *testing.T, f *fixture, options *engine.Options) *guide {
	config, err := model.ReadConfig(f.folder)
	must(t, err)
	g := &guide{dtype: model.TypeOf(config.Shape.Quantization.Scheme), roundings: map[int][]rounding{}}
	file, err := safetensors.Open(filepath.Join("testdata", f.name, "roundings"))
	must(t, err)
	for _, name := range file.Names() {
		rows, _ := file.Tensor(name)
		width := rows.Shape[1] - 1
		for row := range slices.Chunk(floats(rows.Data), width+1) {
			g.roundings[width] = append(g.roundings[width], rounding{x: row[:width], scale: row[width]})
		}
	}
	must(t, file.Close())
	open := options.OpenGPU
	options.Graphs, options.OpenGPU = backend.NoGraphs, func() (_ kernel.Device, err error) {
		g.Device, err = open()
		return g, err
	}
	return g
}

// missed counts the rows that transformers rounded and the GPU did not.
func (g *guide) missed() (count int) {
	for _, rows := range g.roundings {
		for _, r := range rows {
			if !r.met {
				count++
			}
		}
	}
	return count
}

type launcher func(kernel.Grid, []uint64) error

func (l launcher) Launch(grid kernel.Grid, args []uint64) error { return l(grid, args) }

func (g *guide) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	loaded, err := g.Device.Load(k, image)
	if err != nil || k.Family != "round_rows" {
		return loaded, err
	}
	return launcher(func(grid kernel.Grid, args []uint64) error {
		if err := loaded.Launch(grid, args); err != nil {
			return err
		}
		arg := func(name string) uint64 {
			return args[slices.IndexFunc(k.Params, func(p kernel.Param) bool { return p.Name == name })]
		}
		return g.correct(kernel.Ptr(arg("codes")), grid.X, int(arg("inputs")))
	}), nil
}

// correct takes rows as dense.Product's Rounded has them.
func (g *guide) correct(at kernel.Ptr, rows, width int) error {
	if g.roundings[width] == nil {
		return fmt.Errorf("transformers rounds no row of %d", width)
	}
	data := make([]byte, dense.RoundedBytes(rows, width))
	if err := g.Read(data, at); err != nil {
		return err
	}
	stride := len(data)/rows - 4
	factors := data[rows*stride:]
	for row, factor := range floats(factors) {
		codes := data[row*stride:][:width]
		r := g.match(codes, factor)
		for i, x := range r.x {
			codes[i] = g.dtype.Code(x / r.scale)
		}
		binary.LittleEndian.PutUint32(factors[4*row:], math.Float32bits(r.scale))
	}
	return g.Write(at, data)
}

// match returns the rounding that some codes come nearest to.
func (g *guide) match(codes []byte, factor float32) *rounding {
	rows, drifts := g.roundings[len(codes)], []float64{}
	for _, r := range rows {
		drifts = append(drifts, g.driftFrom(r, codes, factor))
	}
	least := slices.Min(drifts)
	r := &rows[slices.IndexFunc(drifts, func(d float64) bool { return cmp.Compare(d, least) == 0 })]
	r.met, g.drift = true, max(g.drift, least)
	return r
}

// driftFrom returns how far a row must move to be rounded to the codes. Near a tie, that is next to nothing for either neighbour.
func (g *guide) driftFrom(r rounding, codes []byte, factor float32) float64 {
	var farthest float64
	for i, x := range r.x {
		got, nearest := g.dtype.Level(codes[i])*factor, g.dtype.Level(g.dtype.Code(x/factor))*factor
		farthest = max(farthest, (math.Abs(float64(got-x))-math.Abs(float64(nearest-x)))/2)
	}
	return max(farthest/float64(max(slices.Max(r.x), -slices.Min(r.x))), math.Abs(float64(factor/r.scale-1)))
}
