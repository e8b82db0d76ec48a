package server

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/kerf/kerf/internal/runtime/access"
	"github.com/kerf/kerf/internal/runtime/toolcall"
)

// official is OpenAI's client. go.mod keeps an early v3, since later ones have five times the code to compile.
func (s *site) official(key string) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey(key), option.WithMaxRetries(0), option.WithHTTPClient(s.client)))
}

// chatBothWays returns a chat's plain reply, and its stream as the client adds it up.
func chatBothWays(t *testing.T, s *site, params openai.ChatCompletionNewParams, before func()) []*openai.ChatCompletion {
	t.Helper()
	before()
	plain, err := s.official("none").Chat.Completions.New(t.Context(), params)
	must(t, err)
	before()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := s.official("none").Chat.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	var sum openai.ChatCompletionAccumulator
	for stream.Next() {
		if !sum.AddChunk(stream.Current()) {
			t.Fatalf("the client rejects %s", stream.Current().RawJSON())
		}
	}
	must(t, stream.Err())
	return []*openai.ChatCompletion{plain, &sum.ChatCompletion}
}

func TestOfficialClientChats(t *testing.T) {
	s, say := startScripted(t)
	const prompt, answer = "system:Be brief.<end>user:Hi<end>assistant:", "Olé ☃"
	params := openai.ChatCompletionNewParams{
		Model: "alias", Logprobs: openai.Bool(true), TopLogprobs: openai.Int(3), MaxCompletionTokens: openai.Int(50),
		Messages: []openai.ChatCompletionMessageParamUnion{
			openai.DeveloperMessage("Be brief."),
			openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.TextContentPart("Hi")}),
		},
	}
	promptTokens, err := s.Text.Encode(prompt, false)
	must(t, err)
	for _, reply := range chatBothWays(t, s, params, func() { say(answer) }) {
		c, u := reply.Choices[0], reply.Usage
		if c.Message.Content != answer || c.Message.Role != "assistant" || c.FinishReason != "stop" || reply.Model != "org/tiny" {
			t.Errorf("got %+v", c)
		}
		if u.PromptTokens != int64(len(promptTokens)) || u.CompletionTokens != int64(len(answer)+1) || u.TotalTokens != u.PromptTokens+u.CompletionTokens {
			t.Errorf("usage is %+v", u)
		}
		var spelled []byte
		for _, place := range c.Logprobs.Content {
			for _, b := range place.Bytes {
				spelled = append(spelled, byte(b))
			}
			if len(place.TopLogprobs) != 3 || place.Logprob >= 0 || place.TopLogprobs[0].Logprob < place.TopLogprobs[2].Logprob {
				t.Errorf("got %+v", place)
			}
		}
		if string(spelled) != answer+"<end>" {
			t.Errorf("the bytes spell %q", spelled)
		}
	}
}

func TestOfficialClientCallsTools(t *testing.T) {
	s, say := startScripted(t)
	const answer = `Looking.<tool_call>{"name": "weather", "arguments": {"city": "Århus"}}</tool_call><tool_call>{"name": "time", "arguments": {}}</tool_call>`
	params := openai.ChatCompletionNewParams{
		Model: "org/tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Rain?")},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "weather"})},
	}
	check := func(content, finish string, want ...string) *openai.ChatCompletion {
		t.Helper()
		replies := chatBothWays(t, s, params, func() { say(answer) })
		for _, reply := range replies {
			c := reply.Choices[0]
			var got []string
			ids := map[string]bool{"": true}
			for _, call := range c.Message.ToolCalls {
				got, ids[call.ID] = append(got, call.Type+" "+call.Function.Name+call.Function.Arguments), true
			}
			if !slices.Equal(got, want) || len(ids) != len(want)+1 || c.Message.Content != content || c.FinishReason != finish {
				t.Errorf("got %q, %q and %q", c.Message.Content, got, c.FinishReason)
			}
		}
		return replies[0]
	}
	const weather = `function weather{"city": "Århus"}`
	check("Looking.", "tool_calls", weather, "function time{}")
	params.ParallelToolCalls = openai.Bool(false)
	called := check("Looking.", "tool_calls", weather).Choices[0].Message

	params.Messages = append(params.Messages, called.ToParam(), openai.ToolMessage("wet", called.ToolCalls[0].ID))
	params.ToolChoice.OfAuto = openai.String("none")
	check(`Looking.{"name": "weather", "arguments": {"city": "Århus"}}{"name": "time", "arguments": {}}`, "stop")
}

func TestTheToolsSchemasTypeTaggedArguments(t *testing.T) {
	s, say := startScripted(t, func(set *setup) { set.toolStyle = toolcall.GLM })
	schema := openai.FunctionParameters{"properties": map[string]any{"zip": map[string]string{"type": "string"}, "days": map[string]string{"type": "integer"}}}
	params := openai.ChatCompletionNewParams{
		Model: "org/tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Rain?")},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "weather", Parameters: schema})},
	}
	const answer = "Looking.\n<tool_call>weather<arg_key>zip</arg_key><arg_value>8000</arg_value><arg_key>days</arg_key><arg_value>3</arg_value></tool_call>"
	for _, reply := range chatBothWays(t, s, params, func() { say(answer) }) {
		c := reply.Choices[0]
		if calls := c.Message.ToolCalls; c.Message.Content != "Looking." || c.FinishReason != "tool_calls" ||
			len(calls) != 1 || calls[0].Function.Name != "weather" || calls[0].Function.Arguments != `{"zip":"8000","days":3}` {
			t.Errorf("got %+v", c)
		}
	}
}

func TestGemmasThinkingIsNotContent(t *testing.T) {
	s, say := startScripted(t, func(set *setup) { set.toolStyle = toolcall.Gemma })
	params := openai.ChatCompletionNewParams{
		Model: "org/tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Rain?")},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "look"})},
	}
	const answer = "<|channel>thought\nNot <|tool_call>call:guess{}<tool_call|>.<channel|><|tool_call>call:look{}<tool_call|>"
	replies := chatBothWays(t, s, params, func() { say(answer) })
	for _, reply := range replies {
		if m := reply.Choices[0].Message; m.Content != "" || len(m.ToolCalls) != 1 || m.ToolCalls[0].Function.Name != "look" {
			t.Errorf("got %+v", m)
		}
	}
	var raw struct{ Reasoning string }
	must(t, json.Unmarshal([]byte(replies[0].Choices[0].Message.RawJSON()), &raw))
	if raw.Reasoning != "Not <|tool_call>call:guess{}<tool_call|>." {
		t.Errorf("the reasoning is %q", raw.Reasoning)
	}

	tokens := func(fields string) string {
		_, reply := s.call(http.MethodPost, "/tokenize", `{"messages": [{"role": "assistant", `+fields+`}]}`)
		return reply
	}
	for _, name := range []string{"reasoning", "reasoning_content"} {
		if got, want := tokens(`"`+name+`": "hm"`), tokens(`"content": "hmhm"`); got != want || !strings.Contains(got, "104,109,104,109") {
			t.Errorf("with %s, the template gave %s", name, got)
		}
	}
}

func TestOfficialClientCompletes(t *testing.T) {
	s := start(t)
	client := s.official("none")
	params := openai.CompletionNewParams{
		Model: "org/tiny", N: openai.Int(2), Seed: openai.Int(-5), Temperature: openai.Float(1), MaxTokens: openai.Int(6),
		LogitBias: map[string]int64{"120": 100, "121": 100, "122": 100}, FrequencyPenalty: openai.Float(1),
	}
	params.Prompt.OfArrayOfStrings = []string{"hi", "yo"}
	reply, err := client.Completions.New(t.Context(), params)
	must(t, err)
	params.Prompt = openai.CompletionNewParamsPromptUnion{OfArrayOfTokenArrays: [][]int64{{'h', 'i'}, {'y', 'o'}}}
	stream := client.Completions.NewStreaming(t.Context(), params)
	defer stream.Close()
	streamed := make([]string, 4)
	for stream.Next() {
		c := stream.Current().Choices[0]
		streamed[c.Index] += c.Text
	}
	must(t, stream.Err())
	for i, c := range reply.Choices {
		if len(c.Text) != 6 || c.Text != streamed[i] || c.Index != int64(i) || c.FinishReason != "length" {
			t.Errorf("choice %d is %+v, and streamed %q", i, c, streamed[i])
		}
	}
	if u := reply.Usage; len(reply.Choices) != 4 || streamed[0] == streamed[1] || u.PromptTokens != 4 || u.CompletionTokens != 24 {
		t.Errorf("got %q with %+v", streamed, u)
	}
}

func TestOfficialClientListsModelsAndReadsErrors(t *testing.T) {
	t.Setenv(access.APIKeyVariable, "the-key")
	s := start(t)
	client := s.official("the-key")
	models, err := client.Models.List(t.Context())
	must(t, err)
	model, err := client.Models.Get(t.Context(), "org/tiny")
	must(t, err)
	if len(models.Data) != 2 || models.Data[0].ID != "org/tiny" || model.ID != "org/tiny" {
		t.Errorf("got %+v and %+v", models.Data, model)
	}
	expect := func(err error, status int, code string) {
		t.Helper()
		if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != status || e.Code != code || e.Message == "" {
			t.Errorf("got %v, want %d %s", err, status, code)
		}
	}
	_, err = client.Models.Get(t.Context(), "other")
	expect(err, http.StatusNotFound, "model_not_found")
	_, err = s.official("another-key").Models.List(t.Context())
	expect(err, http.StatusUnauthorized, "invalid_api_key")
	s.refused(http.MethodPost, "/tokenize", `{"prompt": "a"}`, http.StatusUnauthorized, "invalid_api_key", "")
	for _, path := range []string{"/health", "/metrics"} {
		if status, _ := s.call(http.MethodGet, path, ""); status != http.StatusOK {
			t.Errorf("%s gives %d with no key", path, status)
		}
	}
}
