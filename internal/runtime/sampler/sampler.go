// Package sampler launches the kernels that draw tokens.
package sampler

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

// The sizes of one row's draw and of its result, whose first word is the token.
const (
	DrawBytes   = 8
	ResultBytes = 8
)

// Kernels is the loaded kernels. Its methods only launch, so a graph can capture them.
type Kernels struct {
	sampleParts generated.SampleParts
	samplePick  generated.SamplePick
}

// Load prepares the kernels.
func Load(dev kernel.Device, lib *kernel.Library) (k *Kernels, err error) {
	if len(lib.Sampler) == 0 {
		return nil, errors.New("no kernel folder has the sampler; run `kerfc build` on a spec with a decoder entry")
	}
	k = &Kernels{}
	if k.sampleParts, err = generated.LoadSampleParts(dev, lib, "sample_parts"); err != nil {
		return nil, err
	}
	if k.samplePick, err = generated.LoadSamplePick(dev, lib, "sample_pick"); err != nil {
		return nil, err
	}
	return k, nil
}

func ceilDiv(x, y int) int { return (x + y - 1) / y }

// AppendDraw appends one row's draw, as Sample reads it.
func AppendDraw(draws []byte, chunk *batch.Chunk) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(draws, math.Float32bits(chunk.Temperature)), chunk.Seed)
}

// SampledAt decodes one row of what Sample wrote.
func SampledAt(results []byte, row int) batch.Sampled {
	words := binary.LittleEndian.Uint64(results[row*ResultBytes:])
	return batch.Sampled{Token: int32(words), LogProb: math.Float32frombits(uint32(words >> 32))}
}

// LogitStride is the length of a row of logits.
func LogitStride(vocab int) int { return ceilDiv(vocab, 4) * 4 }

func (k *Kernels) parts(vocab int) int { return ceilDiv(vocab, k.sampleParts.Constants["part_tokens"]) }

// ScratchBytes is the scratch memory that Sample needs.
func (k *Kernels) ScratchBytes(rows, vocab int) int64 {
	return int64(rows) * int64(k.parts(vocab)*k.sampleParts.Constants["summary_bytes"])
}

// Sample draws a token from each row of logits, f32 [rows][LogitStride(vocab)].
// The token is below vocab whatever the logits hold.
func (k *Kernels) Sample(out, logits, draws kernel.Ptr, rows, vocab int, scratch kernel.Ptr) error {
	parts, stride := k.parts(vocab), int32(LogitStride(vocab))
	err := k.sampleParts.Launch(kernel.Grid{X: rows, Y: parts},
		generated.SamplePartsArgs{Summaries: scratch, Logits: logits, Draws: draws, Vocab: int32(vocab), Stride: stride})
	if err != nil {
		return err
	}
	return k.samplePick.Launch(kernel.Grid{X: rows},
		generated.SamplePickArgs{Out: out, Summaries: scratch, Logits: logits, Parts: int32(parts), Stride: stride})
}
