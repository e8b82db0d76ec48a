package spec_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/spec"
)

func TestDraftReadsBack(t *testing.T) {
	own := parse(t, `version: 1
formats:
  unused: {code: e4m3}
  "null": {code: table, bits: 2, scale: none}
  mine: {transform: hadamard, seed: 4294967295, basis: calibrated, rank: 48, code: codebook, bits: 1.25, dims: 4, scale: group,
    outliers: {channels: 16, code: f16}}
attention:
  - {head_dim: 80, group: 3, keys: mine, values: "null", page: {tokens: 64}, window: 512, softcap: 50, scale: 0.125}
  - {head_dim: 512, group: 32, keys: vq4, values: f16}
decoder: [{weights: bf16}]`)
	plain := spec.Need{HeadDim: 512, Group: 32, Keys: "vq4", Values: "f16", PageTokens: 16}
	text, err := own.Draft([]spec.Need{
		{HeadDim: 80, Group: 3, Keys: "mine", Values: "null", PageTokens: 64, Window: 512, SoftCap: 50, ScoreScale: 0.125},
		plain, plain,
	})
	if err != nil {
		t.Fatal(err)
	}
	got := parse(t, text)
	if diff := cmp.Diff(own.Attention, got.Attention); diff != "" {
		t.Error(diff)
	}
	if len(got.Formats) != builtInFormats+2 || len(got.Decoders) != 1 || strings.Count(text, "head_dim") != 2 {
		t.Errorf("the draft is\n%s", text)
	}
}

func TestDraftRefusesWhatNoSpecCanSay(t *testing.T) {
	builtIn := parse(t, "version: 1")
	for want, need := range map[string]spec.Need{
		"head dim is 72":     {HeadDim: 72, Group: 4, Keys: "f16", Values: "f16"},
		"33 query heads":     {HeadDim: 64, Group: 33, Keys: "f16", Values: "f16"},
		"no format is named": {HeadDim: 64, Group: 4, Keys: "f16", Values: "f16}\nx: y"},
		"softcap cannot be":  {HeadDim: 64, Group: 4, Keys: "f16", Values: "f16", SoftCap: 1e20},
	} {
		need.PageTokens = 16
		if _, err := builtIn.Draft([]spec.Need{need}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", need, err, want)
		}
	}
}
