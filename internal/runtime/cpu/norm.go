package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// rowJob is what a norm or a bias works on.
type rowJob struct {
	dst, src vec.Grid
	width    int
}

// load makes a matrix of one row the vector that the next job reads.
func (b *Backend) load(m *model.Matrix) {
	b.vector = b.vector[:m.Cols]
	vec.Widen(b.vector, m.Data, m.DType)
}

// norm gives an RMS norm to each run of as many channels as there are gains, within the width.
func (b *Backend) norm(dst, src vec.Grid, width int, gains *model.Matrix) {
	b.load(gains)
	b.rowJob = rowJob{dst, src, width}
	b.eachRow((*worker).normRow)
}

// normInPlace does nothing if there are no gains.
func (b *Backend) normInPlace(x vec.Grid, width int, gains *model.Matrix) {
	if len(gains.Data) > 0 {
		b.norm(x, x, width, gains)
	}
}

func (w *worker) normRow(row int) {
	job, run := &w.rowJob, len(w.vector)
	for first := 0; first < job.width; first += run {
		rmsNorm(job.dst.At(row, first).Data[:run], job.src.At(row, first).Data[:run], w.vector, w.shape.NormEps)
	}
}

func rmsNorm(dst, x, gains []float32, eps float32) {
	factor := inverseRMS(x, eps)
	for i, gain := range gains {
		dst[i] = x[i] * factor * gain
	}
}

func inverseRMS(x []float32, eps float32) float32 {
	return float32(1 / math.Sqrt(float64(vec.Dot(x, x)/float32(len(x))+eps)))
}

// addBias does nothing if there is no bias.
func (b *Backend) addBias(x vec.Grid, bias *model.Matrix) {
	if len(bias.Data) > 0 {
		b.load(bias)
		b.rowJob = rowJob{dst: x, width: bias.Cols}
		b.eachRow(func(w *worker, row int) { add(w.rowJob.dst.Row(row, w.rowJob.width), w.vector) })
	}
}

func add(x, y []float32) {
	for i, v := range y {
		x[i] += v
	}
}

func scale(x []float32, factor float32) {
	for i := range x {
		x[i] *= factor
	}
}
