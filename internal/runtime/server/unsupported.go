package server

import (
	"encoding/json"
	"reflect"
	"slices"
)

// lacking is a parameter that would change the answer, with the JSON values that do not, beside null.
type lacking struct {
	name    string
	neutral []string
}

func lacks(name string, neutral ...string) lacking { return lacking{name, neutral} }

var lackingInGeneration = []lacking{
	lacks("response_format", `{"type":"text"}`),
	lacks("suffix", `""`),
	lacks("functions", `[]`),
	lacks("function_call", `"none"`),
	lacks("modalities", `["text"]`),
	lacks("audio"),
	lacks("reasoning_effort", `"none"`),
	lacks("verbosity", `"medium"`),
	lacks("web_search_options"),

	lacks("structured_outputs", `{}`),
	lacks("guided_json"),
	lacks("guided_regex"),
	lacks("guided_choice"),
	lacks("guided_grammar"),
	lacks("structural_tag"),
	lacks("use_beam_search", `false`),
	lacks("length_penalty", `1`),
	lacks("min_tokens", `0`),
	lacks("allowed_token_ids"),
	lacks("bad_words", `[]`),
	lacks("logits_processors", `[]`),
	lacks("repetition_detection"),
	lacks("thinking_token_budget", `-1`),
	lacks("watermarking", `false`),
	lacks("truncate_prompt_tokens"),
	lacks("prompt_embeds"),
	lacks("multi_modal_data", `{}`),
	lacks("prompt_logprobs"),
	lacks("logprob_token_ids"),
	lacks("priority", `0`),
	lacks("kv_transfer_params", `{}`),
	lacks("ec_transfer_params", `{}`),
	lacks("vllm_xargs", `{}`),
}

var lackingInChat = []lacking{lacks("echo", `false`)}

var lackingInConversation = []lacking{
	lacks("chat_template"),
	lacks("continue_final_message", `false`),
	lacks("documents", `[]`),
}

var lackingInMessage = []lacking{lacks("audio"), lacks("images", `[]`), lacks("function_call")}

// A strict function promises arguments that fit its schema, which takes constrained decoding.
var lackingInFunction = []lacking{lacks("strict", `false`)}

func (o object) refuseAll(parameters []lacking) {
	for _, p := range parameters {
		switch {
		case !o.has(p.name), slices.ContainsFunc(p.neutral, func(neutral string) bool { return o.equals(p.name, neutral) }):
		case p.neutral == nil:
			o.refuse(unsupported(o.path+p.name, "is not supported; leave it out"))
		default:
			o.refuse(unsupported(o.path+p.name, "is supported only as %s", p.neutral[0]))
		}
	}
}

// equals compares a field with a short literal. One that is far longer is not worth decoding.
func (o object) equals(name, literal string) bool {
	const longest = 4096
	var got, want any
	return len(o.values[name]) <= longest && o.try(name, &got) && json.Unmarshal([]byte(literal), &want) == nil && reflect.DeepEqual(got, want)
}
