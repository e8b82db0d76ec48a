package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
)

// outcome is the bits of a draw, and of the whole distribution that it came from.
type outcome struct {
	sampled      batch.Sampled
	distribution []uint32
}

func (r *rig) outcome(sampled []batch.Sampled, i int) outcome {
	o := outcome{sampled: sampled[i]}
	for _, v := range r.logits.Row(i, r.shape.Vocab) {
		o.distribution = append(o.distribution, math.Float32bits(v))
	}
	return o
}

// decodeAlone returns the outcome after each token, from one thread and one token a step.
func decodeAlone(t *testing.T, s setup, ops vec.Ops, tokens []int32) (outcomes []outcome) {
	t.Helper()
	r := s.start(t, ops, 1, batch.Limits{Rows: 1, Sequences: 1, Context: len(tokens)}, seeded(0))
	for seq := (&sequence{tokens: tokens}); seq.done < len(tokens); {
		outcomes = append(outcomes, r.outcome(r.step(r.next(seq, 1)), 0))
	}
	return outcomes
}

func checkRandomSchedule(t *testing.T, s setup, ops vec.Ops, threads int, prompts [][]int32, want [][]outcome, random *rand.Rand) {
	t.Helper()
	const longestChunk = 90
	limits := batch.Limits{Rows: longestChunk * len(prompts), Sequences: len(prompts), Context: len(prompts[0])}
	r := s.start(t, ops, threads, limits, random)
	sequences := make([]sequence, len(prompts))
	for i := range sequences {
		sequences[i].tokens = prompts[i]
	}
	for slices.ContainsFunc(sequences, func(s sequence) bool { return s.done < len(s.tokens) }) {
		var chunks []batch.Chunk
		var owners []int
		for _, i := range random.Perm(len(prompts)) {
			longest := []int{0, 1, 1, 1, 7, 20, longestChunk}[random.IntN(7)]
			if count := min(random.IntN(longest+1), len(prompts[i])-sequences[i].done); count > 0 {
				chunks, owners = append(chunks, r.next(&sequences[i], count)), append(owners, i)
			}
		}
		sampled := r.step(chunks...)
		for c, i := range owners {
			got, want := r.outcome(sampled, c), want[i][sequences[i].done-1]
			if got.sampled != want.sampled || !slices.Equal(got.distribution, want.distribution) {
				t.Fatalf("%d threads, sequence %d after %d tokens: got %v, want %v", threads, i, sequences[i].done, got, want)
			}
		}
	}
}

func TestResultsDependOnTokensAlone(t *testing.T) {
	for name, ops := range implementations {
		for i, formats := range formatPairs(t) {
			t.Run(name+"/"+formats.String(), func(t *testing.T) {
				random := seeded(uint64(i))
				kvHeads := 1 + random.IntN(2)
				shape := newShape(2, 9+random.IntN(40), 1+random.IntN(70), kvHeads*(1+i%7), kvHeads, 4*(1+random.IntN(6)), 2+random.IntN(60))
				s := newSetup(shape, formats, random)
				longest := spanTokens*(1+i%2) + 60
				if name == "portable" && i%5 != 0 {
					longest = 110 // these loops are slow, and spans do not depend on the format
				}
				var prompts [][]int32
				var want [][]outcome
				for _, length := range []int{longest, 70, 17} {
					prompts = append(prompts, randomTokens(random, length, shape.Vocab))
					want = append(want, decodeAlone(t, s, ops, prompts[len(prompts)-1]))
				}
				for _, threads := range []int{1 + i%2, 3 + i%5} {
					checkRandomSchedule(t, s, ops, threads, prompts, want, random)
				}
			})
		}
	}
}

func TestMoreDrawsThanLogitRows(t *testing.T) {
	const count = logitRows + 5
	random := seeded(1)
	s := newSetup(newShape(1, 16, 16, 2, 1, 8, 100), pairOf(builtIn(t), "f16", "f16"), random)
	r := s.start(t, vec.Native(), 2, batch.Limits{Rows: 2 * count, Sequences: count, Context: 2}, random)
	var chunks []batch.Chunk
	var want []batch.Sampled
	for i := range count {
		chunk := r.next(&sequence{tokens: randomTokens(random, 2, 100)}, 2)
		chunk.Sample = i != 3
		chunks, want = append(chunks, chunk), append(want, r.step(chunk)...)
	}
	if got := r.step(chunks...); len(got) != count-1 || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
