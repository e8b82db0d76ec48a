package eval

import "math"

// Quality compares a cache's predictions with those of the exact cache.
type Quality struct {
	// Tokens is the number of predictions.
	Tokens          int     `json:"tokens"`
	Perplexity      float64 `json:"perplexity"`
	ExactPerplexity float64 `json:"exact_perplexity"`
	// Rise is Perplexity/ExactPerplexity - 1, and RiseError its standard error,
	// taking the tokens as independent.
	Rise      float64 `json:"rise"`
	RiseError float64 `json:"rise_error"`
	// KL is the mean of KL(exact ‖ this), in nats, and KLError its standard error, likewise.
	KL      float64 `json:"kl"`
	KLError float64 `json:"kl_error"`
	// Top1 is the share of predictions with the same likeliest token.
	Top1 float64 `json:"top1"`
}

// tally holds sums over predictions. A gap is the surprise less the exact cache's.
type tally struct {
	tokens, agreed                                  int
	exactSurprise, gap, squaredGap, kld, squaredKLD float64
}

func compareRow(exact, other *distribution, next int32) tally {
	t := tally{tokens: 1, exactSurprise: exact.surprise(next), kld: exact.divergence(other)}
	t.gap = other.surprise(next) - t.exactSurprise
	t.squaredGap, t.squaredKLD = t.gap*t.gap, t.kld*t.kld
	if exact.likeliest == other.likeliest {
		t.agreed = 1
	}
	return t
}

func (t *tally) add(other tally) {
	t.tokens += other.tokens
	t.agreed += other.agreed
	t.exactSurprise += other.exactSurprise
	t.gap += other.gap
	t.squaredGap += other.squaredGap
	t.kld += other.kld
	t.squaredKLD += other.squaredKLD
}

func (t *tally) quality() Quality {
	n := float64(max(t.tokens, 1))
	gap, kld := t.gap/n, t.kld/n
	return Quality{
		Tokens:          t.tokens,
		Perplexity:      math.Exp(t.exactSurprise/n + gap),
		ExactPerplexity: math.Exp(t.exactSurprise / n),
		Rise:            math.Expm1(gap),
		RiseError:       math.Exp(gap) * math.Sqrt(max(t.squaredGap/n-gap*gap, 0)/n),
		KL:              max(kld, 0),
		KLError:         math.Sqrt(max(t.squaredKLD/n-kld*kld, 0) / n),
		Top1:            float64(t.agreed) / n,
	}
}
