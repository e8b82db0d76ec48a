package check

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/model"
)

// drawScaled is the first part of draw for a scheme.
func (m *mixture) drawScaled(c *testCase, ref *expertsReference, w *experts.Weights) (gateUps, downs []dense.Source) {
	dtype := model.TypeOf(m.Scheme)
	for range m.Held {
		var e expertReference
		var gate, up, down model.Matrix
		gate, e.gate = c.drawScaled(m.Intermediate, m.Hidden, dtype, 0)
		up, e.up = c.drawScaled(m.Intermediate, m.Hidden, dtype, 0)
		down, e.down = c.drawScaled(m.Hidden, m.Intermediate, dtype, 0)
		gateUps, downs, ref.held = append(gateUps, dense.Interleave(gate, up)), append(downs, dense.Stack(down)), append(ref.held, e)
	}
	for stage, reach := range []float64{2, 32} {
		for range m.Count {
			if m.Static {
				ref.static[stage] = append(ref.static[stage], roundTo(reach*(1+c.random.Float64())/float64(dtype.Reach()), model.F32))
			}
		}
	}
	if m.Static {
		w.GateUpInputs, w.DownInputs = c.input(encodeFloats(ref.static[:1], model.F32).Data), c.input(encodeFloats(ref.static[1:], model.F32).Data)
	}
	return gateUps, downs
}

// rounding returns the input of a pair's first or second matmul, from its exact values.
type rounding func(stage, choice, expert int, exact []float64) []float64

// roundingOf judges the codes that a run left for a row, and goes on with them, as taken does.
func (m *mixture) roundingOf(c *testCase, k *experts.Kernels, ref *expertsReference, workspace []byte, row, rows int) rounding {
	if !m.Rounds() {
		return func(_, _, _ int, exact []float64) []float64 { return exact }
	}
	first, second := k.Rounded()
	return func(stage, choice, expert int, exact []float64) []float64 {
		r := roundedRows{data: workspace[first:], rows: rows * m.Chosen, inputs: dense.Padded(len(exact)), dtype: model.TypeOf(m.Scheme)}
		index := row*m.Chosen + choice
		if m.Static {
			r.static = ref.static[stage][expert]
		}
		switch {
		case stage == 1:
			// These were summed, and rounded to bf16, on their way.
			r.data, r.noise = workspace[second:], 2*roundoffBF16
		case !m.Static:
			r.rows, index = rows, row
		}
		return r.judge(c, index, exact)
	}
}
