package cpu

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

func (r *row) token() int { return int(r.chunk.Tokens[r.position-r.chunk.Start]) }

func (r *row) given() batch.Given { return r.chunk.GivenAt(r.position - r.chunk.Start) }

// finishEmbedding follows a row's lookup.
func (w *worker) finishEmbedding(row int) {
	r, x := &w.plan.rows[row], w.residual.Row(row, w.shape.Hidden)
	clear(w.update.Row(row, len(x)))
	if given := r.given().Embedding; len(given) > 0 {
		copy(x, given)
		return
	}
	if r.adapter != nil {
		w.adaptEmbedding(row, r.token(), &r.adapter.embedding)
	}
	if w.shape.EmbeddingScale != 0 {
		scale(x, w.shape.EmbeddingScale)
	}
}

func widenRow(dst []float32, m *model.Matrix, row int) {
	vec.Widen(dst, m.Data[row*m.Cols*m.DType.Size():], m.DType)
}

// joinAndNorm adds the update to the residual stream, and writes the norm of that to normed.
func (b *Backend) joinAndNorm(gains *model.Matrix) {
	b.load(gains)
	b.eachRow(func(w *worker, row int) {
		x := w.residual.Row(row, w.shape.Hidden)
		add(x, w.update.Row(row, len(x)))
		rmsNorm(w.normed.Row(row, len(x)), x, w.vector, w.shape.NormEps)
	})
}

// join adds a row's update to its residual stream ahead of the next norm, and returns that.
func (w *worker) join(row int) []float32 {
	x, update := w.residual.Row(row, w.shape.Hidden), w.update.Row(row, w.shape.Hidden)
	add(x, update)
	clear(update)
	return x
}

// endLayer does what may follow a layer's MLP.
func (b *Backend) endLayer(layer *model.Layer) {
	if layer.InputGate != nil {
		b.gateInput(layer.InputGate)
	}
	if len(layer.Scale.Data) > 0 {
		b.load(&layer.Scale)
		b.eachRow(func(w *worker, row int) { scale(w.join(row), w.vector[0]) })
	}
	if b.layer < b.shape.Deepstack {
		b.eachRow((*worker).addFeatures)
	}
}

func (w *worker) addFeatures(row int) {
	if features := w.plan.rows[row].given().Features; w.layer < len(features) {
		add(w.join(row), features[w.layer])
	}
}
