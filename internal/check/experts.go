package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// mixture is a layer of experts, and what is fused into it.
type mixture struct {
	experts.Config
	// padding is the number of rows at the end that are not live.
	padding int
	// biased and scaled give the experts a bias and scales. fused ends a norm, adds to a stream, and starts a norm.
	biased, scaled, fused bool
}

// mixtures returns layers that take every tile, ragged in every direction. Each is also run with one row.
func mixtures(options Options) []mixture {
	shape := func(rows, hidden, first, held int, r model.Routing) experts.Config {
		return experts.Config{Routing: r, Hidden: hidden, First: first, Held: held, MaxRows: rows}
	}
	list := []mixture{
		{Config: shape(21, 136, 0, 7, model.Routing{Count: 7, Chosen: 3, Intermediate: 69, Normalized: true, Scale: 1}), padding: 2, fused: true},
		{Config: shape(75, 72, 2, 3, model.Routing{Count: 6, Chosen: 2, Intermediate: 12, Scale: 0.5}), scaled: true},
		{Config: shape(5, 8, 90, 300, model.Routing{Count: 512, Chosen: 16, Intermediate: 4, Sigmoid: true, Groups: 8, GroupsChosen: 3, Normalized: true, Scale: 2.5}), biased: true, fused: true},
		{Config: shape(6, 712, 0, 2, model.Routing{Count: 2, Chosen: 1, Intermediate: 8, Sigmoid: true, Scale: 1}), padding: 1},
		{Config: shape(90, 264, 1, 2, model.Routing{Count: 3, Chosen: 2, Intermediate: 20, Normalized: true, Scale: 1}), padding: 9},
		{Config: shape(270, 8, 0, 3, model.Routing{Count: 3, Chosen: 2, Intermediate: 136, Scale: 1}), biased: true, fused: true},
	}
	if options.Long {
		for _, rows := range []int{32, 150, 600} {
			r := model.Routing{Count: 32, Chosen: 8, Intermediate: 136, Groups: 4, GroupsChosen: 2, Normalized: true, Scale: 1}
			list = append(list, mixture{Config: shape(rows, 264, 0, 32, r), padding: 3, fused: true})
		}
	}
	return list
}

// Experts runs the kernels for mixtures of experts against float64 references, through the launcher that the runtime uses.
func Experts(dev kernel.Device, lib *kernel.Library, options Options) ([]Result, error) {
	s := newSuite(dev)
	var done []experts.Config
	for _, decoder := range lib.Decoders {
		kind := experts.Config{Bits: decoder.Bits, Scheme: decoder.Scheme}
		if slices.Contains(done, kind) {
			continue
		}
		done = append(done, kind)
		for _, lib := range []*kernel.Library{lib, withoutHopperExperts(lib)} {
			if err := s.mixtures(lib, kind, options); err != nil {
				return nil, err
			}
		}
	}
	return s.list(), nil
}

// withoutHopperExperts lets Hopper run the kernels that other chips take.
func withoutHopperExperts(lib *kernel.Library) *kernel.Library {
	other := *lib
	other.Experts = slices.DeleteFunc(slices.Clone(lib.Experts), func(name string) bool {
		k := lib.Kernel(name)
		return k != nil && k.Arch == kernel.HopperArch
	})
	return &other
}

// mixtures runs those for one kind of weights that launch a kernel with no result yet.
func (s *suite) mixtures(lib *kernel.Library, kind experts.Config, options Options) error {
	checked := maps.Clone(s.results)
	for i, m := range mixtures(options) {
		m.Bits, m.Scheme, m.GELU, m.Static = kind.Bits, kind.Scheme, i%2 == 1, kind.Rounds() && i%3 == 1
		k, err := experts.Load(sizedDevice{s.dev}, lib, m.Config)
		if err != nil {
			return err
		}
		for _, rows := range []int{1, m.MaxRows} {
			if launched := k.Launched(rows); slices.ContainsFunc(launched, func(name string) bool { return options.wants(name) && !checked.has(name) }) {
				s.run(fmt.Sprintf("%d rows of %+v", rows, m), launched, func(c *testCase) { m.check(c, k, rows) })
			}
		}
	}
	return nil
}

// spoiledRow has NaN for its logits and activations, where there are enough rows.
const spoiledRow = 3

func (m *mixture) check(c *testCase, k *experts.Kernels, rows int) {
	live := max(1, rows-m.padding)
	ref, weights := m.draw(c)
	x, logits := c.gaussian(rows, m.Hidden, 1, model.BF16), m.drawLogits(c, rows)
	want, picks, scales := c.gaussian(rows, m.Hidden, 0, model.F32), make([][]int, rows), slices.Repeat([]float64{1}, rows)
	run := experts.Mixture{Weights: weights, Rows: rows, Live: c.indices([]int{live}), Eps: normEps, Add: m.fused}
	var next *denseNorm
	if m.fused {
		ones := make([][]float64, rows)
		for row := range ones {
			ones[row] = scales[row:][:1]
		}
		run.Squares, want, next = c.scaleRows(ones, x), c.gaussian(rows, m.Hidden, 1, model.F32), c.startNorm(rows, m.Hidden)
		run.Next = next.Normed
	}
	earlier := encodeFloats(want, model.F32).Data
	if live > spoiledRow {
		x[spoiledRow][0], logits[spoiledRow] = math.NaN(), slices.Repeat([]float64{math.NaN()}, len(logits[0]))
	}
	out, workspace := c.output(4*rows*m.Hidden), c.output(int(k.WorkspaceBytes()))
	picked := c.output(4 * rows * m.Chosen)
	run.Out, run.Workspace, run.Picks = out.Ptr, workspace.Ptr, picked.Ptr
	run.X, run.Logits = c.floats(x, model.BF16), c.floats(logits, model.F32)
	// The workspace keeps its poison, as an earlier step may have left anything there.
	launch := func() []byte {
		if m.fused {
			c.do(func() error { return c.dev.Write(out.Ptr, earlier) })
		}
		c.do(func() error { return k.Run(&run) })
		return c.read(out)
	}
	got := launch()
	work, terms := c.read(workspace), make([]float64, rows)
	for row := range live {
		if row != spoiledRow {
			picks[row], terms[row] = ref.addRow(want[row], x[row], scales[row], logits[row][:m.Count], m.roundingOf(c, k, ref, work, row, rows))
		}
	}
	left := c.read(picked)
	c.do(func() error { return m.comparePicks(left, picks, live) })
	if rows > 1 && rows < 32 && !bytes.Equal(got, launch()) {
		c.do(func() error { return errors.New("a second run gave other bits") })
	}
	sums := slices.Collect(slices.Chunk(decodeFloats(got, model.F32), m.Hidden))
	for row := range sums {
		if row != spoiledRow || row >= live {
			c.compareSum(row, sums[row], want[row], terms[row])
		}
	}
	if next != nil && live <= spoiledRow {
		next.compare(c, sums, 64*roundoffF32)
	}
}

// compareSum takes the sum of squares of a row's terms. Each has a factor that was rounded
// to bf16, so the error follows their size, however much they cancel.
func (c *testCase) compareSum(row int, got, want []float64, terms float64) {
	if off := distance(got, want); off != 0 {
		c.judge(row, off/math.Sqrt(terms+inner(want, want)), roundoffBF16)
	}
}

// comparePicks lets a live row with no picks have any experts.
func (m *mixture) comparePicks(data []byte, want [][]int, live int) error {
	for row, picks := range want {
		for i := range m.Chosen {
			got := int(int32(binary.LittleEndian.Uint32(data[4*(row*m.Chosen+i):])))
			if row >= live && got != -1 || row < live && (got < 0 || got >= m.Count) || picks != nil && got != picks[i] {
				return fmt.Errorf("choice %d of row %d is expert %d, and the reference has %v", i, row, got, picks)
			}
		}
	}
	return nil
}

// drawLogits favours one held expert and shuns the last, so that tiles overflow or stay empty.
// Logits are multiples of a quarter, so that scores are equal or far apart.
func (m *mixture) drawLogits(c *testCase, rows int) [][]float64 {
	logits := c.gaussian(rows, intmath.RoundUp(m.Count, 4), 1.5, model.F32)
	for i, row := range logits {
		row[m.First] += 4
		row[m.Count-1] -= 20
		if i%3 == 0 {
			row[m.First+1] = row[m.First]
		}
		for j := range row {
			row[j] = math.Round(4*row[j]) / 4
		}
	}
	return logits
}

// draw makes and uploads a layer's weights.
func (m *mixture) draw(c *testCase) (*expertsReference, experts.Weights) {
	ref, w := &expertsReference{Config: m.Config}, experts.Weights{}
	var gateUps, downs []dense.Source
	if m.Scheme != "" {
		gateUps, downs = m.drawScaled(c, ref, &w)
	}
	for len(ref.held) < m.Held {
		e := expertReference{c.drawWeights(m.Intermediate, m.Hidden, m.Bits), c.drawWeights(m.Intermediate, m.Hidden, m.Bits), c.drawWeights(m.Hidden, m.Intermediate, m.Bits)}
		gateUps = append(gateUps, dense.Interleave(encodeFloats(e.gate, model.F32), encodeFloats(e.up, model.F32)))
		downs, ref.held = append(downs, dense.Stack(encodeFloats(e.down, model.F32))), append(ref.held, e)
		e.round()
	}
	w.GateUp, w.Down = c.weightsEndToEnd(gateUps, m.Bits), c.weightsEndToEnd(downs, m.Bits)
	vector := func(deviation float64) ([]float64, kernel.Ptr) {
		values := c.gaussian(1, m.Count, deviation, model.F32)
		return values[0], c.floats(values, model.F32)
	}
	if m.biased {
		ref.bias, w.Bias = vector(0.1)
	}
	if m.scaled {
		ref.scales, w.Scales = vector(1)
	}
	return ref, w
}

func (c *testCase) weightsEndToEnd(sources []dense.Source, bits int) dense.Matrix {
	first := sources[0].At(c.alloc(int64(len(sources))*sources[0].At(0, bits).Bytes()), bits)
	c.do(func() error { return dense.NewUploader(c.dev, 128<<10).Matrices(first, sources) })
	return first
}
