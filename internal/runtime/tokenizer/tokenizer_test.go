package tokenizer

import (
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

var fixtures = flag.String("fixtures", "testdata", "a folder that scripts/tokenizer_fixtures.py wrote")

func load(t *testing.T, dir string) *Tokenizer {
	t.Helper()
	tokenizer, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func encode(t *testing.T, tokenizer *Tokenizer, text string, addSpecial bool) []int32 {
	t.Helper()
	ids, err := tokenizer.Encode(text, addSpecial)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func eachFixture(t *testing.T, test func(t *testing.T, dir string, tokenizer *Tokenizer)) {
	entries, err := os.ReadDir(*fixtures)
	if err != nil || len(entries) == 0 {
		t.Fatalf("no fixtures: %v", err)
	}
	for _, entry := range entries {
		dir := filepath.Join(*fixtures, entry.Name())
		t.Run(entry.Name(), func(t *testing.T) { test(t, dir, load(t, dir)) })
	}
}

func TestMatchesHuggingFace(t *testing.T) {
	eachFixture(t, func(t *testing.T, dir string, tokenizer *Tokenizer) {
		var want struct {
			Version, Size int
			Cases         []struct {
				Text             string
				IDs              []int32
				Decoded, Skipped string // of the ids with their frame
			}
		}
		text, _ := os.ReadFile(filepath.Join(dir, "cases.json"))
		if err := json.Unmarshal(text, &want); err != nil || want.Version != 1 || len(want.Cases) == 0 {
			t.Fatalf("cases.json: version %d, %v", want.Version, err)
		}
		if tokenizer.Size() != want.Size {
			t.Errorf("size %d, want %d", tokenizer.Size(), want.Size)
		}
		for _, c := range want.Cases {
			if got := encode(t, tokenizer, c.Text, false); !slices.Equal(got, c.IDs) {
				t.Errorf("%+q:\n got %v\nwant %v", c.Text, got, c.IDs)
				continue
			}
			framed := encode(t, tokenizer, c.Text, true)
			if got := tokenizer.Decode(framed, false); got != c.Decoded {
				t.Errorf("%+q decodes to %+q, want %+q", c.Text, got, c.Decoded)
			}
			if got := tokenizer.Decode(framed, true); got != c.Skipped {
				t.Errorf("%+q decodes to %+q without special tokens, want %+q", c.Text, got, c.Skipped)
			}
		}
	})
}

func TestStreamYieldsWholeCharactersAndContinuesItsPrompt(t *testing.T) {
	eachFixture(t, func(t *testing.T, _ string, tokenizer *Tokenizer) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, promptText := range []string{"", "The saw"} {
			prompt := encode(t, tokenizer, promptText, true)
			for range 100 {
				ids, stream := slices.Clone(prompt), tokenizer.NewStream(prompt)
				text := tokenizer.Decode(prompt, true)
				for range 12 {
					id := random.Int32N(int32(tokenizer.Size())+4) - 2 // Some ids have no token.
					part := stream.Next(id)
					if !utf8.ValidString(part) {
						t.Fatalf("after %v, id %d yields %q", ids, id, part)
					}
					ids, text = append(ids, id), text+part
				}
				if got, want := text+stream.Flush(), tokenizer.Decode(ids, true); got != want {
					t.Fatalf("%v: streamed %q, decoded %q", ids, got, want)
				}
			}
		}
	})
}

func TestStreamHoldsACharacterUntilItsLastByte(t *testing.T) {
	for name, cutShort := range map[string]string{"smollm": "\ufffd", "gemma": "\ufffd\ufffd"} {
		tokenizer := load(t, filepath.Join("testdata", name))
		ids, stream := encode(t, tokenizer, "😀", false), tokenizer.NewStream(nil)
		var parts []string
		for _, id := range slices.Concat(ids, ids[:2]) {
			parts = append(parts, stream.Next(id))
		}
		parts = append(parts, stream.Flush(), stream.Flush())
		if want := []string{"", "", "", "😀", "", "", cutShort, ""}; !slices.Equal(parts, want) {
			t.Errorf("%s: got %q, want %q", name, parts, want)
		}
	}
}

func TestStreamKeepsTheLeadingSpaceOnlyAfterText(t *testing.T) {
	tokenizer := load(t, "testdata/llama2")
	space, _ := tokenizer.ID("▁")
	for prompt, want := range map[string]string{"": "", "The": " "} {
		if got := tokenizer.NewStream(encode(t, tokenizer, prompt, true)).Next(space); got != want {
			t.Errorf("after %q: got %q, want %q", prompt, got, want)
		}
	}
}

func TestStreamYieldsOnlyTheSpecialTokensThatItKeeps(t *testing.T) {
	tokenizer, err := loadText(t, "{"+tinyModel+`}, "decoder": {"type": "ByteLevel"}, "added_tokens": [
		{"id": 3, "content": "<call>", "special": true}, {"id": 4, "content": "<end>", "special": true}]}`)
	if err != nil {
		t.Fatal(err)
	}
	stream := tokenizer.NewStream(nil)
	stream.Keep("<call>", "<absent>")
	if got := stream.Next(3) + stream.Next(2) + stream.Next(4); got != "<call>ab" {
		t.Errorf("got %q", got)
	}
}

func TestLongRunsRoundTrip(t *testing.T) {
	for _, name := range []string{"smollm", "llama3", "tekken", "llama2"} {
		tokenizer := load(t, filepath.Join("testdata", name))
		for _, unit := range []string{" ", "a", "A", " \n"} {
			text := "x" + strings.Repeat(unit, 100_000) + "1"
			if tokenizer.Decode(encode(t, tokenizer, text, false), false) != text {
				t.Errorf("%s: a run of %q changed", name, unit)
			}
		}
	}
}

func TestEncodeRefusesInvalidUTF8(t *testing.T) {
	if _, err := load(t, "testdata/smollm").Encode("caf\xe9", false); err == nil {
		t.Error("no error")
	}
}

func loadText(t *testing.T, text string) (*Tokenizer, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(dir)
}

const tinyModel = `"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]`

func TestLoadAcceptsBOMAndCRLF(t *testing.T) {
	tokenizer, err := loadText(t, "\ufeff{\r\n"+tinyModel+"}}\r\n")
	if err != nil {
		t.Fatal(err)
	}
	if got := encode(t, tokenizer, "aabb", true); !slices.Equal(got, []int32{0, 2, 1}) {
		t.Errorf("got %v", got)
	}
}

func TestLoadAddsTheTokensOfTheConfiguration(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		fileName: "{" + tinyModel + `}, "added_tokens": [{"id": 3, "content": "<old>"}]}`,
		configName: `{"added_tokens_decoder": {
			"3": {"content": "<old>", "special": true}, "10": {"content": "<y>"}, "4": {"content": "<x>"}}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tokenizer := load(t, dir)
	ids := encode(t, tokenizer, "<old>ab<x><y>", true)
	if text := tokenizer.Decode(ids, true); !slices.Equal(ids, []int32{3, 2, 4, 5}) || text != "ab <x> <y>" {
		t.Errorf("got %v, %q", ids, text)
	}
}

func TestLoadNamesWhatIsWrong(t *testing.T) {
	with := func(field string) string { return "{" + tinyModel + "}, " + field + "}" }
	split := func(regex string) string {
		return with(`"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "` + regex + `"}}`)
	}
	for want, text := range map[string]string{
		"Git LFS":                     "version https://git-lfs.github.com/spec/v1\n",
		"cut short":                   "{" + tinyModel,
		"no BPE model":                "{}",
		`model "Unigram"`:             `{"model": {"vocab": [["a", 0.5]], "type": "Unigram"}}`,
		`"dropout"`:                   "{" + tinyModel + `, "dropout": 0.1}}`,
		`"end_of_word_suffix"`:        "{" + tinyModel + `, "end_of_word_suffix": "</w>"}}`,
		`unk_token "?"`:               "{" + tinyModel + `, "unk_token": "?"}}`,
		`needs token "aa"`:            `{"model": {"vocab": {"a": 0}, "merges": [["a", "a"]]}}`,
		"not a pair":                  `{"model": {"vocab": {"a": 0}, "merges": [["a"]]}}`,
		"has id -1":                   `{"model": {"vocab": {"a": -1}, "merges": []}}`,
		"has id 2000000000":           with(`"added_tokens": [{"id": 2000000000, "content": "c"}]`),
		`version "2.0"`:               with(`"version": "2.0"`),
		`normalizer "Precompiled"`:    with(`"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}`),
		"pattern is empty":            with(`"normalizer": {"type": "Replace"}`),
		`pre-tokenizer "Whitespace"`:  with(`"pre_tokenizer": {"type": "Whitespace"}`),
		`processor "BertProcessing"`:  with(`"post_processor": {"type": "BertProcessing"}`),
		`decoder "WordPiece"`:         with(`"decoder": {"type": "WordPiece"}`),
		`decoder "Strip"`:             with(`"decoder": {"type": "Strip", "content": " ", "start": 1}`),
		"expression is not supported": split("(a"),
		`syntax "&&"`:                 split("[a-z&&[^b]]"),
		"adds id 9": with(`"post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [9]}},
			"single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}]}`),
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if _, err := Load(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("missing file: got %v", err)
	}
}
