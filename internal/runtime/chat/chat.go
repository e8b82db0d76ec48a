// Package chat renders a conversation with a model's chat template, as transformers' apply_chat_template does.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ardanlabs/jinja"
)

// ErrNoTemplate reports a model that has no chat template, as base models do.
var ErrNoTemplate = errors.New("the model has no chat template")

// Message is one turn of a conversation. All of it is data: none is ever run as a template.
// The template sees the fields after Content only if they are not empty.
type Message struct {
	Role, Content string
	ToolCalls     []ToolCall
	// ToolCallID names the call that a tool's result answers.
	ToolCallID string
	Name       string
	// Reasoning is what the assistant thought before this.
	Reasoning string
}

// ToolCall is a call that the assistant made. Arguments is the text of a JSON object, or empty for none.
type ToolCall struct{ ID, Name, Arguments string }

// Options is what a template gets beside the messages.
type Options struct {
	// Tools is a JSON list of objects, as in OpenAI's API. An empty list is the same as none.
	Tools json.RawMessage
	// AddGenerationPrompt opens the assistant's next turn.
	AddGenerationPrompt bool
	// Variables is a JSON object of further values for the template, such as enable_thinking.
	Variables json.RawMessage
}

// Template is a compiled chat template. It is safe for concurrent use.
type Template struct {
	source        string
	compiled      *jinja.Template
	specialTokens map[string]string // bos_token and its like
	now           func() time.Time
	// toolUse, if there is one, renders the conversations that have tools.
	toolUse *Template
	// fault is why a tool_use template did not compile. Conversations without tools do not mind.
	fault error
}

func compile(source string, specialTokens map[string]string) (t *Template, err error) {
	defer recoverAsError(&err)
	prepared, err := prepare(source)
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(prepared)
	if err != nil {
		return nil, err
	}
	return &Template{source: source, compiled: compiled, specialTokens: specialTokens, now: time.Now}, nil
}

// Source returns the text of the template that renders conversations with tools.
func (t *Template) Source() string { return t.forTools().source }

func (t *Template) forTools() *Template {
	if t.toolUse != nil {
		return t.toolUse
	}
	return t
}

// Render returns the prompt for a conversation. An error is the conversation's fault, or the template's.
// The prompt holds its special tokens, so encode it without adding them again.
func (t *Template) Render(messages []Message, options Options) (string, error) {
	given, err := conversationValues(messages, options)
	if err != nil {
		return "", err
	}
	if !given["tools"].IsNone() {
		t = t.forTools()
	}
	if t.fault != nil {
		return "", t.fault
	}
	values := functions(t.now)
	for name, token := range t.specialTokens {
		values[name] = jinja.NewString(token)
	}
	maps.Copy(values, given)

	prompt, err := t.run(values)
	if err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	return prompt, nil
}

func (t *Template) run(values map[string]jinja.Value) (prompt string, err error) {
	defer recoverAsError(&err)
	return t.compiled.RenderValues(values)
}

// recoverAsError covers the library's unchecked type assertions, which a faulty template can reach.
func recoverAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("invalid operation: %v", cause)
	}
}
