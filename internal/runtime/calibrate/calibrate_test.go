package calibrate

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
)

func leastByBruteForce(layers [][]offer, budget int) float64 {
	if budget < 0 {
		return math.Inf(1)
	}
	if len(layers) == 0 {
		return 0
	}
	least := math.Inf(1)
	for _, o := range layers[0] {
		least = min(least, o.kl+leastByBruteForce(layers[1:], budget-o.bytes))
	}
	return least
}

func TestAllocateIsOptimal(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		layers := make([][]offer, 1+random.IntN(5))
		for i := range layers {
			for range 1 + random.IntN(4) {
				layers[i] = append(layers[i], offer{1 + random.IntN(9), float64(random.IntN(100))})
			}
		}
		budget, total := random.IntN(8*len(layers)), offer{}
		choices := allocate(layers, budget)
		if choices == nil {
			total.kl = math.Inf(1)
		}
		for layer, choice := range choices {
			total = offer{total.bytes + layers[layer][choice].bytes, total.kl + layers[layer][choice].kl}
		}
		if want := leastByBruteForce(layers, budget); total.kl != want || total.bytes > budget {
			t.Fatalf("%v within %d: got %+v, want KL %g", layers, budget, total, want)
		}
	}
}

func TestMomentsSkipTheSinkOfEveryWindow(t *testing.T) {
	layer := model.Attention{Heads: 2, KVHeads: 1, HeadDim: 2, RopeFrequencies: []float32{0}}
	sink := slices.Repeat([]float32{1000}, 8)
	o := newObserver([]model.Attention{layer}, 2, 100, 2)
	for _, row := range [][]float32{{1, 0, 0, 2, 11, 3, 7, 8}, {1, 0, 0, 2, 9, -1, 5, 6}} {
		o.startWindow()
		o.observe(0, sink)
		o.observe(0, slices.Concat(sink, row))
	}
	want := kvplan.Calibration{{{Mean: []float32{10, 1}, Keys: []float32{1, 2, 2, 4}, Queries: []float32{0.5, 0, 0, 2}, Centres: []float32{1, 0, 0, 2}, Lengths: []float32{1, 2}}}}
	if diff := cmp.Diff(want, o.calibration()); diff != "" {
		t.Error(diff)
	}
	if values := o.layers[0].heads[0].sample.values; !slices.Equal(values, []float64{7, 8, 5, 6}) {
		t.Errorf("the sample's values are %v", values)
	}
}

// A constant key in a pair that turns once within the horizon has no mean over it,
// though it hardly moves within a window.
func TestMomentsCoverTheHorizon(t *testing.T) {
	const horizon, tokens = 1 << 20, 55 * runTokens
	layer := model.Attention{Heads: 1, KVHeads: 1, HeadDim: 4, RopeFrequencies: []float32{2 * math.Pi / horizon, 0}}
	o := newObserver([]model.Attention{layer}, 0, horizon, tokens)
	o.observe(0, slices.Repeat([]float32{1, 1, 0, 0}, 3*tokens))
	if diff := cmp.Diff([]float32{0, 1, 0, 0}, o.calibration()[0][0].Mean, cmpopts.EquateApprox(0, 0.03)); diff != "" {
		t.Error(diff)
	}
}

func TestKeysTurnAsTheLayerTurnsThem(t *testing.T) {
	head := []float64{1, 0, 5, 6}
	turn(head, &model.Attention{HeadDim: 4, RopeFrequencies: []float32{math.Pi / 2}, RopeScale: 2}, 1)
	if want := []float64{0, 2, 5, 6}; !cmp.Equal(head, want, cmpopts.EquateApprox(0, 1e-6)) {
		t.Errorf("got %v, want %v", head, want)
	}
}

// Channels 0 and 2 turn, as do 1 and 3. Channels 4 and 5 are a pair that does not.
func TestCentresAreTakenBeforeRope(t *testing.T) {
	o := newObserver([]model.Attention{{Heads: 1, KVHeads: 1, HeadDim: 6, RopeFrequencies: []float32{1, 0.5}}}, 0, 1000, 2)
	rest := make([]float32, 12)
	o.observe(0, slices.Concat([]float32{3, 0, 4, 1, 5, 12}, rest, []float32{-3, 0, 4, 3, 5, -12}, rest))
	if m := o.calibration()[0][0]; !slices.Equal(m.Centres, []float32{0, 0, 4, 2, 5, 0}) || !slices.Equal(m.Lengths, []float32{5, 2, 13}) {
		t.Errorf("the centres are %v, and the lengths %v", m.Centres, m.Lengths)
	}
}
