package cpu

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// The reference is plain float64, written from the formulas. It keeps every key
// and value as the vector that its stored form stands for.

type vector = []float64

func inner(a, b vector) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func mapped(x vector, f func(i int, v float64) float64) vector {
	y := make(vector, len(x))
	for i, v := range x {
		y[i] = f(i, v)
	}
	return y
}

func rowOf(m model.Matrix, row int) vector {
	return mapped(make(vector, m.Cols), func(i int, _ float64) float64 {
		data := m.Data[(row*m.Cols+i)*m.DType.Size():]
		switch m.DType {
		case model.F16:
			return float64(half.FromF16(binary.LittleEndian.Uint16(data)))
		case model.BF16:
			return float64(half.FromBF16(binary.LittleEndian.Uint16(data)))
		default:
			return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
		}
	})
}

func times(m model.Matrix, x vector) vector {
	return mapped(make(vector, m.Rows), func(row int, _ float64) float64 { return inner(rowOf(m, row), x) })
}

func timesM(x vector) vector {
	n := 1 << bits.TrailingZeros(uint(len(x)))
	m := len(x) / n
	weights := mapped(make(vector, m), func(a int, _ float64) float64 {
		return math.Cos(2*math.Pi*float64(a)/float64(m)) + math.Sin(2*math.Pi*float64(a)/float64(m))
	})
	return mapped(x, func(i int, _ float64) (sum float64) {
		for j, v := range x {
			sum += weights[(i/n)*(j/n)%m] * float64(1-bits.OnesCount(uint((i%n)&(j%n)))%2*2) * v
		}
		return sum
	})
}

// storedForms returns what x reads as from an exact page and from a cold one.
func storedForms(f *kernel.Format, x vector, isKey bool) (exact, cold vector) {
	timesS := func(x vector) vector {
		return mapped(x, func(i int, v float64) float64 { return v * float64(','-int(f.Signs[i])) })
	}
	y, restore := x, func(y vector) vector { return y }
	if f.Rotated() {
		y = mapped(timesM(timesS(x)), func(_ int, v float64) float64 { return v / float64(len(x)) })
		restore = func(y vector) vector { return timesS(timesM(y)) }
	}
	y = mapped(y, func(_ int, v float64) float64 {
		if f.Code == kernel.BF16 {
			return float64(half.FromBF16(half.BF16(float32(v))))
		}
		return float64(half.FromF16(half.F16(float32(max(-65504, min(65504, v))))))
	})
	if !f.Compressed() || inner(y, y) == 0 {
		return restore(y), restore(y)
	}
	return restore(y), restore(quantized(f, y, isKey))
}

func quantized(f *kernel.Format, y vector, isKey bool) vector {
	rms := math.Sqrt(inner(y, y) / float64(len(y)))
	var chosen vector
	for run := range slices.Chunk(y, f.Dims) {
		var nearest []float32
		least := math.Inf(1)
		for entry := range slices.Chunk(f.Entries, f.Dims) {
			var distance float64
			for d, v := range entry {
				distance += (run[d]/rms - float64(v)) * (run[d]/rms - float64(v))
			}
			if distance < least {
				least, nearest = distance, entry
			}
		}
		for _, v := range nearest {
			chosen = append(chosen, float64(v))
		}
	}
	scale := inner(y, chosen) / inner(chosen, chosen)
	if isKey {
		scale = inner(y, y) / inner(y, chosen)
	}
	scale = float64(half.FromBF16(half.BF16(float32(scale))))
	return mapped(chosen, func(_ int, v float64) float64 { return v * scale })
}

func logSoftmax(x vector) vector {
	peak, sum := slices.Max(x), 0.0
	for _, v := range x {
		sum += math.Exp(v - peak)
	}
	return mapped(x, func(_ int, v float64) float64 { return v - peak - math.Log(sum) })
}

type reference struct {
	setup
	// past is indexed by layer and KV head, then by position.
	past     map[[2]int][]pastToken
	position int
}

type pastToken struct{ exactKey, coldKey, exactValue, coldValue vector }

func (r *reference) norm(x vector, gains model.Matrix) vector {
	rms := math.Sqrt(inner(x, x)/float64(len(x)) + float64(r.shape.NormEps))
	return mapped(rowOf(gains, 0), func(i int, gain float64) float64 { return gain * x[i] / rms })
}

func (r *reference) rope(x vector) vector {
	pairs := len(x) / 2
	return mapped(x, func(i int, v float64) float64 {
		sin, cos := math.Sincos(float64(float32(r.position) * r.shape.RopeFrequencies[i%pairs]))
		if i < pairs {
			return v*cos - x[i+pairs]*sin
		}
		return v*cos + x[i-pairs]*sin
	})
}

func (r *reference) attend(query vector, past []pastToken) vector {
	var scores vector
	var values []vector
	for position, t := range past {
		key, value := t.exactKey, t.exactValue
		if page := position / 16; page >= r.geometry.SinkPages && page < r.position/16-r.geometry.RecentPages {
			key, value = t.coldKey, t.coldValue
		}
		scores, values = append(scores, inner(query, key)*float64(r.shape.ScoreScale)), append(values, value)
	}
	out := make(vector, len(query))
	for position, logWeight := range logSoftmax(scores) {
		weight := math.Exp(logWeight)
		for d, v := range values[position] {
			out[d] += weight * v
		}
	}
	return out
}

// feed returns the log-probabilities of the token that follows.
func (r *reference) feed(token int32) vector {
	s, x := r.shape, rowOf(r.weights.Embedding, int(token))
	head := func(all vector, h int) vector { return all[h*s.HeadDim:][:s.HeadDim] }
	add := func(i int, v float64) float64 { return x[i] + v }
	for l, layer := range r.weights.Layers {
		normed := r.norm(x, layer.AttentionNorm)
		queries, keys, values := times(layer.Query, normed), times(layer.Key, normed), times(layer.Value, normed)
		for h := range s.KVHeads {
			var t pastToken
			t.exactKey, t.coldKey = storedForms(r.formats.keys, r.rope(head(keys, h)), true)
			t.exactValue, t.coldValue = storedForms(r.formats.values, head(values, h), false)
			r.past[[2]int{l, h}] = append(r.past[[2]int{l, h}], t)
		}
		var attended vector
		for h := range s.Heads {
			attended = append(attended, r.attend(r.rope(head(queries, h)), r.past[[2]int{l, h / (s.Heads / s.KVHeads)}])...)
		}
		x = mapped(times(layer.Output, attended), add)
		normed = r.norm(x, layer.MLPNorm)
		up := times(layer.Up, normed)
		gated := mapped(times(layer.Gate, normed), func(i int, g float64) float64 { return g / (1 + math.Exp(-g)) * up[i] })
		x = mapped(times(layer.Down, gated), add)
	}
	r.position++
	return logSoftmax(times(r.weights.Head, r.norm(x, r.weights.Norm)))
}

// agreeWithReference runs a sequence in random chunks. The tolerance allows for
// a few cached values that round the other way.
func agreeWithReference(t *testing.T, s setup, length int, tolerance float64) {
	t.Helper()
	random := seeded(uint64(length))
	tokens := randomTokens(random, length, s.shape.Vocab)
	ref := reference{setup: s, past: map[[2]int][]pastToken{}}
	var want []vector
	for _, token := range tokens {
		want = append(want, ref.feed(token))
	}
	for name, ops := range implementations {
		r := s.start(t, ops, 2, batch.Limits{Rows: 40, Sequences: 1, Context: length}, random)
		for seq := (&sequence{tokens: tokens}); seq.done < length; {
			chunk := r.next(seq, min(length-seq.done, 1+random.IntN(2)*random.IntN(40)))
			got, logProbs := r.step(chunk)[0], want[seq.done-1]
			if gap := math.Abs(float64(got.LogProb) - logProbs[got.Token]); !(gap <= tolerance) {
				t.Fatalf("%s, after %d tokens: log-probability %v, want %v", name, seq.done, got.LogProb, logProbs[got.Token])
			}
			if scores := drawScores(logProbs, chunk.Temperature, chunk.Seed); scores[got.Token] < slices.Max(scores)-2*tolerance {
				t.Fatalf("%s, after %d tokens: drew %d, want %d", name, seq.done, got.Token, slices.Index(scores, slices.Max(scores)))
			}
		}
	}
}

func drawScores(logits vector, temperature float32, seed uint32) vector {
	if temperature == 0 {
		return logits
	}
	return mapped(logits, func(i int, v float64) float64 {
		return v/float64(temperature) - math.Log(-math.Log(float64(batch.Noise(seed, uint32(i)))))
	})
}

func TestExactCacheMatchesReferenceInAnyShape(t *testing.T) {
	exact := pairOf(builtIn(t), "f16", "f16")
	for i, c := range []struct {
		shape  *model.Shape
		length int
	}{
		{newShape(2, 32, 64, 4, 2, 16, 64), 70},
		{newShape(3, 27, 35, 7, 1, 6, 51), 50},
		{newShape(2, 5, 3, 1, 1, 2, 3), 20},
		{newShape(1, 19, 275, 2, 2, 150, 17), 35},
		{newShape(2, 16, 16, 2, 1, 10, 30), 2*spanTokens + 30},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) { agreeWithReference(t, newSetup(c.shape, exact, seeded(uint64(i))), c.length, 2e-3) })
	}
}

// One layer keeps rounding from reaching a later layer's keys, where it could
// tip a choice of entry.
func TestEveryFormatMatchesReference(t *testing.T) {
	for i, formats := range formatPairs(t) {
		t.Run(formats.String(), func(t *testing.T) {
			headDim := []int{32, 24, 20, 36}[i%4]
			agreeWithReference(t, newSetup(newShape(1, 24, 16, 4, 2, headDim, 40), formats, seeded(uint64(i))), 130, 2e-3)
		})
	}
}

func TestZeroAndHugeVectorsMatchReference(t *testing.T) {
	lib := builtIn(t)
	for _, formats := range []formatPair{pairOf(lib, "f16", "f16"), pairOf(lib, "vq4", "tq3")} {
		s := newSetup(newShape(1, 16, 16, 2, 1, 16, 8), formats, seeded(3))
		// Token 0 has zero keys and values, and the values of the others saturate.
		clear(s.weights.Embedding.Data[:s.shape.Hidden*s.weights.Embedding.DType.Size()])
		value := &s.weights.Layers[0].Value
		var huge []float32
		for row := range value.Rows {
			for _, v := range rowOf(*value, row) {
				huge = append(huge, float32(v*3e5))
			}
		}
		value.DType = model.F32
		value.Data, _ = binary.Append(nil, binary.LittleEndian, huge)
		agreeWithReference(t, s, 100, 2e-3)
	}
}
