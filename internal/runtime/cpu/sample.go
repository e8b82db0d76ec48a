package cpu

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/vec"
)

// logitRows bounds the logits that are held at once.
const logitRows = 48

// Logits implements backend.Backend. It allocates nothing.
func (b *Backend) Logits(first int, dst []float32) error {
	vocab := b.shape.Vocab
	rows := len(dst) / vocab
	if err := b.checkLogits(first, len(dst)); err != nil || rows == 0 {
		return err
	}
	b.applyHead(b.normed.At(first, 0), b.plan.rows[first:][:rows], vec.Grid{Data: dst, Stride: vocab})
	b.pool.run(rows, func(w *worker, row int) {
		if likeliest(w.headOut.Row(row, w.shape.Vocab)) == noToken {
			w.notFinite.Store(true)
		}
	})
	if b.notFinite.Swap(false) && b.peers.err == nil {
		return backend.ErrNotFinite
	}
	return b.peers.err
}

func (b *Backend) checkLogits(first, count int) error {
	if b.pool.closed.Load() {
		return errClosed
	}
	return backend.CheckLogits(first, count, b.shape.Vocab, len(b.plan.rows))
}

func (b *Backend) applyHead(input vec.Grid, rows []row, logits vec.Grid) {
	b.headOut = logits
	b.multiplyHead(input, len(rows), logits)
	if !b.plan.matricesOnly {
		b.adaptHead(input, rows, logits)
	}
	if b.shape.LogitCap != 0 {
		b.pool.run(len(rows), (*worker).capLogits)
	}
}

// capLogits writes nothing past the row, since the caller of Logits leaves no gaps.
func (w *worker) capLogits(row int) {
	logits := w.headOut.Row(row, w.shape.Vocab)
	whole := len(logits) / vec.Block * vec.Block
	if whole > 0 {
		w.ops.SoftCap(logits[:whole], w.shape.LogitCap)
	}
	copy(w.tail[:], logits[whole:])
	w.ops.SoftCap(w.tail[:], w.shape.LogitCap)
	copy(logits[whole:], w.tail[:])
}

// sample draws the planned tokens.
func (b *Backend) sample() []batch.Sampled {
	draws := b.plan.draws
	for b.firstDraw = 0; b.firstDraw < len(draws); b.firstDraw += logitRows {
		rows := min(logitRows, len(draws)-b.firstDraw)
		for i := range rows {
			row := draws[b.firstDraw+i].row
			copy(b.drawn.Row(i, b.shape.Hidden), b.normed.Row(row, b.shape.Hidden))
			b.drawnRows[i] = b.plan.rows[row]
		}
		b.applyHead(b.drawn, b.drawnRows[:rows], b.logits)
		b.pool.run(rows, (*worker).sampleRow)
	}
	return b.sampled[:len(draws)]
}

func (w *worker) sampleRow(row int) {
	chunk, result := w.plan.draws[w.firstDraw+row].chunk, &w.sampled[w.firstDraw+row]
	*result = w.drawer.draw(w.logits.Row(row, vec.Pad(w.shape.Vocab)), w.shape.Vocab, chunk)
}

// noToken marks a row with a logit that is not finite.
const noToken = -1

func likeliest(logits []float32) int {
	best, peak := 0, logits[0]
	for i, logit := range logits {
		if logit*0 != 0 {
			return noToken
		}
		if logit > peak {
			best, peak = i, logit
		}
	}
	return best
}
