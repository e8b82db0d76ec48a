// Package sampler launches the kernels that draw tokens, and packs their inputs.
package sampler

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	pairBytes = 8
	// ResultBytes is the size of one row's result, whose first word is the token.
	ResultBytes = EntropyOffset + pairBytes
	// EntropyOffset is where a result has its entropy.
	EntropyOffset = (1 + batch.MaxTopLogProbs) * pairBytes
)

// Kernels is the loaded kernels. Its methods allocate nothing, and a graph can capture Sample.
type Kernels struct {
	// Entropy has later draws report theirs.
	Entropy bool

	runs                            generated.SampleRuns
	pick                            generated.SamplePick
	partTokens, runTokens, runBytes int
}

// Load prepares the kernels.
func Load(dev kernel.Device, lib *kernel.Library) (k *Kernels, err error) {
	if len(lib.Sampler) == 0 {
		return nil, errors.New("no kernel folder has the sampler; run `kerfc build` on a spec with a decoder entry")
	}
	k = &Kernels{}
	if k.runs, err = generated.LoadSampleRuns(dev, lib, "sample_runs"); err != nil {
		return nil, err
	}
	if k.pick, err = generated.LoadSamplePick(dev, lib, "sample_pick"); err != nil {
		return nil, err
	}
	c := k.runs.Constants
	if k.partTokens, k.runTokens, k.runBytes = c["part_tokens"], c["run_tokens"], c["run_bytes"]; min(k.partTokens, k.runTokens, k.runBytes) <= 0 {
		return nil, errors.New("the manifest lacks the sampler's tile sizes; run `kerfc build` again")
	}
	return k, nil
}

// LogitStride is the length of a row of logits.
func LogitStride(vocab int) int { return intmath.RoundUp(vocab, 4) }

// ScratchBytes is the scratch memory that Sample needs.
func (k *Kernels) ScratchBytes(rows, vocab int) int64 {
	return int64(rows) * int64(intmath.CeilDiv(vocab, k.runTokens)*k.runBytes)
}

// Buffers is the device memory of a launch.
type Buffers struct {
	// Logits is f32 [rows][LogitStride(vocab)], and is only read.
	Logits kernel.Ptr
	// Draws, aligned to 16 bytes, and Edits are what AppendDraw made.
	Draws, Edits kernel.Ptr
	// Results must still hold those of the last step, if a row has a token in flight.
	Results kernel.Ptr
	Scratch kernel.Ptr
}

// Sample draws a token from each row of logits. It is below vocab whatever they hold.
func (k *Kernels) Sample(m Buffers, rows, vocab int) error {
	err := k.runs.Launch(kernel.Grid{X: rows, Y: intmath.CeilDiv(vocab, k.partTokens)}, generated.SampleRunsArgs{
		Results: m.Results, Scratch: m.Scratch, Logits: m.Logits, Draws: m.Draws, Vocab: int32(vocab), Edits: m.Edits,
	})
	if err != nil {
		return err
	}
	return k.pick.Launch(kernel.Grid{X: rows, Y: 2}, generated.SamplePickArgs{
		Results: m.Results, Scratch: m.Scratch, Logits: m.Logits, Draws: m.Draws, Vocab: int32(vocab),
	})
}

// SampledAt decodes one row of what Sample wrote.
func SampledAt(results []byte, row int) batch.Sampled {
	pair := func(i int) batch.Likely {
		words := binary.LittleEndian.Uint64(results[row*ResultBytes+i*pairBytes:])
		return batch.Likely{Token: int32(words), LogProb: math.Float32frombits(uint32(words >> 32))}
	}
	drawn := pair(0)
	s := batch.Sampled{Token: drawn.Token, LogProb: drawn.LogProb}
	s.Entropy = math.Float32frombits(binary.LittleEndian.Uint32(results[row*ResultBytes+EntropyOffset:]))
	for top := &s.Top; top.Count < batch.MaxTopLogProbs && pair(1+top.Count).Token >= 0; top.Count++ {
		top.Tokens[top.Count] = pair(1 + top.Count)
	}
	return s
}
