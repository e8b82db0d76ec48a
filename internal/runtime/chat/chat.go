// Package chat renders a conversation with a model's chat template, as transformers' apply_chat_template does.
package chat

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
)

// ErrNoTemplate reports a model that has no chat template, as base models do.
var ErrNoTemplate = errors.New("the model has no chat template")

// Message is one turn of a conversation. Its content is data: it is never run as a template.
type Message struct{ Role, Content string }

// Template is a compiled chat template. It is safe for concurrent use.
type Template struct {
	compiled      *jinja.Template
	specialTokens map[string]string // bos_token and its like
	now           func() time.Time
}

func compile(source string, specialTokens map[string]string) (t *Template, err error) {
	defer recoverAsError(&err)
	if source, err = prepare(source); err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	return &Template{compiled: compiled, specialTokens: specialTokens, now: time.Now}, nil
}

// Render returns the prompt for a conversation; addGenerationPrompt opens the assistant's next turn.
// The prompt holds its special tokens, so encode it without adding them again.
func (t *Template) Render(messages []Message, addGenerationPrompt bool) (string, error) {
	if len(messages) == 0 {
		return "", errors.New("a conversation needs at least one message")
	}
	values := functions(t.now)
	for name, token := range t.specialTokens {
		values[name] = jinja.NewString(token)
	}
	values["messages"] = messageList(messages)
	values["add_generation_prompt"] = jinja.NewBool(addGenerationPrompt)
	values["tools"], values["documents"] = jinja.None(), jinja.None()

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

// messageList builds dictionaries by hand, since their key order shows in tojson and in loops.
func messageList(messages []Message) jinja.Value {
	list := make([]jinja.Value, len(messages))
	for i, message := range messages {
		list[i] = jinja.NewDict()
		list[i].AsDict().Set("role", jinja.NewString(message.Role))
		list[i].AsDict().Set("content", jinja.NewString(message.Content))
	}
	return jinja.NewList(list)
}
