package gpu

import (
	"encoding/binary"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/sampler"
)

// inputs is where each of a step's lists starts. They travel in one copy, which begins with a draw for each sample.
type inputs struct {
	// picks has the row of each sample, and tokens the token of each row.
	picks, tokens int64
	// live is for experts: the number of rows before the padding.
	live int64
	// These are for trains.
	ladder, ranks, trainGroups int64
	// These are for adapters.
	slots, rowGroups, sampleGroups int64
	end                            int64
}

// layOut takes the size of a list of groups.
func (b *Backend) layOut(shape stepShape, groupsBytes func(rows, kinds int) int) (in inputs) {
	take := func(bytes int) int64 {
		start := in.end
		in.end += int64(bytes+7) &^ 7
		return start
	}
	take(shape.samples * sampler.DrawBytes)
	in.picks, in.tokens = take(4*shape.samples), take(4*shape.rows)
	if b.kernels.experts != nil {
		in.live = take(4)
	}
	if b.shape.TopRank() > 0 {
		in.ladder, in.ranks, in.trainGroups = take(lowrank.LadderBytes), take(4*shape.rows), take(groupsBytes(shape.rows, 1))
	}
	if kinds := b.adapters.kinds(); shape.reach != nowhere {
		in.slots, in.rowGroups, in.sampleGroups = take(4*shape.rows), take(groupsBytes(shape.rows, kinds)), take(groupsBytes(shape.samples, kinds))
	}
	return in
}

func (b *Backend) inputsOf(shape stepShape) inputs { return b.layOut(shape, lowrank.GroupsBytes) }

// mostInputBytes has room for the groups of Logits too.
func (b *Backend) mostInputBytes() int64 {
	return b.layOut(stepShape{stepSize: stepSize{b.limits.Rows, b.logitRows()}, demand: demand{reach: everywhere}}, lowrank.MaxGroupsBytes).end
}

// writeInputs pads with zeros: token 0 at rank 0, and a greedy draw from row 0.
func (b *Backend) writeInputs(step *batch.Step, shape stepShape) error {
	in := b.inputsOf(shape)
	data := b.inputs[:in.end]
	clear(data)
	edits := b.edits[:0]
	draws, picks, tokens := data[:0], data[in.picks:][:0], data[in.tokens:][:0]
	for i := range step.Chunks {
		chunk := &step.Chunks[i]
		tokens = appendWords(tokens, chunk.Tokens)
		if chunk.Sample {
			draws, edits = b.sampler.AppendDraw(draws, edits, chunk, b.shape.Vocab)
			picks = binary.LittleEndian.AppendUint32(picks, uint32(len(tokens)/4-1))
		}
	}
	if b.kernels.experts != nil {
		binary.LittleEndian.PutUint32(data[in.live:], uint32(len(tokens)/4))
	}
	if b.shape.TopRank() > 0 {
		b.putRanks(data, in, step, shape.rows)
	}
	if shape.reach != nowhere {
		b.putSlots(data, in, step, shape.stepSize)
	}
	if len(edits) > 0 {
		if err := b.dev.Write(b.buffers.edits, edits); err != nil {
			return err
		}
	}
	return b.dev.Write(b.buffers.inputs, data)
}

func (b *Backend) putRanks(data []byte, in inputs, step *batch.Step, rows int) {
	lowrank.PutLadder(data[in.ladder:], &step.Ladder)
	ranks := data[in.ranks:][:0]
	for i := range step.Chunks {
		chunk := &step.Chunks[i]
		for j, token := range chunk.Tokens {
			rank := int32(b.shape.TopRank())
			if len(chunk.Ranks) > 0 {
				rank = chunk.Ranks[j]
			}
			if rank == batch.AutoRank {
				rank = token
			}
			ranks = binary.LittleEndian.AppendUint32(ranks, uint32(rank))
		}
	}
	a := &b.adapters
	clear(a.ofRow[:rows])
	a.grouper.Write(data[in.trainGroups:], a.ofRow[:rows], 1)
}

func (b *Backend) putSlots(data []byte, in inputs, step *batch.Step, size stepSize) {
	a := &b.adapters
	ofRow, ofSample := a.ofRow[:0], a.ofSample[:0]
	for i := range step.Chunks {
		chunk := &step.Chunks[i]
		for range chunk.Tokens {
			ofRow = append(ofRow, int32(chunk.Adapter-1))
		}
		if chunk.Sample {
			ofSample = append(ofSample, int32(chunk.Adapter-1))
		}
	}
	ofRow, ofSample = padSlots(ofRow, size.rows), padSlots(ofSample, size.samples)
	appendWords(data[in.slots:][:0], ofRow)
	a.grouper.Write(data[in.rowGroups:], ofRow, a.kinds())
	a.grouper.Write(data[in.sampleGroups:], ofSample, a.kinds())
}

func padSlots(slots []int32, length int) []int32 {
	for len(slots) < length {
		slots = append(slots, lowrank.NoSlot)
	}
	return slots
}

func appendWords(data []byte, words []int32) []byte {
	for _, word := range words {
		data = binary.LittleEndian.AppendUint32(data, uint32(word))
	}
	return data
}
