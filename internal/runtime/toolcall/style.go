// Package toolcall finds the tool calls in a model's answer as it is generated.
package toolcall

import "strings"

// Style is a way in which a model writes its calls. Its value is vLLM's name for it.
type Style string

// The styles.
const (
	// None takes everything as content.
	None Style = ""
	// Hermes is <tool_call>{"name": …, "arguments": {…}}</tool_call>, anywhere in the answer.
	Hermes Style = "hermes"
	// Llama is {"name": …, "parameters": {…}}, first in the answer or after <|python_tag|>. ";" joins several.
	Llama Style = "llama3_json"
	// QwenXML is <tool_call><function=f><parameter=key>value</parameter></function></tool_call>.
	QwenXML Style = "qwen3_xml"
	// GLM is <tool_call>f<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>.
	GLM Style = "glm45"
	// MiniMax is <minimax:tool_call><invoke name="f"><parameter name="key">value</parameter></invoke></minimax:tool_call>.
	MiniMax Style = "minimax_m2"
	// Gemma is <|tool_call>call:f{key:<|"|>text<|"|>}<tool_call|>.
	Gemma Style = "gemma4"
)

const (
	hermesOpen  = "<tool_call>"
	hermesClose = "</tool_call>"
	pythonTag   = "<|python_tag|>"
)

// Detect returns the style that a chat template teaches its model.
func Detect(source string) Style {
	has := func(text string) bool { return strings.Contains(source, text) }
	switch {
	case has(miniMaxOpen):
		return MiniMax
	case has(gemmaOpen) && has(gemmaQuote):
		return Gemma
	case has(hermesOpen) && has("<function="):
		return QwenXML
	case has(hermesOpen) && has("<arg_key>"):
		return GLM
	case has("<function="): // Other models have this tag too, in frames of their own.
		return None
	case has(hermesOpen):
		return Hermes
	case has(pythonTag) || has("ipython") && has(`"parameters`):
		return Llama
	}
	return None
}

// NeedsTypes reports whether a parser uses the request's Types.
func (s Style) NeedsTypes() bool { return grammars[s] != nil }

// Markers returns the texts that a parser must see. Some tokenizers have them as special tokens,
// so pass them to tokenizer.Stream's Keep.
func (s Style) Markers() []string {
	switch {
	case s == Hermes:
		return []string{hermesOpen, hermesClose}
	case s == Llama:
		return []string{pythonTag}
	case grammars[s] != nil:
		return grammars[s].tags()
	}
	return nil
}
