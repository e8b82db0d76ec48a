package server

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func quoted(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

// cutAtStop is the reference: the shortest start of the text that ends in a stop string, less the longest such.
func cutAtStop(text string, stops []string, keep bool) (kept string, stopped bool) {
	for end := range len(text) + 1 {
		for start := range end {
			if !slices.Contains(stops, text[start:end]) {
				continue
			}
			if keep {
				start = end
			}
			return text[:start], true
		}
	}
	return text, false
}

func TestStreamsAgreeWithPlainRepliesAndTheReference(t *testing.T) {
	s, random := start(t), rand.New(rand.NewPCG(1, 2))
	// a, b, ab, the two bytes of é, and a with the first of those.
	const bias = `{"97": 100, "98": 100, "256": 100, "195": 100, "169": 100, "257": 100}`
	stopped := 0
	for seed := range 150 {
		common := fmt.Sprintf(`"prompt": "x", "seed": %d, "temperature": 3, "max_tokens": 24, "logit_bias": %s, "return_token_ids": true`, seed, bias)
		free := s.post(textPath, `{%s}`, common).Choices[0]
		expectEqual(t, "text", free.Text, s.Text.Decode(free.TokenIDs, true))

		stops, keep := make([]string, 1+random.IntN(3)), random.IntN(4) == 0
		for i := range stops {
			for range 1 + random.IntN(4) {
				stops[i] += []string{"a", "b", "é"}[random.IntN(3)]
			}
		}
		common += fmt.Sprintf(`, "stop": %s, "include_stop_str_in_output": %t, "logprobs": 1`, quoted(stops), keep)
		plain := s.post(textPath, `{%s}`, common)
		streamed, err := s.stream(`{%s, "stream": true, "stream_options": {"include_usage": true}}`, common).rest()
		must(t, err)
		expectEqual(t, "stream", streamed, plain)

		c := plain.Choices[0]
		want, cut := cutAtStop(free.Text, stops, keep)
		if c.Text != want || cut != (c.Finish == "stop") || cut != (c.StopReason != nil) {
			t.Fatalf("%q with stops %q gives %+v, want %q", free.Text, stops, c, want)
		}
		if last := len(c.TokenIDs) - 1; cut && last >= 0 && c.Logprobs.Offsets[last] >= len([]rune(want)) {
			t.Errorf("%q with stops %q reports a token of the stop string: %q", free.Text, stops, c.Logprobs.Tokens)
		}
		if cut {
			stopped++
		}
	}
	if stopped < 30 || stopped > 120 {
		t.Errorf("%d answers stopped, so one of the two outcomes is hardly tested", stopped)
	}
}

func TestStopTokens(t *testing.T) {
	s, say := startScripted(t)
	for _, c := range []struct {
		fields, text, finish string
		reason               any
	}{
		{`"stop": null`, "one", "stop", nil},
		{`"ignore_eos": true`, "onetwo", "length", nil},
		{`"ignore_eos": true, "skip_special_tokens": false`, "one<end>two", "length", nil},
		{`"ignore_eos": true, "stop_token_ids": [119]`, "onet", "stop", 119.0},
		{`"stop": ["", "ne"]`, "o", "stop", "ne"},
		{`"stop": "nest"`, "one", "stop", nil},
	} {
		say("one<end>two")
		got := s.post(textPath, `{"prompt": "x", "max_tokens": 7, %s}`, c.fields).Choices[0]
		expectEqual(t, c.fields, got, wireChoice{Text: c.text, Finish: c.finish, StopReason: c.reason})
	}
}

func TestEchoScoresThePromptAsGenerationDid(t *testing.T) {
	s := start(t)
	made := s.post(textPath, `{"prompt": "é<end>", "max_tokens": 40, "logprobs": 2, "echo": true, "temperature": 1, "seed": 3,
		"logit_bias": {"120": 100, "121": 100}}`).Choices[0]
	reply := s.post(textPath, `{"prompt": %s, "max_tokens": 0, "logprobs": 2, "echo": true}`, quoted(made.Text))
	scored := reply.Choices[0]
	if scored.Text != made.Text || !strings.HasPrefix(made.Text, "é<end>") || scored.Finish != "length" || reply.Usage.Completion != 0 {
		t.Fatalf("got %+v after %+v", scored, made)
	}
	if diff := cmp.Diff(made.Logprobs, scored.Logprobs, cmpopts.EquateApprox(0, 1e-5)); diff != "" {
		t.Error(diff)
	}
	l := scored.Logprobs
	expectEqual(t, "offsets", l.Offsets[:5], []int{0, 0, 1, 6, 7})
	if len(l.Tokens) != 43 || l.Values[0] != nil || l.Top[0] != nil || l.Top[9][l.Tokens[9]] != *l.Values[9] {
		t.Errorf("got %+v", l)
	}
	full := s.post(textPath, `{"prompt": [%s, [104]], "max_tokens": 0, "echo": true}`, repeated("120", tinyContext))
	expectEqual(t, "echo of ids that fill the context", full.Choices[0].Text, strings.Repeat("x", tinyContext))
}

func TestSamplingParametersReachTheEngine(t *testing.T) {
	s := start(t)
	ids := func(fields string) []int32 {
		return s.post(textPath, `{"prompt": "hello", "max_tokens": 60, "ignore_eos": true, "return_token_ids": true, %s}`, fields).Choices[0].TokenIDs
	}
	greedy := ids(`"temperature": null`)
	for _, fields := range []string{`"temperature": 1, "top_k": 1`, `"temperature": 1, "min_p": 1`, `"temperature": 1, "top_p": 1e-9`, `"top_k": -1`} {
		expectEqual(t, fields, ids(fields), greedy)
	}
	for _, fields := range []string{`"temperature": 1`, `"presence_penalty": -2`, `"frequency_penalty": -2`, `"repetition_penalty": 0.1`} {
		if slices.Equal(ids(fields), greedy) {
			t.Errorf("%s changes nothing", fields)
		}
	}
	if slices.Equal(ids(`"temperature": 1`), ids(`"temperature": 1`)) {
		t.Error("two requests with no seed have one answer")
	}
}

func TestContinuousUsage(t *testing.T) {
	stream := start(t).stream(`{"prompt": "hi", "max_tokens": 3, "ignore_eos": true, "stream": true,
		"stream_options": {"include_usage": true, "continuous_usage_stats": true}}`)
	defer stream.Close()
	for _, want := range [][]int{{1, 2, 1}, {1, 2, 2}, {1, 2, 3}, {0, 2, 3}} {
		event, err := stream.next()
		must(t, err)
		expectEqual(t, "choices and tokens", []int{len(event.Choices), event.Usage.Prompt, event.Usage.Completion}, want)
	}
}

func TestTokenizeAndDetokenize(t *testing.T) {
	s := start(t)
	for _, c := range [][3]string{
		{"/tokenize", `{"prompt": "ab <end>", "return_token_strs": true}`, `{"count":3,"max_model_len":512,"tokens":[256,32,258],"token_strs":["ab","Ġ","<end>"]}`},
		{"/tokenize", `{"prompt": ""}`, `{"count":0,"max_model_len":512,"tokens":[],"token_strs":null}`},
		{"/tokenize", `{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}], "add_generation_prompt": false}`,
			`{"count":9,"max_model_len":512,"tokens":[117,115,101,114,58,97,10,98,258],"token_strs":null}`},
		{"/detokenize", `{"model": "alias", "tokens": [257, 169, 258, 195]}`, `{"prompt":"aé<end>�"}`},
	} {
		_, got := s.call(http.MethodPost, c[0], c[1])
		expectEqual(t, c[1], got, c[2]+"\n")
	}
}

func TestTokenIDsNeedNoTokenizer(t *testing.T) {
	s := start(t, func(set *setup) { set.noText = true })
	got, err := s.stream(`{"prompt": [1, 2], "max_tokens": 2, "logit_bias": {"7": 100}, "logprobs": 0, "echo": true, "stream": true}`).rest()
	must(t, err)
	expectEqual(t, "tokens", got.Choices[0].Logprobs.Tokens, []string{"token_id:1", "token_id:2", "token_id:7", "token_id:7"})
	for _, c := range [][3]string{
		{textPath, `{"prompt": "a"}`, "prompt"},
		{textPath, `{"prompt": [1], "stop": "a"}`, "stop"},
		{chatPath, `{"messages": [{"role": "user", "content": "a"}]}`, "messages"},
		{"/tokenize", `{"prompt": "a"}`, "prompt"},
		{"/detokenize", `{"tokens": [1]}`, "tokens"},
	} {
		s.refused(http.MethodPost, c[0], c[1], http.StatusBadRequest, "unsupported_parameter", c[2])
	}
}
