package parity

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// serveRagged returns the log-probabilities of three answers, whose tokens are fixed by a bias. One decodes
// while the others are read, one is a prefix hit, and one fills a page, so that it is pruned twice running.
func serveRagged(t *testing.T, options engine.Options, name, plan string, ranks int) (logProbs []float32) {
	t.Helper()
	options.Model, options.KV = filepath.Join("testdata", name), filepath.Join(t.TempDir(), "plan.yaml")
	must(t, os.WriteFile(options.KV, []byte("version: 1\nrecent: 0\n"+plan), 0o600))
	options.Limits, options.Parallel.Tensor = batch.Limits{Rows: 48, Sequences: 3, Context: 112}, ranks
	options.PrefixCache, options.KVMemory = true, 1<<20
	m, err := engine.Open(t.Context(), options)
	must(t, err)
	e, err := m.Start(t.Context(), nil)
	must(t, err)
	defer func() { must(t, e.Close()) }()

	var text []int32
	for i := range int32(95) {
		text = append(text, (i*i+i/7)%59)
	}
	var requests []batch.Request
	for i, prompt := range [][]int32{text[40:43], text, text[:83]} {
		sampling := batch.Sampling{Bias: map[int32]float32{int32(5 + i): batch.MaxBias}}
		requests = append(requests, batch.Request{Prompt: prompt, MaxTokens: 4, Sampling: sampling})
	}
	stream, err := e.Serve(engine.ServiceOptions{}).Submit(t.Context(), requests)
	must(t, err)
	answers := make([][]float32, len(requests))
	for {
		outputs, err := stream.Next()
		if errors.Is(err, io.EOF) {
			return slices.Concat(answers...)
		}
		must(t, err)
		for _, o := range outputs {
			answers[o.ID] = append(answers[o.ID], o.LogProb)
		}
	}
}

func TestTwoRanksSelectAndEvictAsOneDoes(t *testing.T) {
	f := &fixture{name: "llama3"}
	for _, method := range []string{"select: {tokens: 64}", "select: {tokens: 64, by: random}", "evict: {tokens: 64, every: 16, by: random}"} {
		one, two := serveRagged(t, onCPU(t, f), f.name, method, 1), serveRagged(t, onCPU(t, f), f.name, method, 2)
		if apart := rmsDistance(one, two); !(apart < 1e-3) {
			t.Errorf("%s: the log-probabilities are %g apart", method, apart)
		}
	}
}

const sparseTiers = "tiers: [{tokens: 16}, {keys: vq4, values: vq4}]\n"

var sparseCases = []struct {
	name, fixture, formats string
	ranks                  int
}{
	{"windows and borrowers", "gemma4-shared", "", 1},
	{"tiers and unlike heads", "llama3", sparseTiers + "overrides: [{layers: 0, heads: 1, keys: f16, values: f16}]\n", 1},
	{"two ranks", "llama3", "", 2},
}

func TestAServerSelectsAndEvictsAsOnTheCPU(t *testing.T) {
	for _, d := range devices[1:] {
		for _, c := range sparseCases {
			f := &fixture{name: c.fixture}
			for _, method := range []string{"select: {tokens: 64}", "evict: {tokens: 64, every: 16, by: random}"} {
				t.Run(d.name+"/"+c.name+"/"+method, func(t *testing.T) {
					if d.name == simulator && !*simulateAll {
						t.Skip("needs -simulate")
					}
					got := serveRagged(t, d.options(t, f), f.name, c.formats+method, c.ranks)
					want := serveRagged(t, onCPU(t, f), f.name, c.formats+method, c.ranks)
					dense := serveRagged(t, onCPU(t, f), f.name, c.formats, c.ranks)
					apart, change := rmsDistance(got, want), rmsDistance(dense, want)
					if t.Logf("%.4f apart, and %.4f from dense", apart, change); !(apart < change/3) {
						t.Error("the GPU is not much nearer to the CPU than the dense result is")
					}
				})
			}
		}
	}
}

func TestBudgetsThatCoverTheContextGiveTheDenseResult(t *testing.T) {
	f := &fixture{name: "llama3"}
	for _, d := range devices {
		t.Run(d.name, func(t *testing.T) {
			dense := serveRagged(t, d.options(t, f), f.name, sparseTiers, 1)
			for _, method := range []string{"select: {tokens: 112}", "select: {fraction: 1}", "evict: {tokens: 112, every: 16, by: random}"} {
				if got := serveRagged(t, d.options(t, f), f.name, sparseTiers+method, 1); !slices.Equal(got, dense) {
					t.Errorf("%s: the log-probabilities are %g from the dense ones", method, rmsDistance(got, dense))
				}
			}
		})
	}
}
