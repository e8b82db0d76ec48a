package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPromptsBecomeTokens(t *testing.T) {
	dir := tinyModel(t)
	for _, c := range []struct {
		stdin string
		args  []string
		want  []int32
	}{
		{"", []string{"b c", "--raw"}, []int32{1, 26, 2}},
		{"", []string{"b"}, []int32{20, 1, 27, 0}},
		{"", []string{"b", "--system", "c"}, []int32{18, 2, 27, 20, 1, 27, 0}},
		{"\ufeffb c\r\n", []string{"--raw"}, []int32{1, 26, 2}},
	} {
		got := jsonLines[result](t, kerf(t, c.stdin, runArgs(dir, append(c.args, "--json", "--max-tokens", "1")...)...))
		if !slices.Equal(got[0].PromptTokens, c.want) {
			t.Errorf("%+v gave %v", c, got[0].PromptTokens)
		}
	}
}

// writerFunc sees each write by itself.
type writerFunc func(text string)

func (w writerFunc) Write(data []byte) (int, error) {
	w(string(data))
	return len(data), nil
}

func TestTextStreamsAndMatchesJSON(t *testing.T) {
	dir := tinyModel(t)
	want := results(t, dir, "hello", "--max-tokens", "20")[0]
	if len(want.Tokens) != 20 || len(want.LogProbs) != 20 || want.FinishReason != "length" || want.Text != spell(want.Tokens) {
		t.Fatalf("got %+v", want)
	}
	var writes []string
	var log strings.Builder
	out := writerFunc(func(text string) { writes = append(writes, text) })
	execute(t.Context(), runArgs(dir, "hello", "--max-tokens", "20"), &console{out: out, log: &log})
	if strings.Join(writes, "") != want.Text+"\n" || len(writes) < len(want.Text) {
		t.Errorf("wrote %q, want %q a letter at a time", writes, want.Text)
	}
	if !strings.HasPrefix(log.String(), "8 prompt tokens and 20 generated on the CPU; prefill ") {
		t.Errorf("the summary is %q", log.String())
	}
}

func TestSequencesEnd(t *testing.T) {
	dir := tinyModel(t)
	free := results(t, dir, "hello", "--raw")[0]
	if len(free.Tokens) != 155 || free.FinishReason != "length" {
		t.Fatalf("%d tokens and %q, want the context filled", len(free.Tokens), free.FinishReason)
	}
	if got := results(t, dir, "hello", "--raw", "--max-model-len", "09")[0]; !slices.Equal(got.Tokens, free.Tokens[:4]) {
		t.Errorf("--max-model-len gave %v", got.Tokens)
	}
	stop := free.Tokens[5]
	at := slices.Index(free.Tokens, stop)
	writeFile(t, dir, "generation_config.json", fmt.Sprintf(`{"eos_token_id": [99, %d]}`, stop))
	got := results(t, dir, "hello", "--raw")[0]
	if !slices.Equal(got.Tokens, free.Tokens[:at+1]) || got.FinishReason != "stop" || got.Text != spell(free.Tokens[:at]) {
		t.Errorf("the stop token %d gave %+v", stop, got)
	}
	if diff := cmp.Diff(free, results(t, dir, "hello", "--raw", "--ignore-eos")[0]); diff != "" {
		t.Error(diff)
	}
}

func TestTemperature(t *testing.T) {
	dir := tinyModel(t)
	tokens := func(args ...string) []int32 {
		return results(t, dir, append(args, "hello", "--max-tokens", "30")...)[0].Tokens
	}
	greedy, warm := tokens(), tokens("--temperature", "0.8", "--seed", "1")
	writeFile(t, dir, "generation_config.json", `{"do_sample": true, "temperature": 0.8}`)
	if !slices.Equal(warm, tokens("--seed", "1")) || slices.Equal(warm, tokens("--seed", "2")) || slices.Equal(warm, greedy) {
		t.Error("sampling does not follow the generation config and the seed")
	}
	if !slices.Equal(greedy, tokens("--temperature", "0")) || !slices.Equal(greedy, tokens("--temperature", "1e-40")) {
		t.Error("a temperature of zero, or next to it, is not greedy")
	}
}

func TestSamplingFlags(t *testing.T) {
	dir := tinyModel(t)
	run := func(args ...string) result {
		return results(t, dir, append(args, "hello", "--raw", "--ignore-eos", "--max-tokens", "30", "--seed", "1")...)[0]
	}
	greedy := run("--top-logprobs", "3")
	for i, token := range greedy.Tokens {
		if top := greedy.TopLogProbs[i]; len(top) != 3 || top[0].Token != token || top[0].LogProb != greedy.LogProbs[i] || top[2].LogProb > top[1].LogProb {
			t.Fatalf("token %d has %v as its likeliest", token, top)
		}
	}
	for _, filter := range []string{"--top-k=1", "--top-p=1e-9", "--min-p=1"} {
		if !slices.Equal(greedy.Tokens, run("--temperature", "5", filter).Tokens) {
			t.Errorf("%s keeps more than the likeliest token", filter)
		}
	}
	distinct := func(r result) int { return len(slices.Compact(slices.Sorted(slices.Values(r.Tokens)))) }
	for _, penalty := range []string{"--repetition-penalty=3", "--presence-penalty=2", "--frequency-penalty=2"} {
		if got := run(penalty); distinct(got) <= distinct(greedy) {
			t.Errorf("%s gave %v, no more varied than %v", penalty, got.Tokens, greedy.Tokens)
		}
	}
	if log := kerf(t, "", runArgs(dir, "a", "--max-tokens", "1", "--top-p", "0.9")...).log; !strings.Contains(log, "give --temperature") {
		t.Errorf("a filter on a greedy draw logs %q", log)
	}
	warm := run("--temperature", "5")
	writeFile(t, dir, "generation_config.json", `{"do_sample": true, "temperature": 5, "top_k": 1}`)
	if !slices.Equal(greedy.Tokens, run().Tokens) || !slices.Equal(warm.Tokens, run("--top-k", "0").Tokens) {
		t.Error("the generation config's top_k is not the default")
	}
}

func TestResultsDoNotDependOnScheduling(t *testing.T) {
	dir := tinyModel(t)
	var lines strings.Builder
	for i, length := range []int{70, 1, 16, 33, 17, 50} {
		fmt.Fprintf(&lines, "{\"prompt\": %q}\n", strings.Repeat(letters[i:], 4)[:length])
	}
	file := writeFile(t, dir, "batch.jsonl", lines.String())
	plan := writeFile(t, dir, "plan.yaml", tieredPlan)
	for kv, memory := range map[string]string{"f16": "80KiB", "bf16": "80KiB", "vq4": "64KiB", "tq3/vq2": "64KiB", "f16/vq3": "96KiB", plan: "80KiB"} {
		run := func(args ...string) outcome {
			common := []string{"--batch", file, "--kv", kv, "--json", "--max-tokens", "40", "--temperature", "1", "--seed", "3"}
			return kerf(t, "", runArgs(dir, append(common, args...)...)...)
		}
		want, tight := run(), run("--kv-memory", memory)
		if len(jsonLines[result](t, want)) != 6 || !strings.Contains(tight.log, "preempted") {
			t.Errorf("--kv %s: %s%s", kv, want.log, tight.log)
		}
		for _, got := range []outcome{tight, run("--max-num-seqs", "1"), run("--max-num-batched-tokens", "7", "--threads", "1")} {
			if diff := cmp.Diff(want.out, got.out); diff != "" {
				t.Errorf("--kv %s: %s%s", kv, got.log, diff)
			}
		}
	}
}

func TestBatchAnswersKeepTheirOrder(t *testing.T) {
	dir := tinyModel(t)
	// The second prompt reaches the context first.
	file := writeFile(t, dir, "batch.jsonl", "\ufeff{\"prompt\": [1]}\r\n\r\ufeff {\"prompt\": \"bcdefg\"} ")
	got := results(t, dir, "--batch", file, "--max-model-len", "10")
	if len(got) != 2 || len(got[0].Tokens) != 9 || len(got[1].Tokens) != 4 {
		t.Fatalf("got %+v", got)
	}
	if plain := kerf(t, "", runArgs(dir, "--batch", file, "--max-model-len", "10")...); plain.out != got[0].Text+"\n"+got[1].Text+"\n" {
		t.Errorf("printed %q", plain.out)
	}
}

func TestTokenIDsNeedOnlyAConfig(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	args := []string{"--batch", writeFile(t, dir, "batch.jsonl", `{"prompt": [3, 4]}`), "--random-weights", "--max-tokens", "2"}
	got := results(t, dir, args...)[0]
	if plain := kerf(t, "", runArgs(dir, args...)...); got.Text != "" || plain.out != fmt.Sprintln(got.Tokens[0], got.Tokens[1]) {
		t.Errorf("got %+v and %q", got, plain.out)
	}
	expectFailure(t, kerf(t, "", runArgs(dir, "text", "--random-weights")...), "give token ids with --batch")
}

func TestBadArguments(t *testing.T) {
	dir := tinyModel(t)
	for want, args := range map[string][]string{
		"kerf: the prompt is empty":               {""},
		"standard input: the prompt is empty":     {},
		"it has 160 tokens, and a context of 160": {strings.Repeat("a", 160), "--raw"},
		"the limit is 16 MiB":                     {strings.Repeat("a", 16<<20+1)},
		"it has 70000 bytes of text":              {strings.Repeat("a", 70000)},
		"argument 5 is not valid UTF-8":           {"caf\xe9"},
		"temperature is NaN":                      {"a", "--temperature", "nan"},
		"top-k is -1":                             {"a", "--top-k=-1"},
		"top-p is 0;":                             {"a", "--top-p", "0"},
		"top-p is 90;":                            {"a", "--top-p", "90"},
		"min-p is NaN":                            {"a", "--min-p", "nan"},
		"repetition penalty is 0;":                {"a", "--repetition-penalty", "0"},
		"repetition penalty is -1;":               {"a", "--repetition-penalty=-1"},
		"presence penalty is 3;":                  {"a", "--presence-penalty", "3"},
		"frequency penalty is -Inf":               {"a", "--frequency-penalty=-inf"},
		"21 top log-probabilities":                {"a", "--json", "--top-logprobs", "21"},
		"--top-logprobs needs --json":             {"a", "--top-logprobs", "2"},
		"temperature is -1":                       {"a", "--temperature=-1"},
		"--max-tokens is 0":                       {"a", "--max-tokens", "0"},
		`no format is named "vq9"; the nearest is "vq4"; give one of`: {"a", "--kv", "f16/vq9"},
		"--kernels nowhere: not a folder written":                     {"a", "--kernels", "nowhere"},
		"--threads is -2":                           {"a", "--threads", "-2"},
		"--max-num-batched-tokens is 99999999":      {"a", "--max-num-batched-tokens", "99999999"},
		"the model's context is 160":                {"a", "--max-model-len", "161"},
		`"lots" is not a positive size`:             {"a", "--kv-memory", "lots"},
		"need at least 8.0 KiB of memory, and --kv": {"a", "--max-tokens", "1", "--kv-memory", "4KiB"},
		"--calibration: the file name is empty":     {"a", "--calibration", ""},
		"--kv is empty":                             {"a", "--kv", ""},
		"--kernels is empty":                        {"a", "--kernels", ""},
		"put -- before a prompt":                    {"- a list"},
		"--system: expected string":                 {"a", "--system", "--json"},
		`"-1" is not a whole number`:                {"a", "--seed", "-1"},
		"run `kerf calibrate`":                      {"a", "--kv", "pca32/vq4"},
		"not both":                                  {"a", "--batch", "file"},
		"--system needs the chat template":          {"a", "--raw", "--system", "b"},
		"unknown flag --beams":                      {"a", "--beams", "5"},
	} {
		expectFailure(t, kerf(t, "", runArgs(dir, args...)...), want)
	}
}

func TestBadBatchLinesAreNumbered(t *testing.T) {
	dir := tinyModel(t)
	for line, want := range map[string]string{
		`{"prompt": "a"`:                   "not valid JSON",
		`"a"`:                              "each line must be",
		`{}`:                               "each line must be",
		`{"prompt": null}`:                 "each line must be",
		`{"prompt": "a", "max_tokens": 3}`: `unknown field "max_tokens"`,
		`{"prompt": "a", "prompt": "b:"}`:  `a field is there twice`,
		`{"prompt": "a\ud83d"}`:            `a \u escape is half of a character`,
		`{"prompt": ""}`:                   "the prompt is empty",
		`{"prompt": []}`:                   "the prompt is empty",
		`{"prompt": [1, null]}`:            "null is not a token id",
		`{"prompt": [1.5]}`:                "1.5 is not a token id",
		`{"prompt": [28]}`:                 "token id 28 is out of range",
		`{"prompt": [-1]}`:                 "token id -1 is out of range",
		`{"prompt": [4294967297]}`:         "token id 4294967297 is out of range",
		`{"prompt": "` + strings.Repeat("a", 200) + `"}`: "the prompt is too long",
	} {
		file := writeFile(t, dir, "batch.jsonl", "{\"prompt\": [1]}\n\n"+line+"\n")
		expectFailure(t, kerf(t, "", runArgs(dir, "--batch", file)...), "batch.jsonl:3: "+want)
	}
	expectFailure(t, kerf(t, "", runArgs(dir, "--batch", writeFile(t, dir, "blank", "\n"))...), "holds no prompts")
	huge := writeFile(t, dir, "huge", strings.Repeat("{}\n", 1_000_001))
	expectFailure(t, kerf(t, "", runArgs(dir, "--batch", huge)...), "holds 1000001 prompts, and the limit is")
}

func TestBadModelFolders(t *testing.T) {
	edit := func(from, to string) func(string) {
		return func(dir string) { writeFile(t, dir, "config.json", strings.Replace(tinyConfig, from, to, 1)) }
	}
	for want, damage := range map[string]func(dir string){
		"truncated":              func(dir string) { must(t, os.Truncate(filepath.Join(dir, "model.safetensors"), 9000)) },
		"pass --raw":             func(dir string) { must(t, os.Remove(filepath.Join(dir, "chat_template.jinja"))) },
		"the config implies [97": edit("96", "97"),
		"model.layers.1.":        edit(`"num_hidden_layers": 2`, `"num_hidden_layers": 1`),
		"is missing":             edit(`"num_hidden_layers": 2`, `"num_hidden_layers": 3`),
		"is not valid JSON":      edit("}", ""),
	} {
		dir := tinyModel(t)
		damage(dir)
		expectFailure(t, kerf(t, "", runArgs(dir, "a")...), want)
	}
}

func TestAClosedPipeEndsQuietly(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	must(t, reader.Close())
	defer writer.Close()
	var log strings.Builder
	if status := execute(t.Context(), runArgs(tinyModel(t), "a"), &console{out: writer, log: &log}); status != 0 || log.Len() > 0 {
		t.Errorf("status %d and %q", status, log.String())
	}
}

func TestInterruptEndsGenerationAndReading(t *testing.T) {
	dir := tinyModel(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	silent, unused := io.Pipe()
	defer unused.Close()
	for _, args := range [][]string{runArgs(dir, "a"), runArgs(dir)} {
		var log strings.Builder
		c := &console{in: silent, out: writerFunc(func(string) { interrupt() }), log: &log}
		if status := execute(ctx, args, c); status != 130 || log.String() != "kerf: interrupted\n" {
			t.Errorf("%v gave status %d and %q", args, status, log.String())
		}
	}
}

func TestHelpSucceeds(t *testing.T) {
	if o := kerf(t, "", "run", "--help"); o.status != 0 || o.log != "" || !strings.Contains(o.out, "--kv-memory") {
		t.Errorf("got %+v", o)
	}
}

func TestVersionAndNoArgumentsSucceed(t *testing.T) {
	for want, args := range map[string][]string{"kerf ": {"--version"}, "Usage: kerf": {}} {
		if o := kerf(t, "", args...); o.status != 0 || !strings.HasPrefix(o.out, want) {
			t.Errorf("%v gave %+v", args, o)
		}
	}
}
