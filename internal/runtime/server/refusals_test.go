package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const hello = `"messages": [{"role": "user", "content": "hi"}]`

func repeated(item string, count int) string {
	return "[" + strings.Repeat(item+",", count-1) + item + "]"
}

func TestBadParametersAreRefusedByName(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		path, code string
		// cases maps fields that override a good request's to the parameter at fault.
		cases map[string]string
	}{
		{textPath, "invalid_value", map[string]string{
			`"prompt": null`: "prompt", `"prompt": ""`: "prompt", `"prompt": []`: "prompt", `"prompt": [[]]`: "prompt",
			`"prompt": [1, null]`: "prompt", `"prompt": [261]`: "prompt", `"prompt": [-1]`: "prompt", `"prompt": [4294967297]`: "prompt",
			`"prompt": [1, "a"]`: "prompt", `"prompt": ["a", null]`: "prompt", `"prompt": [[1], null]`: "prompt", `"prompt": [1.5]`: "prompt",
			`"n": 0`: "n", `"n": 65`: "n", `"n": 64, "prompt": ["a", "b", "c"]`: "prompt",
			`"max_tokens": 0`: "max_tokens", `"max_tokens": -1`: "max_tokens", `"max_tokens": 1e30`: "max_tokens",
			`"temperature": 1e999`: "temperature", `"temperature": -1`: "temperature", `"temperature": "1"`: "temperature",
			`"top_p": 0`: "top_p", `"top_p": 1e-60`: "top_p", `"top_k": -2`: "top_k", `"min_p": 2`: "min_p",
			`"repetition_penalty": 0`: "repetition_penalty", `"presence_penalty": 3`: "presence_penalty",
			`"seed": 18446744073709551616`: "seed", `"logprobs": 21`: "logprobs", `"logprobs": true`: "logprobs",
			`"logit_bias": {"261": 1}`: "logit_bias", `"logit_bias": {"a": 1}`: "logit_bias", `"logit_bias": {"1": 101}`: "logit_bias.1",
			`"stop": 1`: "stop", `"stop": ` + repeated(`"a"`, maxStops+1): "stop", `"stop": "` + strings.Repeat("a", maxStopBytes+1) + `"`: "stop",
			`"stop_token_ids": ` + repeated("1", maxStopTokens+1): "stop_token_ids",
			`"stop_token_ids": [261]`:                             "stop_token_ids", `"cache_salt": ""`: "cache_salt", `"stream": 1`: "stream",
			`"stream_options": {"include_usage": "yes"}`: "stream_options.include_usage",
		}},
		{textPath, "context_length_exceeded", map[string]string{
			`"prompt": [[1], ` + repeated("1", tinyContext+1) + `]`: "prompt",
			`"max_tokens": 511`: "max_tokens", `"prompt": ` + repeated("1", tinyContext): "prompt", `"prompt": "` + strings.Repeat("x", 1<<17) + `"`: "prompt",
		}},
		{textPath, "unsupported_parameter", map[string]string{
			`"suffix": "x"`: "suffix", `"best_of": 2`: "best_of", `"min_tokens": 1`: "min_tokens", `"guided_regex": "a"`: "guided_regex",
			`"multi_modal_data": {"image": "AA=="}`: "multi_modal_data",
		}},
		{chatPath, "invalid_value", map[string]string{
			`"messages": []`: "messages", `"messages": "hi"`: "messages", `"messages": [null]`: "messages[0].role",
			`"messages": [{"role": "king", "content": ""}]`: "messages[0].role", `"messages": [{"role": "user"}]`: "messages[0].content",
			`"messages": [{"role": "user", "content": 1}]`: "messages[0].content",
			`"top_logprobs": 1`:                            "top_logprobs", `"max_completion_tokens": 0`: "max_completion_tokens",
			`"tools": [{"type": "function", "function": {}}]`: "tools[0].function.name",
		}},
		{chatPath, "unsupported_parameter", map[string]string{
			`"response_format": {"type": "json_object"}`: "response_format", `"tool_choice": "required"`: "tool_choice",
			`"tool_choice": {"type": "function", "function": {"name": "f"}}`: "tool_choice", `"echo": true`: "echo",
			`"tools": [{"type": "custom"}]`: "tools[0].type", `"tools": [{"function": {"name": "f", "strict": true}}]`: "tools[0].function.strict",
			`"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]`: "messages[0].content[0].type",
			`"messages": [{"role": "user", "content": "hi", "images": ["AA=="]}]`:                                "messages[0].images",
		}},
	} {
		for fields, param := range c.cases {
			s.refused(http.MethodPost, c.path, fmt.Sprintf(`{"prompt": "hi", %s, %s}`, hello, fields), http.StatusBadRequest, c.code, param)
		}
	}
}

func TestBadRequestsHaveOpenAIsErrors(t *testing.T) {
	s := start(t)
	for _, body := range []string{
		"", "null", "[]", "1", `{"prompt": "a"} x`, `{"prompt": NaN}`, "{\"prompt\": \"\xff\"}", `{"prompt": "a\`,
		`{"prompt": "a", "x": ` + strings.Repeat("[", maxDepth) + strings.Repeat("]", maxDepth) + "}",
		`{"prompt": "a", "x": ` + repeated("{}", maxItems) + "}",
	} {
		s.refused(http.MethodPost, textPath, body, http.StatusBadRequest, "invalid_json", "")
	}
	s.refused(http.MethodPost, textPath, strings.Repeat(" ", 1<<20+1), http.StatusRequestEntityTooLarge, "body_too_large", "")
	s.refused(http.MethodPost, textPath, `{"model": "other", "prompt": "a"}`, http.StatusNotFound, "model_not_found", "model")
	s.refused(http.MethodGet, "/v1/embeddings", "", http.StatusNotFound, "unknown_url", "")
	s.refused(http.MethodGet, chatPath, "", http.StatusMethodNotAllowed, "method_not_allowed", "")
	s.refused(http.MethodPost, "/health", "", http.StatusMethodNotAllowed, "method_not_allowed", "")
}

func TestHarmlessSpellingsGiveTheSameAnswer(t *testing.T) {
	s := start(t)
	const plain = `"prompt": "a�", "max_tokens": 8, "return_token_ids": true`
	want := s.post(textPath, `{%s}`, plain).Choices
	bodies := []string{
		"\ufeff\r\n{" + plain + "}\r\n",
		`{"prompt": "x", "max_tokens": 1, ` + plain + `}`,
		`{` + plain + `, "prompt": "a\ud83d", "max_tokens": 8.0, "Max_Tokens": 1}`,
		`{` + plain + `, "user": "anyone", "store": true, "metadata": {"[": "\\"}, "best_of": 1, "seed": 18446744073709551615, "stop": [ ], "n": null}`,
	}
	for _, p := range lackingInGeneration {
		for _, value := range append(p.neutral, "null") {
			bodies = append(bodies, fmt.Sprintf(`{%s, %q: %s}`, plain, p.name, value))
		}
	}
	for _, body := range bodies {
		expectEqual(t, body, s.post(textPath, "%s", body).Choices, want)
	}
}

func TestNoOddValueBreaksTheServer(t *testing.T) {
	s := start(t)
	values := []string{
		"null", "true", "0", "-0.0", "-1", "1e-45", "1e999", "-1e999", "2147483648", "9223372036854775808", "0.5", `""`, `"\ud800\u0000{{"`,
		"[]", "[null]", "[[]]", "[{}]", `[""]`, "{}", `{"": null}`, `{"messages": 1e999}`, `[{"function": {"name": "f", "arguments": "{"}}]`,
	}
	names := strings.Fields(`model prompt messages tokens n max_tokens temperature top_p top_k min_p repetition_penalty frequency_penalty seed stop
		stop_token_ids logit_bias logprobs top_logprobs echo stream_options cache_salt user tools tool_choice chat_template_kwargs`)
	var fields []string
	for _, value := range values {
		for _, name := range names {
			fields = append(fields, fmt.Sprintf("%q: %s", name, value))
		}
		for _, name := range []string{"role", "content", "tool_calls", "name", "reasoning"} {
			fields = append(fields, fmt.Sprintf(`"messages": [{"role": "assistant", %q: %s}]`, name, value))
		}
	}
	for _, field := range fields {
		for _, path := range []string{textPath, chatPath, "/tokenize", "/detokenize"} {
			body := fmt.Sprintf(`{"tokens": [1], "max_completion_tokens": 1, "prompt": "a", %s}`, field)
			if path == chatPath {
				body = fmt.Sprintf(`{"max_completion_tokens": 1, %s, %s}`, hello, field)
			}
			status, text := s.call(http.MethodPost, path, body)
			if !slices.Contains([]int{200, 400, 404}, status) || !json.Valid([]byte(text)) {
				t.Errorf("%s %s: status %d: %s", path, body, status, text)
			}
		}
	}
	s.awaitIdle()
	must(t, s.Service.Err())
}

func TestAHugeReplyIsRefused(t *testing.T) {
	s := start(t, func(set *setup) { set.limits.Sequences = 512 })
	body := fmt.Sprintf(`{"prompt": %s, "n": 64, "max_tokens": 500, "logprobs": 20}`, repeated(`"a"`, 8))
	s.refused(http.MethodPost, textPath, body, http.StatusBadRequest, "invalid_value", "logprobs")
}

func TestALongListIsRefusedAtItsFirstBadElement(t *testing.T) {
	const length = 100_000
	s := start(t)
	nulls, ones := strings.Repeat(",null", length), strings.Repeat(",1", length)
	for _, c := range []struct{ path, fields, code, param string }{
		{chatPath, `"messages": [1` + ones + `]`, "invalid_value", "messages"},
		{chatPath, `"messages": [{}` + nulls + `]`, "invalid_value", "messages[0].role"},
		{chatPath, `"messages": [{"role": "user", "content": [{}` + nulls + `]}]`, "invalid_value", "messages[0].content[0].type"},
		{chatPath, `"messages": [{"role": "assistant", "tool_calls": [{}` + nulls + `]}]`, "invalid_value", "messages[0].tool_calls[0].function"},
		{chatPath, `"tools": [{}` + nulls + `]`, "invalid_value", "tools[0].function"},
		{chatPath, `"modalities": [1` + ones + `]`, "unsupported_parameter", "modalities"},
		{textPath, `"stop": ["a"` + ones + `]`, "invalid_value", "stop"},
		{textPath, `"prompt": ["a"` + ones + `]`, "invalid_value", "prompt"},
		{textPath, `"prompt": [[1]` + ones + `]`, "invalid_value", "prompt"},
		{textPath, `"prompt": ` + repeated("[1]", length), "invalid_value", "prompt"},
	} {
		body := fmt.Sprintf(`{"prompt": "hi", %s, %s}`, hello, c.fields)
		allocations := testing.AllocsPerRun(1, func() { s.refused(http.MethodPost, c.path, body, http.StatusBadRequest, c.code, c.param) })
		if allocations > length/10 {
			t.Errorf("refusing %.60s took %v allocations", c.fields, allocations)
		}
	}
}

func TestAnEchoOfFewButLongTokensIsRefused(t *testing.T) {
	g := generation{settings: settings{echo: true, choices: 128}, prompts: []prompt{{text: strings.Repeat(" ", 1<<20), tokens: make([]int32, 1<<13)}}}
	if err := g.checkReplySize(g.requests(), 1<<17); err == nil || asFailure(err).param != "echo" {
		t.Errorf("128 MiB of echo gives %v", err)
	}
	g.prompts[0].text = g.prompts[0].text[:1<<16]
	must(t, g.checkReplySize(g.requests(), 1<<17))
}
