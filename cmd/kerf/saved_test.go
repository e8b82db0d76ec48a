package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// savedRun writes every kind of file that a run reads, each through save, and runs with them.
func savedRun(t *testing.T, save func(name, text string) string) outcome {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(llamaFolder)))
	must(t, os.CopyFS(dir, os.DirFS(adaptersFolder+"patterns")))
	files := map[string]string{
		"tokenizer.json":         tinyTokenizer(),
		"tokenizer_config.json":  "{\n\"added_tokens_decoder\": {\"28\": {\"content\": \"<go>\"}}\n}\n",
		"generation_config.json": "{\n\"repetition_penalty\": 1.5\n}\n",
		"plan.yaml":              "version: 1\nsink: 0\nrecent: 0\nkeys: int4\n",
		"batch.jsonl":            "{\"prompt\": \"<go>the cat sat on the mat\"}\n{\"prompt\": [5, 6]}\n",
	}
	for _, name := range []string{"config.json", "adapter_config.json"} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		files[name] = string(text)
	}
	for name, text := range files {
		writeFile(t, dir, name, save(name, text))
	}
	return kerf(t, "", runArgs(dir, "--json", "--max-tokens=3", "--adapter", dir,
		"--kv", filepath.Join(dir, "plan.yaml"), "--batch", filepath.Join(dir, "batch.jsonl"))...)
}

func TestFilesSavedOnWindowsGiveTheSameTokens(t *testing.T) {
	want := savedRun(t, func(_, text string) string { return text })
	if want.status != 0 {
		t.Fatal(want.log)
	}
	for _, encode := range []func(string) (string, error){
		unicode.UTF8BOM.NewEncoder().String, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
	} {
		got := savedRun(t, func(_, text string) string {
			text, err := encode(strings.NewReplacer("\n", " \r\n\r\n", ": ", ":\t").Replace(text))
			must(t, err)
			return text
		})
		if got.out != want.out {
			t.Errorf("got %s%s, want %s", got.out, got.log, want.out)
		}
	}
}

func TestEachFileNamesItsSlip(t *testing.T) {
	for _, file := range []string{"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "adapter_config.json", "batch.jsonl", "plan.yaml"} {
		got := savedRun(t, func(name, text string) string {
			if name == file {
				return "```\n" + text + "```\n"
			}
			return text
		})
		expectFailure(t, got, file+":")
		expectFailure(t, got, "this is a Markdown fence")
	}
	for text, want := range map[string]string{
		"[\n{\"prompt\": \"a\"}\n]":  "batch.jsonl:1: this is a JSON list",
		"{\n\"prompt\": \"a\"\n}":    "batch.jsonl:1: not valid JSON: it is cut short",
		`{"Prompt": "a"}`:            `did you mean "prompt"?`,
		"{\"prompt\": \"a\"},\n{}\n": "batch.jsonl:1: a comma follows the object",
	} {
		expectFailure(t, kerf(t, "", runArgs(llamaFolder, "--batch", writeFile(t, t.TempDir(), "batch.jsonl", text))...), want)
	}
}
