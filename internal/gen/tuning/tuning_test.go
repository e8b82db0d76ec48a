package tuning

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/spec"
)

const sample = "# Choices of `kerfc tune`. Give this file to `kerfc build --tuning`.\n" + `version: 1
device: "GPU: \"one\" #2"
decoder:
  - weight_bits: 8
    tiles:
      - {method: stream, rows: 8, outputs: 32, warps: 4, stages: 5}
      - {method: staged, rows: 64, outputs: 128, warps: 4, stages: 3}
      - {method: warpgroup, rows: 64, outputs: 128, warps: 4, stages: 4}
attention:
  - {head_dim: 64, group: 2, keys: "null", values: vq3.5, page_tokens: 32, decode_warps: 8}
  - {head_dim: 128, group: 4, keys: vq4, values: f16, page_tokens: 16, decode_warps: 12}
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesAsSavedReadAlike(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tuning.yaml")
	for name, text := range map[string]string{
		"clean":        sample,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"blank lines":  "\n---\n" + strings.ReplaceAll(sample, "\n", " \n\t\n"),
	} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		f, err := Load(path)
		must(t, err)
		warps, _ := f.Warps(Cache{128, 4, "vq4", "f16", 16})
		if f.Device != `GPU: "one" #2` || warps != 12 || f.Tiles(dense.Plain(8))[0].String() != "stream8x32_w4_s5" {
			t.Errorf("%s: read as\n%s", name, f)
		}
		must(t, f.Save(path))
		if saved, err := os.ReadFile(path); string(saved) != sample {
			t.Errorf("%s: saved as\n%s (%v)", name, saved, err)
		}
	}
}

func TestEachSlipIsOneProblem(t *testing.T) {
	const staged = "staged, rows: 64, outputs: 128, warps: 4, stages: 3"
	for _, c := range []struct{ from, to, want string }{
		{sample, "", "t:1:1: the tuning file is empty; write one with `kerfc tune"},
		{sample, "[1]", "t:1:1: a tuning file must be a mapping"},
		{sample, "version: 1\ndecoder: [{weights: bf16}]", "t:1:1: this is a spec, not a tuning file"},
		{sample, "version: 1\ndecoder: [{weight_bits: 4, tiles: 3}]", "t:2:35: tiles must be a list"},
		{sample, "version: 1\ndecoder: [{weight_bits: 4, tiles: []}]", "t:2:35: these tiles cannot serve"},
		{"version: 1", "version: 2\nnovelty: 1", "t:2:10: version is 2, and this Kerf reads version 1"},
		{"version: 1\n", "", `t:2:1: a tuning file needs "version"`},
		{"stages: 5", "stage: 5", `t:7:58: unknown key "stage" in a tile; did you mean "stages"?`},
		{", stages: 5", "", `t:7:9: a tile needs "stages"`},
		{"stages: 5", "stages: 1", "t:7:9: this tile cannot be built: a ring has 2 to 16 stages"},
		{"warps: 4, stages: 5", "warps: 2.5, stages: 5", "t:7:55: warps cannot be 2.5"},
		{"stream", "steam", `t:7:18: method "steam" is not supported`},
		{"weight_bits: 8", "weight_bits: 6", "t:5:18: weight_bits cannot be 6; use 16, 8 or 4"},
		{"weight_bits: 8", "scheme: w8a8-fp9", `t:5:13: scheme "w8a8-fp9" is not supported`},
		{"weight_bits: 8", "weight_bits: 8\n    scheme: w8a8-fp8", "t:5:18: weight_bits cannot be 8; remove it"},
		{"stream", "piped", "t:7:9: this tile cannot be built: a piped tile cannot expand codes"},
		{"warpgroup", "staged", "t:9:9: an earlier tile serves up to 64 rows too"},
		{staged, "stream, rows: 16, outputs: 32, warps: 4, stages: 3", "t:7:7: these tiles cannot serve every row count on every GPU"},
		{staged, "staged, rows: 64, outputs: 128, warps: 4, stages: 12", "t:7:7: these tiles cannot serve every row count on every GPU"},
		{staged, "staged, rows: 16, outputs: 64, warps: 4, stages: 3}\n      - {method: stream, rows: 32, outputs: 32, warps: 4, stages: 3",
			"t:7:7: these tiles cannot serve every row count on every GPU"},
		{sample, "version: 1\ndecoder: [{weight_bits: 16, tiles: [{method: piped, rows: 32, outputs: 32, warps: 4, stages: 2},\n" +
			"  {method: staged, rows: 32, outputs: 64, warps: 2, stages: 2}]}]", "t:2:36: these tiles cannot serve"},
		{"decode_warps: 8", "decode_warps: 10", "decode_warps cannot be 10; use a multiple of 4 from 8 to 32"},
		{"keys: vq4", "keys: [vq4]", "t:12:37: keys cannot be a list"},
		{`64, group: 2, keys: "null", values: vq3.5, page_tokens: 32`, "128, group: 4, keys: vq4, values: f16, page_tokens: 16",
			"t:12:5: the entry at t:11:5 is for vq4/f16 at head dim 128"},
	} {
		_, err := parse("t", strings.Replace(sample, c.from, c.to, 1))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\nt:") {
			t.Errorf("with %q: got %v, want only %q", c.to, err, c.want)
		}
	}
}

func TestUnmatchedEntriesAreNamed(t *testing.T) {
	f, err := parse("t", sample)
	must(t, err)
	s, err := spec.Parse("s", []byte("version: 1\ndecoder: [{weights: int4}]\nattention: [{head_dim: 128, group: 4, keys: vq4, values: f16, window: 9}]"))
	must(t, err)
	const want = "t:5:5: no decoder has 8-bit weights; it has no effect on these specs\n" +
		"  5 |   - weight_bits: 8\n    |     ^\n" +
		"t:11:5: no attention entry has null/vq3.5 at head dim 64, group 2 and 32 tokens a page; it has no effect on these specs"
	if got := f.Unmatched(s); got == nil || !strings.HasPrefix(got.Error(), want) || strings.Count(got.Error(), "^") != 2 {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestChoicesComeBeforeTheirBase(t *testing.T) {
	base, err := parse("t", sample)
	must(t, err)
	first, second := Cache{128, 4, "vq4", "f16", 16}, Cache{64, 2, "null", "vq3.5", 32}
	var f File
	f.SetWarps(first, 24)
	all := f.Over(base)
	if all.warps[first] != 24 || all.warps[second] != 8 || base.warps[first] != 12 || len(f.warps) != 1 ||
		len(all.Tiles(dense.Plain(8))) != 3 || !slices.Equal(all.Tiles(dense.Plain(4)), dense.DefaultTiles(dense.Plain(4))) {
		t.Errorf("got\n%s", all)
	}
}

func TestShippedChoicesAreForShippedKernels(t *testing.T) {
	f, err := Shipped()
	must(t, err)
	s, err := spec.Shipped()
	must(t, err)
	must(t, f.Unmatched(s))
}

func TestTheCompilersOwnTilesCanBeSaved(t *testing.T) {
	var f File
	for _, bits := range []int{16, 8, 4} {
		f.SetTiles(dense.Plain(bits), dense.DefaultTiles(dense.Plain(bits)))
	}
	must(t, f.Save(filepath.Join(t.TempDir(), "tuning.yaml")))
}
