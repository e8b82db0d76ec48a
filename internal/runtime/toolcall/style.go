// Package toolcall finds the tool calls in a model's answer as it is generated.
package toolcall

import "strings"

// Style is a way in which a model writes its calls.
type Style string

// The styles.
const (
	// None takes everything as content.
	None Style = ""
	// Hermes is <tool_call>{"name": …, "arguments": {…}}</tool_call>, anywhere in the answer.
	Hermes Style = "hermes"
	// Llama is {"name": …, "parameters": {…}}, first in the answer or after <|python_tag|>. ";" joins several.
	Llama Style = "llama"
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
	case has("<function=") || has("<arg_key>"): // Hermes' tags, but around XML.
		return None
	case has(hermesOpen):
		return Hermes
	case has(pythonTag) || has("ipython") && has(`"parameters`):
		return Llama
	}
	return None
}

// Markers returns the texts that a parser must see. Some tokenizers have them as special tokens,
// so pass them to tokenizer.Stream's Keep.
func (s Style) Markers() []string {
	switch s {
	case Hermes:
		return []string{hermesOpen, hermesClose}
	case Llama:
		return []string{pythonTag}
	}
	return nil
}
