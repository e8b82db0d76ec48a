package eval

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/pages"
)

func softmax(logits []float32) []float64 {
	p := make([]float64, len(logits))
	for i, x := range logits {
		p[i] = float64(x)
	}
	total := floats.LogSumExp(p)
	for i := range p {
		p[i] = math.Exp(p[i] - total)
	}
	return p
}

func TestRowsAgreeWithFloat64(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, vocab := range []int{2, 29, 49157} {
		for _, noise := range []float64{0, 0.01, 3} {
			a, b := make([]float32, vocab), make([]float32, vocab)
			for i := range a {
				a[i] = float32(100 + 4*random.NormFloat64())
				b[i] = a[i] + float32(noise*random.NormFloat64())
			}
			var exact, other distribution
			if err := errors.Join(exact.set(a), other.set(b)); err != nil {
				t.Fatal(err)
			}
			row, p, q := compareRow(&exact, &other, 1), softmax(a), softmax(b)
			got := row.quality()
			if kl := stat.KullbackLeibler(p, q); math.Abs(got.KL-kl) > 2e-7+1e-5*kl {
				t.Errorf("%d logits, noise %g: KL %g, want %g", vocab, noise, got.KL, kl)
			}
			if math.Abs(got.ExactPerplexity*p[1]-1) > 1e-5 || math.Abs(got.Perplexity*q[1]-1) > 1e-5 {
				t.Errorf("%d logits, noise %g: got %+v for probabilities %g and %g", vocab, noise, got, p[1], q[1])
			}
			if agree := floats.MaxIdx(p) == floats.MaxIdx(q); agree != (got.Top1 == 1) {
				t.Errorf("%d logits, noise %g: top-1 is %g", vocab, noise, got.Top1)
			}
		}
	}
}

func TestLogitsThatAreNotFinite(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		if err := new(distribution).set([]float32{1, float32(bad), 2}); !errors.Is(err, engine.ErrNotFinite) {
			t.Errorf("%g gave %v", bad, err)
		}
	}
}

// byteEncoder frames a text's bytes with -1 and -2.
type byteEncoder struct{}

func (byteEncoder) Encode(text string, addSpecial bool) ([]int32, error) {
	if tokens := []int32(text); addSpecial {
		return slices.Concat([]int32{-1}, tokens, []int32{-2}), nil
	}
	return []int32(text), nil
}

func cutFile(t *testing.T, content string, cut Cut) ([][]int32, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "book.txt")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	return text.Windows(byteEncoder{}, cut)
}

func TestWindows(t *testing.T) {
	for _, c := range []struct {
		content string
		cut     Cut
		want    [][]int32
	}{
		{"a\nbcd", Cut{Context: 3, Most: 8}, [][]int32{{-1, 'a', '\n'}, {-1, 'b', 'c'}}},
		{"\ufeffa\r\nbcd", Cut{Context: 3, Most: 8}, [][]int32{{-1, 'a', '\n'}, {-1, 'b', 'c'}}},
		{"a" + strings.Repeat("é", 1000), Cut{Context: 3, Most: 1}, [][]int32{{-1, 'a', 'é'}}},
		{"abc\n \n", Cut{DefaultContext: 100, Most: math.MaxInt}, [][]int32{{-1, 'a', 'b', 'c'}}},
	} {
		if got, err := cutFile(t, c.content, c.cut); err != nil || !cmp.Equal(got, c.want) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	for content, want := range map[string]string{"\ufeff\r\n": "has no text", "abcde": "has 5 tokens, too few for 3 × 3", "a\xffb": "not valid UTF-8"} {
		if _, err := cutFile(t, content, Cut{Context: 3, Least: 3, Most: 3}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
	}
}

func TestCheckContextAgreesWithTheGeometry(t *testing.T) {
	g := pages.Geometry{PageTokens: 16, SinkPages: 1, RecentPages: 2, TierPages: [2]int{3, 1}}
	for g.Tiers = 1; g.Tiers <= pages.MaxTiers; g.Tiers++ {
		for context := 2; context < 200; context++ {
			if first, end := g.TierRange(g.Tiers-1, context-2); (first < end) != (CheckContext(g, context) == nil) {
				t.Errorf("%d tiers, context %d: the last prediction reads pages %d to %d", g.Tiers, context, first, end)
			}
		}
	}
}
