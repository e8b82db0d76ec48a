package modeltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// maker draws a family's weights.
type maker struct {
	random *rand.Rand
	*model.Shape
	parts
}

func (m maker) linear(rows, cols int) model.Matrix {
	return normal(m.random, rows, cols, 1/math.Sqrt(float64(cols)))
}

func (m maker) gains(width int) model.Matrix {
	gains := model.Matrix{Rows: 1, Cols: width, DType: model.BF16}
	for range width {
		gains.Data = binary.LittleEndian.AppendUint16(gains.Data, half.BF16(0.7+0.6*m.random.Float32()))
	}
	return gains
}

// bias is none for a matrix that the layer lacks.
func (m maker) bias(of model.Matrix) model.Matrix {
	if !m.biases || of.Rows == 0 {
		return model.Matrix{}
	}
	return normal(m.random, 1, of.Rows, 0.3)
}

func (m maker) weights() *model.Weights {
	w := &model.Weights{Embedding: normal(m.random, m.Vocab, m.Hidden, 1), Norm: m.gains(m.Hidden), Head: m.linear(m.Vocab, m.Hidden)}
	for _, b := range m.Blocks {
		w.Layers = append(w.Layers, m.layer(b))
	}
	if width := m.Layers * m.LayerInput; width > 0 {
		w.LayerInputs = &model.LayerInputs{
			Embedding: normal(m.random, m.Vocab, width, 1), Projection: m.linear(width, m.Hidden), Norm: m.gains(m.LayerInput),
			// The norm undoes a projection's scale unless that is small enough for the epsilon to count.
			EmbeddingScale: 0.75, ProjectionScale: 1.0 / 256,
		}
	}
	return w
}

func (m maker) layer(b model.Block) model.Layer {
	l := model.Layer{AttentionNorm: m.gains(m.Hidden), MLPNorm: m.gains(m.Hidden)}
	m.attention(&l, b.Attention)
	if b.Intermediate > 0 {
		l.Gate, l.Up, l.Down = m.linear(b.Intermediate, m.Hidden), m.linear(b.Intermediate, m.Hidden), m.linear(m.Hidden, b.Intermediate)
	}
	if b.Routed {
		l.Experts = m.experts()
	}
	if m.outNorms {
		l.AttentionOutNorm, l.MLPOutNorm = m.gains(m.Hidden), m.gains(m.Hidden)
	}
	if m.LayerInput > 0 {
		l.InputGate = &model.InputGate{Gate: m.linear(m.LayerInput, m.Hidden), Projection: m.linear(m.Hidden, m.LayerInput), Norm: m.gains(m.Hidden)}
	}
	if m.scales {
		l.Scale = m.gains(1)
	}
	return l
}

func (m maker) attention(l *model.Layer, a model.Attention) {
	queries, keys := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	l.Query, l.Output = m.linear(queries, m.Hidden), m.linear(m.Hidden, queries)
	switch a.HeadNorm {
	case model.EachHead:
		l.QueryNorm, l.KeyNorm = m.gains(a.HeadDim), m.gains(a.HeadDim)
	case model.AllHeads:
		l.QueryNorm, l.KeyNorm = m.gains(queries), m.gains(keys)
	case model.NoHeadNorm:
	}
	switch {
	case a.Borrows:
		l.KeyNorm = model.Matrix{}
	case a.KeysAreValues:
		l.Key = m.linear(keys, m.Hidden)
	default:
		l.Key, l.Value = m.linear(keys, m.Hidden), m.linear(keys, m.Hidden)
	}
	l.QueryBias, l.KeyBias, l.ValueBias, l.OutputBias = m.bias(l.Query), m.bias(l.Key), m.bias(l.Value), m.bias(l.Output)
}

func (m maker) experts() *model.Experts {
	count, width := m.Routing.Count, m.Routing.Intermediate
	e := &model.Experts{Router: m.linear(count, m.Hidden)}
	for range count {
		e.Gate, e.Up, e.Down = append(e.Gate, m.linear(width, m.Hidden)), append(e.Up, m.linear(width, m.Hidden)), append(e.Down, m.linear(m.Hidden, width))
	}
	if m.routerBias {
		e.Bias = normal(m.random, 1, count, 0.1)
	}
	if m.apart {
		e.Scales = m.gains(count)
		e.Apart = &model.ExpertNorms{Router: m.gains(m.Hidden), Input: m.gains(m.Hidden), Output: m.gains(m.Hidden), OwnOutput: m.gains(m.Hidden)}
	}
	return e
}

// Given returns inputs for a prompt whose middle third is an image, four patches wide. Its
// places run behind its positions from there on, so the tokens after it need a Shift.
func Given(random *rand.Rand, s *model.Shape, tokens int) (given []batch.Given, shift int32) {
	vector := func() []float32 {
		x := make([]float32, s.Hidden)
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		return x
	}
	given = make([]batch.Given, tokens)
	first, next := int32(tokens/3), int32(0)
	for i := range given {
		g := &given[i]
		g.Place = [3]int32{next, next, next}
		if patch := int32(i) - first; patch >= 0 && patch < first {
			g.Embedding, g.Place = vector(), [3]int32{first, first + patch/4, first + patch%4}
			for range s.Deepstack {
				g.Features = append(g.Features, vector())
			}
		}
		next = max(next, g.Place[0]+1, g.Place[1]+1, g.Place[2]+1)
	}
	return given, next - int32(tokens)
}
