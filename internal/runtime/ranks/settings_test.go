package ranks

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
)

var usual = []int{1, 2, 4, 8, 16}

func TestTheFourHighestRanksPlayTheParts(t *testing.T) {
	for _, c := range []struct {
		stored, ladder []int
		prompt, hot    int
	}{
		{usual, []int{4, 8, 16}, 8, 2},
		{[]int{8, 16, 32, 64, 128}, []int{32, 64, 128}, 64, 16},
		{[]int{3, 12}, []int{3, 3, 12}, 3, 3},
		{[]int{5}, []int{5, 5, 5}, 5, 5},
	} {
		want := Settings{Rank: slices.Max(c.stored), Ladder: c.ladder, Thresholds: []float32{1.2, 2.5}, PromptRank: c.prompt, HotRank: c.hot}
		if got, err := (Settings{}).For(c.stored); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("ranks %v give %+v and %v", c.stored, got, err)
		}
	}
	given := Settings{Rank: batch.AutoRank, Ladder: []int{3, 11}, Thresholds: []float32{0.5}, PromptRank: 16, HotRank: 1, LatencyBudget: 5}
	if got, err := given.For(usual); err != nil || !reflect.DeepEqual(got, given) || got.Rungs() != (batch.Ladder{{Rank: 3}, {Above: 0.5, Rank: 11}}) {
		t.Errorf("%+v became %+v and %v", given, got, err)
	}
}

func TestBadSettingsNameTheirFlag(t *testing.T) {
	for want, s := range map[string]Settings{
		"--rank is 17, and the model's ranks are 1 to 16": {Rank: 17},
		"--rank is -2":                  {Rank: -2},
		"--prompt-rank is -1":           {PromptRank: batch.AutoRank},
		"--hot-rank is 32":              {HotRank: 32},
		"--rank-ladder has 32":          {Ladder: []int{4, 8, 32}},
		"--rank-ladder has 9 ranks":     {Ladder: []int{1, 2, 3, 4, 5, 6, 7, 8, 9}},
		"--rank-ladder is [16 8 4]":     {Ladder: []int{16, 8, 4}},
		"--rank-ladder is [4 16], so":   {Ladder: []int{4, 16}},
		"--rank-thresholds needs 2":     {Thresholds: []float32{1}},
		"--rank-thresholds is [2.5 1]":  {Thresholds: []float32{2.5, 1}},
		"--rank-thresholds has NaN":     {Thresholds: []float32{1, float32(math.NaN())}},
		"--rank-thresholds has -1":      {Thresholds: []float32{-1, 1}},
		"--latency-budget is -1ns; it ": {LatencyBudget: -1},
	} {
		if _, err := s.For(usual); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		flag, _, _ := strings.Cut(want, " ")
		if _, err := s.For(nil); err == nil || !strings.HasPrefix(err.Error(), flag+" is given, and the model has no tensor trains") {
			t.Errorf("with no trains, %s gave %v", flag, err)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestParsing(t *testing.T) {
	auto, autoErr := ParseRank(" Auto")
	fixed, fixedErr := ParseRank("12")
	ladder, ladderErr := ParseLadder("4, 8,16")
	thresholds, thresholdsErr := ParseThresholds("1.2 2.5\r\n")
	if err := cmp.Or(autoErr, fixedErr, ladderErr, thresholdsErr); err != nil || auto != batch.AutoRank || fixed != 12 ||
		!slices.Equal(ladder, []int{4, 8, 16}) || !slices.Equal(thresholds, []float32{1.2, 2.5}) {
		t.Error(auto, fixed, ladder, thresholds, err)
	}
	for _, text := range []string{"", ",", "high", "4;8", "1e99"} {
		for want, err := range map[string]error{
			"neither auto": errorOf(ParseRank(text)), "list of ranks": errorOf(ParseLadder(text)), "list of entropies": errorOf(ParseThresholds(text)),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q gave %v, want %q", text, err, want)
			}
		}
	}
	for _, text := range []string{"0", "-1", "1.5"} {
		if errorOf(ParseRank(text)) == nil || errorOf(ParseLadder(text)) == nil {
			t.Errorf("%s passes for a rank", text)
		}
	}
}
