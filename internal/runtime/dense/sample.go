package dense

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

// The sizes of one row's draw and of its result.
const (
	DrawBytes    = 8
	SampledBytes = 8
)

// AppendDraw appends one row's draw, as Sample reads it.
func AppendDraw(draws []byte, temperature float32, seed uint32) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(draws, math.Float32bits(temperature)), seed)
}

// SampledAt decodes one row of what Sample wrote.
func SampledAt(results []byte, row int) batch.Sampled {
	words := binary.LittleEndian.Uint64(results[row*SampledBytes:])
	return batch.Sampled{Token: int32(words), LogProb: math.Float32frombits(uint32(words >> 32))}
}

// LogitStride is the length of a row of logits: the Outputs of a head with vocab rows.
func LogitStride(vocab int) int { return roundUp(vocab, laneOutputs) }

func (k *Kernels) parts(vocab int) int { return ceilDiv(vocab, k.sampleParts.Constants["part_tokens"]) }

// SampleScratchBytes is the scratch memory that Sample needs.
func (k *Kernels) SampleScratchBytes(rows, vocab int) int64 {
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
