package llm

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// Encode returns the ids of a text, in which special tokens may be written out. With framed it
// adds those that start a sequence, such as BOS. It fails for a model without a tokenizer.json.
func (m *Model) Encode(text string, framed bool) ([]int32, error) {
	if m.text == nil {
		return nil, m.noText
	}
	return m.text.Prompt(text, framed)
}

// Message is one turn of a conversation.
type Message struct {
	// Role is "system", "user" or "assistant".
	Role, Content string
}

// EncodeChat returns the ids of a conversation in the model's chat template, up to the start of the
// assistant's next turn. It fails for a model without a template or a tokenizer.json.
func (m *Model) EncodeChat(messages []Message) ([]int32, error) {
	if m.text == nil {
		return nil, m.noText
	}
	template, err := m.template()
	if err != nil {
		return nil, err
	}
	turns := make([]chat.Message, len(messages))
	for i, message := range messages {
		turns[i] = chat.Message{Role: message.Role, Content: message.Content}
	}
	text, err := template.Render(turns, chat.Options{AddGenerationPrompt: true})
	if err != nil {
		return nil, err
	}
	return m.text.Prompt(text, false)
}

// Decode returns the text of ids, without special tokens. One token may be only part of a
// character. It fails for a model without a tokenizer.json.
func (m *Model) Decode(ids []int32) (string, error) {
	if m.text == nil {
		return "", m.noText
	}
	return m.text.Decode(ids, true), nil
}

// speller returns what gives each token of a prompt's answer its Text, in turn.
func (m *Model) speller(prompt []int32) func(*engine.Output) string {
	if m.text == nil {
		return func(*engine.Output) string { return "" }
	}
	stream := m.text.NewStream(prompt)
	return func(o *engine.Output) (text string) {
		if o.Finish != batch.Stopped {
			text = stream.Next(o.Token)
		}
		if o.Finish != "" {
			text += stream.Flush()
		}
		return text
	}
}
