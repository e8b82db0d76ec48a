package sampler

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// DrawBytes is the size of one row's settings. Zeros are a greedy draw.
const DrawBytes = 48

// The flags of a draw.
const (
	filtered = 1 << iota
	edited
	wantsEntropy
)

// EditBytes is the most that AppendDraw adds to the edits of a step.
func (k *Kernels) EditBytes(limits batch.Limits, vocab int) int64 {
	words := intmath.CeilDiv(vocab, k.partTokens) + 1 + min(vocab, limits.Context) + 1 + 2*min(vocab, batch.MaxBiases)
	return 4 * int64(limits.Sequences) * int64(words)
}

// AppendDraw appends a chunk's settings to draws and, if it has a bias or penalties,
// their tokens to edits. The chunk must have passed CheckDraw.
func (k *Kernels) AppendDraw(draws, edits []byte, chunk *batch.Chunk, vocab int) (newDraws, newEdits []byte) {
	flags, start := uint32(0), uint32(len(edits)/4)
	if chunk.Filters(vocab) {
		flags |= filtered
	}
	if k.Entropy {
		flags |= wantsEntropy
	}
	if chunk.Edits() {
		flags, edits = flags|edited, k.appendEdits(edits, chunk, vocab)
	}
	inFlight := int32(-1)
	if last := chunk.Tokens[len(chunk.Tokens)-1]; last < 0 {
		inFlight = -1 - last
	}
	bits := math.Float32bits
	return appendWords(draws,
		bits(chunk.Temperature), chunk.Seed, flags, uint32(chunk.TopLogProbs),
		uint32(chunk.KeptCount(vocab)), bits(chunk.KeptShare()), bits(chunk.KeptGap()), start,
		bits(chunk.RepetitionFactor()), bits(chunk.Presence), bits(chunk.Frequency), uint32(inFlight)), edits
}

func (k *Kernels) appendEdits(edits []byte, chunk *batch.Chunk, vocab int) []byte {
	parts, history := intmath.CeilDiv(vocab, k.partTokens), chunk.History
	for part := range parts + 1 {
		before, _ := history.Find(int32(part * k.partTokens))
		edits = appendWords(edits, uint32(parts+1+before))
	}
	partTokens := uint32(k.partTokens)
	maxCount := math.MaxUint32 / partTokens
	for _, seen := range history {
		edits = binary.LittleEndian.AppendUint32(edits, uint32(seen.Token)%partTokens+min(uint32(seen.Count), maxCount)*partTokens)
	}
	edits = appendWords(edits, uint32(len(chunk.Bias)))
	for token, bias := range chunk.Bias {
		edits = appendWords(edits, uint32(token), math.Float32bits(bias))
	}
	return edits
}

func appendWords(data []byte, words ...uint32) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint32(data, word)
	}
	return data
}
