package eval

import (
	"slices"
	"strings"
	"testing"
)

func TestNeedlesArePlantedEvenlyAndAskedLast(t *testing.T) {
	const needles, decode = 8, 50
	window := []int32(strings.Repeat("0123456789", 300))
	trials, err := Trials(byteEncoder{}, [][]int32{window, window}, decode, needles)
	must(t, err)
	if slices.Equal(trials[0].Tokens, trials[1].Tokens) {
		t.Error("two windows have the same needles")
	}
	trial := trials[0]
	prompt, questions := string(trial.Tokens[:trial.Prompt]), string(trial.Tokens[trial.Prompt+decode+1:])
	text := string(trial.Tokens[:trial.Prompt+decode+1])
	for _, a := range trial.answers {
		line := string(trial.Tokens[:a.end+2])
		line = line[strings.LastIndex(line[:a.end], "\n"):]
		if word := string(trial.Tokens[a.first+1 : a.end]); !slices.Contains(needleWords, word) || strings.Count(prompt, " "+word+".") != 1 {
			t.Errorf("%q is not one needle's answer", word)
		}
		if quarter := quarters * strings.Index(prompt, line) / len(prompt); quarter != a.quarter {
			t.Errorf("%q is in quarter %d, not %d", line, quarter, a.quarter)
		}
		text, questions = strings.Replace(text, line, "", 1), strings.TrimPrefix(questions, line)
	}
	if len(trial.answers) != needles || len(trial.Tokens) != len(window) || questions != "" || !strings.HasPrefix(string(window), text) {
		t.Errorf("the trial is not the window's text with %d needles: %q", needles, string(trial.Tokens))
	}
}

func TestANeedleIsFoundOnlyWithAllItsTokens(t *testing.T) {
	trials, err := Trials(byteEncoder{}, [][]int32{make([]int32, 1000)}, 10, 4)
	must(t, err)
	trial := &trials[0]
	var exact, other haystack
	for position, token := range trial.Tokens {
		exact.guess(trial, position, token)
		if a := trial.answers; position == a[0].first || position == a[2].end-1 || position == a[3].first-1 || position == a[3].end {
			token++
		}
		other.guess(trial, position, token)
	}
	want := Retrieval{Needles: 4, Found: 2, ExactFound: 4}
	want.FoundByDepth[trial.answers[1].quarter], want.FoundByDepth[trial.answers[3].quarter] = 1, 1
	if got := other.retrieval(&exact); *got != want {
		t.Errorf("got %+v, want %+v", *got, want)
	}
}

func TestThereAreWordsForEveryNeedle(t *testing.T) {
	if distinct := slices.Compact(slices.Sorted(slices.Values(needleWords))); len(distinct) != len(needleWords) || len(distinct) < 2*MaxNeedles {
		t.Errorf("%d words, of which %d differ", len(needleWords), len(distinct))
	}
}
