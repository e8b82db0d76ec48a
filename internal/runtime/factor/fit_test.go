package factor

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/runtime/model"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func gaussian(seed uint64, rows, cols int) matrix {
	random, m := rand.New(rand.NewPCG(seed, 0)), newMatrix(rows, cols)
	for i := range m.data {
		m.data[i] = float32(random.NormFloat64())
	}
	return m
}

// activations have a few strong directions and channels of uneven size, as a model's do.
func activations(tokens, channels int) matrix {
	x, sizes := product(gaussian(1, tokens, 6), gaussian(2, 6, channels)), gaussian(3, 1, channels)
	for i, noise := range gaussian(4, tokens, channels).data {
		x.data[i] = (x.data[i]/2 + noise) * float32(math.Exp(float64(sizes.data[i%channels])))
	}
	return x
}

func dense(m matrix) *mat.Dense {
	d := mat.NewDense(m.rows, m.cols, nil)
	d.Apply(func(i, j int, _ float64) float64 { return float64(m.row(i)[j]) }, d)
	return d
}

// reconstruct follows model.Train's formula, element by element.
func reconstruct(shape *model.TrainShape, cores []matrix, top, rank, rows, cols int) *mat.Dense {
	w := mat.NewDense(rows, cols, nil)
	w.Apply(func(o, i int, _ float64) float64 {
		state, outStride, inStride := []float64{1}, rows, cols
		for k, core := range cores {
			outStride, inStride = outStride/shape.Out[k], inStride/shape.In[k]
			at := (o/outStride%shape.Out[k]*shape.In[k] + i/inStride%shape.In[k]) * shape.CoreDims(k, top)[3]
			next := make([]float64, shape.CoreDims(k, rank)[3])
			for a, v := range state {
				for b := range next {
					next[b] += v * float64(core.row(a)[at+b])
				}
			}
			state = next
		}
		return state[0]
	}, w)
	return w
}

// resultErrors returns the squared error of the results on inputs x at each rank, as a share of the results.
func resultErrors(target, x matrix, shape *model.TrainShape, cores []matrix, ranks []int) (shares []float64) {
	var whole mat.Dense
	whole.Mul(dense(target), dense(x).T())
	for _, rank := range ranks {
		var gap mat.Dense
		gap.Mul(reconstruct(shape, cores, slices.Max(ranks), rank, target.rows, target.cols), dense(x).T())
		gap.Sub(&gap, &whole)
		shares = append(shares, math.Pow(gap.Norm(2)/whole.Norm(2), 2))
	}
	return shares
}

func TestMomentsAreTheMeanOuterProduct(t *testing.T) {
	x := activations(momentTokens+77, 45)
	narrower := x.general()
	narrower.Cols = 41
	got := moments(narrower)
	var want mat.Dense
	want.Mul(dense(x).T(), dense(x))
	want.Scale(1/float64(x.rows), &want)
	for i := range got.rows {
		for j, v := range got.row(i) {
			if gap := float64(v) - want.At(i, j); i != j && math.Abs(gap) > 1e-3 || i == j && (gap <= 0 || gap > 0.1) {
				t.Fatalf("moment %d, %d is %v, want %v", i, j, v, want.At(i, j))
			}
		}
	}
}

func TestEverySliceOfAPlainTrainIsOptimal(t *testing.T) {
	for _, size := range [][2]int{{150, 70}, {70, 150}, {12, 50}, {50, 7}} {
		target, x, ranks := gaussian(5, size[0], size[1]), activations(300, size[1]), []int{1, 2, 5, 16}
		cores, err := fitPlain(target, moments(x.general()), 16)
		must(t, err)
		var results mat.Dense
		results.Mul(dense(target), dense(x).T())
		var svd mat.SVD
		svd.Factorize(&results, mat.SVDNone)
		for i, got := range resultErrors(target, x, trainShape(size[0], size[1], 2, false), cores, ranks) {
			least := 0.0
			for _, value := range svd.Values(nil)[min(ranks[i], size[0]):] {
				least += math.Pow(value/results.Norm(2), 2)
			}
			if !(got <= 1.002*least+1e-9) {
				t.Errorf("%v at rank %d: the error is %v, and the SVD's %v", size, ranks[i], got, least)
			}
		}
	}
}

func TestChainBeatsUnweightedAndUnorderedFits(t *testing.T) {
	for _, count := range []int{3, 4} {
		target, x, ranks := gaussian(6, 48, 96), activations(400, 96), []int{1, 2, 4, 8}
		shape, c := trainShape(48, 96, count, true), moments(x.general())
		measure := func(cores []matrix, err error) []float64 {
			must(t, err)
			return resultErrors(target, x, shape, cores, ranks)
		}
		svd := func(energies []float32) []float64 {
			train, err := decompose(target, energies, shape, 8)
			must(t, err)
			return measure(train.cores, nil)
		}
		got, unordered := measure(fitChain(target, c, shape, ranks)), measure(fitChain(target, c, shape, []int{8}))
		unweighted, weighted := svd(slices.Repeat([]float32{1}, 96)), svd(c.diagonal())
		t.Logf("%d cores: nested %.3f, top rank only %.3f, weighted TT-SVD %.3f, TT-SVD %.3f", count, got, unordered, weighted, unweighted)
		// TT-SVD promises nothing of its lower slices.
		if top := len(ranks) - 1; !(weighted[top] < unweighted[top]) {
			t.Errorf("%d cores: the weights do not help TT-SVD", count)
		}
		for i, rank := range ranks {
			if !(got[i] < min(weighted[i], unweighted[i])) || rank < 8 && !(got[i] < unordered[i] && got[i+1] < got[i]) {
				t.Errorf("%d cores: rank %d is out of order", count, rank)
			}
		}
	}
}

func TestChainRecoversATrain(t *testing.T) {
	shape := &model.TrainShape{In: []int{2, 5, 3}, Out: []int{4, 1, 6}}
	original := []matrix{gaussian(1, 1, 8*3), gaussian(2, 3, 5*3), gaussian(3, 3, 18)}
	target, x := newFolding(shape).unfold(contract(original)[2]), activations(100, 30)
	// The top rank is more than the first bond can have.
	cores, err := fitChain(target, moments(x.general()), shape, []int{3, 12})
	must(t, err)
	if got := resultErrors(target, x, shape, cores, []int{3, 12}); !(slices.Max(got) < 1e-8) {
		t.Errorf("the errors are %v", got)
	}
}

func TestFitsOfZerosAndOfNaN(t *testing.T) {
	c, shape := moments(activations(50, 24).general()), trainShape(8, 24, 3, true)
	for name, fit := range map[string]func(target, c matrix) ([]matrix, error){
		"plain": func(target, c matrix) ([]matrix, error) { return fitPlain(target, c, 4) },
		"chain": func(target, c matrix) ([]matrix, error) { return fitChain(target, c, shape, []int{2, 4}) },
	} {
		for _, zeros := range [][2]matrix{{newMatrix(8, 24), c}, {gaussian(1, 8, 24), newMatrix(24, 24)}} {
			cores, err := fit(zeros[0], zeros[1])
			must(t, err)
			if slices.ContainsFunc(cores, func(core matrix) bool { return !(norm(core.data) < 100) }) {
				t.Errorf("%s: zeros give the cores %v", name, cores)
			}
		}
		damaged := gaussian(1, 8, 24)
		damaged.data[5] = float32(math.NaN())
		if _, err := fit(damaged, c); !errors.Is(err, errNotFinite) {
			t.Errorf("%s: NaN gives %v", name, err)
		}
	}
}

func TestBalancedModes(t *testing.T) {
	for size, want := range map[int][]int{576: {8, 8, 9}, 1536: {8, 12, 16}, 4096: {16, 16, 16}, 14336: {16, 28, 32}, 14: {1, 2, 7}, 97: {1, 1, 97}} {
		if got := balanced(size, 3); !slices.Equal(got, want) {
			t.Errorf("%d has the modes %v, want %v", size, got, want)
		}
	}
}
