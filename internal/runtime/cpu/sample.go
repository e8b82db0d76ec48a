package cpu

import (
	"errors"
	"fmt"
	"math"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/vec"
)

// logitRows bounds the logits that are held at once.
const logitRows = 48

var errNotFinite = errors.New("the model's logits are not finite; its weights may be damaged")

// Logits implements backend.Backend. It allocates nothing.
func (b *Backend) Logits(first int, dst []float32) error {
	vocab := b.shape.Vocab
	rows := len(dst) / vocab
	switch {
	case b.pool.closed.Load():
		return errClosed
	case len(dst)%vocab != 0 || first < 0 || first > len(b.plan.rows)-rows:
		return fmt.Errorf("%d logits from row %d are not whole rows of %d within the last step's %d", len(dst), first, vocab, len(b.plan.rows))
	case rows == 0:
		return nil
	}
	b.project(b.normed.At(first, 0), rows, product{b.weights.Head, vec.Grid{Data: dst, Stride: vocab}})
	b.pool.run(rows, func(w *worker, row int) {
		if likeliest(w.projection.products[0].out.Row(row, w.shape.Vocab)) == noToken {
			w.notFinite.Store(true)
		}
	})
	if b.notFinite.Swap(false) {
		return errNotFinite
	}
	return nil
}

// sample draws the planned tokens.
func (b *Backend) sample() ([]batch.Sampled, error) {
	draws := b.plan.draws
	for b.firstDraw = 0; b.firstDraw < len(draws); b.firstDraw += logitRows {
		rows := min(logitRows, len(draws)-b.firstDraw)
		for i := range rows {
			copy(b.drawn.Row(i, b.shape.Hidden), b.normed.Row(draws[b.firstDraw+i].row, b.shape.Hidden))
		}
		b.project(b.drawn, rows, product{b.weights.Head, b.logits})
		b.pool.run(rows, (*worker).sampleRow)
	}
	sampled := b.sampled[:len(draws)]
	for _, s := range sampled {
		if s.Token == noToken {
			return nil, errNotFinite
		}
	}
	return sampled, nil
}

func (w *worker) sampleRow(row int) {
	chunk, result := w.plan.draws[w.firstDraw+row].chunk, &w.sampled[w.firstDraw+row]
	padded := w.logits.Row(row, vec.Pad(w.shape.Vocab))
	logits := padded[:w.shape.Vocab]
	token := likeliest(logits)
	if token == noToken {
		result.Token = noToken
		return
	}
	if chunk.Temperature > 0 {
		token = drawToken(logits, token, float64(chunk.Temperature), chunk.Seed)
	}
	logit := logits[token]
	for i := len(logits); i < len(padded); i++ {
		padded[i] = float32(math.Inf(-1))
	}
	peak, sum := w.ops.Exponentiate(padded)
	*result = batch.Sampled{Token: int32(token), LogProb: logit - peak - float32(math.Log(float64(sum)))}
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

// drawToken returns the token with the highest logit/temperature - ln(-ln(noise)).
func drawToken(logits []float32, likeliest int, temperature float64, seed uint32) int {
	gumbel := func(noise float32) float64 { return -math.Log(-math.Log(float64(noise))) }
	peak, inverse := float64(logits[likeliest]), 1/temperature
	best, bestScore := likeliest, gumbel(batch.Noise(seed, uint32(likeliest)))
	for i, logit := range logits {
		score, noise := (float64(logit)-peak)*inverse, batch.Noise(seed, uint32(i))
		// -ln(-ln u) < -ln(1-u), and the exponent of 1-u bounds that, so few
		// tokens need the logarithms.
		if halvings := 127 - int(math.Float32bits(1-noise)>>23); score+float64(halvings)*math.Ln2 < bestScore {
			continue
		}
		if score += gumbel(noise); score > bestScore || (score == bestScore && i < best) {
			best, bestScore = i, score
		}
	}
	return best
}
