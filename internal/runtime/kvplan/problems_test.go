package kvplan

import (
	"regexp"
	"slices"
	"testing"
)

func TestEveryProblemIsListedAtOnce(t *testing.T) {
	path := savePlan(t, `version: 1
snik: 16
keys: itn4
tiers: [{name: warm}, {values: int8}]
overrides: [{tier: wram, keys: f16}, {kyes: f16}]`)
	_, err := Flags{KV: path}.File(testLibrary())
	if err == nil {
		t.Fatal("the plan was accepted")
	}
	got := regexp.MustCompile(`(?m):\d+:\d+: [^;]*; [^;\n]*`).FindAllString(err.Error(), -1)
	want := []string{
		`:2:1: unknown key "snik" in a plan; did you mean "sink"?`,
		`:3:7: no format is named "itn4"; the nearest is "int4"`,
		":4:9: a tier before the last needs \"tokens\"; say how many it holds, such as `tokens: 1024`",
		`:5:20: no tier is named "wram"; did you mean "warm"?`,
		`:5:39: unknown key "kyes" in an override; did you mean "keys"?`,
	}
	if !slices.Equal(got, want) {
		t.Error(err)
	}
}
