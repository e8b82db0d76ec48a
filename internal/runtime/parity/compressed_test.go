package parity

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

// eagerPlan compresses each page once it is full, so that a fixture's tokens and its window reach compressed ones.
const eagerPlan = `version: 1
sink: 0
recent: 0
keys: vq4
values: vq4
`

// A GPU rounds to bf16 before it compresses, which changes some codes. So it is held to
// losing as much as the CPU does, and to being nearer the CPU than independent losses would be.
func TestCompressedCachesAgreeWithTheCPU(t *testing.T) {
	plan := filepath.Join(t.TempDir(), "plan.yaml")
	must(t, os.WriteFile(plan, []byte(eagerPlan), 0o600))
	for _, d := range devices[1:] {
		for _, f := range fixtures(t) {
			t.Run(d.name+"/"+f.name, func(t *testing.T) {
				if d.name == simulator && !*simulateAll {
					t.Skip("needs -simulate")
				}
				got, want := f.compressedLogits(t, d.options(t, &f), plan), f.compressedLogits(t, onCPU(t, &f), plan)
				exact := slices.Concat(f.Cases[0].Logits[kernel.TileTokens:]...)
				loss, cpuLoss, apart := rmsDistance(got, exact), rmsDistance(want, exact), rmsDistance(got, want)
				t.Logf("loses %.4f, the CPU %.4f, and they are %.4f apart", loss, cpuLoss, apart)
				if !(loss < 1.5*cpuLoss && apart < cpuLoss) {
					t.Fail()
				}
			})
		}
	}
}

// compressedLogits returns those of the tokens after the first page.
func (f *fixture) compressedLogits(t *testing.T, options engine.Options, plan string) (all []float32) {
	t.Helper()
	tokens := f.Cases[0].Tokens
	options.Model, options.KV, options.Limits = f.folder, plan, batch.Limits{Rows: 11, Sequences: 1, Context: len(tokens)}
	m, err := engine.Open(t.Context(), options)
	must(t, err)
	e, err := m.Start(t.Context(), nil)
	must(t, err)
	defer func() { must(t, e.Close()) }()
	_, err = e.ScoreGiven(t.Context(), tokens, nil, func(position int, logits []float32) error {
		if position >= kernel.TileTokens {
			all = append(all, logits...)
		}
		return nil
	})
	must(t, err)
	return all
}

func rmsDistance(a, b []float32) float64 {
	sum := 0.0
	for i := range a {
		sum += math.Pow(float64(a[i]-b[i]), 2)
	}
	return math.Sqrt(sum / float64(len(a)))
}
