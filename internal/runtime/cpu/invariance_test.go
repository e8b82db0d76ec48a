package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/vec"
)

// outcome is a draw, and the logits that it came from.
type outcome struct {
	sampled batch.Sampled
	logits  []float32
}

// decodeAlone returns the outcome after each token, from one thread and one token a step.
func decodeAlone(t *testing.T, s setup, ops vec.Ops, tokens []int32) []outcome {
	t.Helper()
	return decodeSequence(t, s, ops, sequence{tokens: tokens})
}

func decodeSequence(t *testing.T, s setup, ops vec.Ops, seq sequence) (outcomes []outcome) {
	t.Helper()
	r := s.start(t, ops, 1, batch.Limits{Rows: 1, Sequences: 1, Context: len(seq.tokens)}, seeded(0))
	for seq.done < len(seq.tokens) {
		outcomes = append(outcomes, outcome{r.step(r.next(&seq, 1))[0], r.logitsOf(0, 1)[0]})
	}
	return outcomes
}

func checkRandomSchedule(t *testing.T, s setup, ops vec.Ops, threads int, prompts [][]int32, want [][]outcome, random *rand.Rand) {
	t.Helper()
	sequences := make([]sequence, len(prompts))
	for i := range sequences {
		sequences[i].tokens = prompts[i]
	}
	checkSequences(t, s, ops, threads, sequences, want, random)
}

func checkSequences(t *testing.T, s setup, ops vec.Ops, threads int, sequences []sequence, want [][]outcome, random *rand.Rand) {
	t.Helper()
	const longestChunk = 90
	limits := batch.Limits{Rows: longestChunk * len(sequences), Sequences: len(sequences), Context: len(sequences[0].tokens)}
	r := s.start(t, ops, threads, limits, random)
	for slices.ContainsFunc(sequences, func(s sequence) bool { return s.done < len(s.tokens) }) {
		var chunks []batch.Chunk
		var owners []int
		for _, i := range random.Perm(len(sequences)) {
			longest := []int{0, 1, 1, 1, 7, 20, longestChunk}[random.IntN(7)]
			if count := min(random.IntN(longest+1), len(sequences[i].tokens)-sequences[i].done); count > 0 {
				chunks, owners = append(chunks, r.next(&sequences[i], count)), append(owners, i)
			}
		}
		sampled, first := r.step(chunks...), 0
		for c, i := range owners {
			for row, logits := range r.logitsOf(first, len(chunks[c].Tokens)) {
				if position := chunks[c].Start + row; !slices.Equal(logits, want[i][position].logits) {
					t.Fatalf("%d threads, sequence %d, position %d: got %v, want %v", threads, i, position, logits, want[i][position].logits)
				}
			}
			if want := want[i][sequences[i].done-1].sampled; sampled[c] != want {
				t.Fatalf("%d threads, sequence %d after %d tokens: drew %v, want %v", threads, i, sequences[i].done, sampled[c], want)
			}
			first += len(chunks[c].Tokens)
		}
	}
}

func TestResultsDependOnTokensAlone(t *testing.T) {
	eachRandomSetup(t, 32, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		longest := max(coldLength(s.plan.Geometry), 70)
		if _, slow := ops.(vec.Portable); !slow {
			longest = max(longest, oneOf(random, 1, 2)*spanTokens+60)
		}
		var prompts [][]int32
		var want [][]outcome
		for _, length := range []int{longest, 70, 17} {
			prompts = append(prompts, randomTokens(random, length, s.shape.Vocab))
			want = append(want, decodeAlone(t, s, ops, prompts[len(prompts)-1]))
		}
		for _, threads := range []int{1 + random.IntN(2), 3 + random.IntN(5)} {
			checkRandomSchedule(t, s, ops, threads, prompts, want, random)
		}
	})
}

func TestMoreDrawsThanLogitRows(t *testing.T) {
	const count = logitRows + 5
	random := seeded(1)
	s := newSetup(newShape(1, 16, 16, 2, 1, 8, 100), random, pairOf("f16", "f16"))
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
