package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/tokenizer"
)

// MaxPromptBytes is the most text in one prompt.
const MaxPromptBytes = 16 << 20

// Text has a few bytes a token. Far past that, a prompt is refused without the
// seconds that tokenizing it would take.
const (
	promptBytesPerToken = 32
	minPromptLimit      = 64 << 10
)

// Text is a model's tokenizer, and the way to its chat template.
type Text struct {
	*tokenizer.Tokenizer
	dir     string
	context int
}

// Text loads the model's tokenizer.
func (m *Model) Text(ctx context.Context) (*Text, error) {
	dir, err := m.fetch(ctx, hub.Tokenizer)
	if err != nil {
		return nil, err
	}
	loaded, err := tokenizer.Load(dir)
	if err != nil {
		return nil, err
	}
	return &Text{Tokenizer: loaded, dir: dir, context: m.Context()}, nil
}

// CheckPrompt refuses a text that is empty or past MaxPromptBytes.
func CheckPrompt(text string) error {
	switch {
	case text == "":
		return batch.ErrEmpty
	case len(text) > MaxPromptBytes:
		return fmt.Errorf("%w: the limit is %d MiB of text", batch.ErrTooLong, MaxPromptBytes>>20)
	}
	return nil
}

// Raw returns the ids of a text to continue, framed as the tokenizer says.
func (t *Text) Raw(prompt string) ([]int32, error) { return t.Prompt(prompt, true) }

// Prompt is Encode, but quickly refuses a text that is far too long for the context.
func (t *Text) Prompt(text string, addSpecial bool) ([]int32, error) {
	if err := t.checkSize(text); err != nil {
		return nil, err
	}
	return t.Encode(text, addSpecial)
}

// Template loads the model's chat template.
func (t *Text) Template() (*chat.Template, error) { return chat.Load(t.dir) }

func (t *Text) checkSize(text string) error {
	if limit := max(minPromptLimit, promptBytesPerToken*t.context); len(text) > limit {
		return fmt.Errorf("%w: it has %d bytes of text, and a context of %d tokens allows %d",
			batch.ErrTooLong, len(text), t.context, limit)
	}
	return nil
}

// Chat returns the ids of a user's turn, up to the start of the answer. An empty
// system message leaves the template its own.
func (t *Text) Chat(system, prompt string) ([]int32, error) {
	if err := t.checkSize(system + prompt); err != nil {
		return nil, err
	}
	template, err := t.Template()
	if errors.Is(err, chat.ErrNoTemplate) {
		return nil, fmt.Errorf("%w; pass --raw to continue the prompt as it is", err)
	}
	if err != nil {
		return nil, err
	}
	messages := []chat.Message{{Role: "system", Content: system}, {Role: "user", Content: prompt}}
	if system == "" {
		messages = messages[1:]
	}
	rendered, err := template.Render(messages, chat.Options{AddGenerationPrompt: true})
	if err != nil {
		return nil, err
	}
	return t.Encode(rendered, false)
}
