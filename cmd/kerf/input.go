package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/textfile"
)

// prompts reads the batch file, the argument or standard input.
func (r *runCommand) prompts(ctx context.Context, c *console) ([]engine.Prompt, error) {
	if r.Batch != nil {
		if *r.Batch == "-" {
			return engine.ReadBatch(os.Stdin.Name())
		}
		return engine.ReadBatch(*r.Batch)
	}
	if r.Prompt != nil {
		return []engine.Prompt{{Text: *r.Prompt}}, engine.CheckPrompt(*r.Prompt)
	}
	if file, ok := c.in.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		c.say("Type the prompt, then Ctrl-D on a line of its own.")
	}
	// A read cannot be interrupted, so Ctrl-C leaves it behind.
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = readPrompt(c.in)
		done <- err
	}()
	select {
	case err := <-done:
		return []engine.Prompt{{Text: text}}, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// readPrompt gives the same prompt however an editor or echo ended the lines.
func readPrompt(in io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(in, engine.MaxPromptBytes+1))
	if err == nil {
		err = engine.CheckPrompt(string(data))
	}
	if err == nil {
		data, err = textfile.Decode(data)
	}
	if err != nil {
		return "", fmt.Errorf("standard input: %w", err)
	}
	text := strings.TrimSuffix(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n")
	return text, engine.CheckPrompt(text)
}

// loadText returns the tokenizer. Prompts that are all ids can do without, and
// then it may be nil.
func loadText(ctx context.Context, c *console, model *engine.Model, prompts []engine.Prompt) (*engine.Text, error) {
	text, err := model.Text(ctx)
	needed := slices.ContainsFunc(prompts, func(p engine.Prompt) bool { return p.Tokens == nil })
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err == nil || ctx.Err() != nil:
		return text, err
	case needed && missing:
		return nil, fmt.Errorf("%w; without a tokenizer, give token ids with --batch", err)
	case needed:
		return nil, err
	case !missing:
		c.say("The answers have no text: %v", err)
	}
	return nil, nil
}

func (r *runCommand) encode(text *engine.Text, prompt engine.Prompt) ([]int32, error) {
	switch {
	case prompt.Tokens != nil:
		return prompt.Tokens, nil
	case r.chats():
		return text.Chat(r.System, prompt.Text)
	}
	return text.Raw(prompt.Text)
}
