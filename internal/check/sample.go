package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// Sampler runs the kernels that draw tokens against a float64 reference. They
// run together, so they share one verdict.
func Sampler(dev kernel.Device, lib *kernel.Library, options Options) ([]Result, error) {
	kernels, err := sampler.Load(dev, lib)
	if err != nil {
		return nil, err
	}
	// The largest has more runs than a block has threads. The simulator gets few of its rows.
	const largest = 262144 + 259
	vocabs := []int{1, 7, 256, 2049, 9001, largest}
	if options.Long {
		vocabs = append(vocabs, 151936, 262144)
	}
	s := newSuite(dev)
	for _, vocab := range vocabs {
		s.run(fmt.Sprintf("%d tokens", vocab), lib.Sampler, func(c *testCase) {
			maker := drawMaker{random: rand.New(rand.NewPCG(options.Seed, uint64(vocab))), vocab: vocab} //nolint:gosec // repeatable test data
			if vocab == largest && !options.Long {
				maker.few()
			} else {
				maker.all()
			}
			checkDraws(c, kernels, maker.draws, options.Long)
		})
		if !s.results[lib.Sampler[0]].OK {
			break
		}
	}
	return s.list(), nil
}

func wantsEntropy(row int) bool { return row%3 != 2 }

func checkDraws(c *testCase, kernels *sampler.Kernels, draws []*draw, twice bool) {
	rows, vocab := len(draws), len(draws[0].logits)
	var logits, settings, edits []byte
	earlier := make([]byte, rows*sampler.ResultBytes)
	for row, d := range draws {
		// The padding would win every draw.
		for _, x := range slices.Concat(d.logits, slices.Repeat([]float64{math.MaxFloat32}, sampler.LogitStride(vocab)-vocab)) {
			logits = binary.LittleEndian.AppendUint32(logits, math.Float32bits(float32(x)))
		}
		source := rows - 1 - row
		binary.LittleEndian.PutUint32(earlier[source*sampler.ResultBytes:], uint32(d.latest))
		kernels.Entropy = wantsEntropy(row)
		settings, edits = kernels.AppendDraw(settings, edits, d.chunk(source), vocab)
	}
	out, scratch := c.output(len(earlier)), c.output(int(kernels.ScratchBytes(rows, vocab)))
	m := sampler.Buffers{Logits: c.input(logits), Draws: c.input(settings), Edits: c.input(edits), Results: out.Ptr, Scratch: scratch.Ptr}
	launch := func() []byte {
		c.do(func() error { return c.dev.Write(out.Ptr, earlier) })
		c.do(func() error { return kernels.Sample(m, rows, vocab) })
		return c.read(out)
	}
	results := launch()
	c.read(scratch)
	if twice && !bytes.Equal(results, launch()) {
		c.do(func() error { return errors.New("a second launch gave other results") })
	}
	for row, d := range draws {
		got := sampler.SampledAt(results, row)
		c.do(func() error {
			if err := errors.Join(d.checkToken(int(got.Token)), d.checkLikeliest(got.Top.List())); err != nil {
				return fmt.Errorf("row %d %w", row, err)
			}
			return nil
		})
		if c.err == nil {
			c.judge(row, d.logProbError(&got), 256*roundoffF32)
			c.judge(row, d.entropyError(got.Entropy, wantsEntropy(row)), 256*roundoffF32)
		}
	}
}
