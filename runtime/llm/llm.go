// Package llm runs a language model inside a Go program. A prompt is token ids, and
// may bring embeddings of its own, such as those that a vision encoder made of an image.
package llm

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// ErrClosed ends the requests of a model that is closed.
var ErrClosed = errors.New("the model is closed")

// Options are those of `kerf serve` with the like names. Zero values are its defaults.
type Options struct {
	// Device is "cpu" or "cuda". The default is a GPU if there is one.
	Device string
	// KV names the format of the cache, and Weights that of the layers' matrices.
	KV, Weights string
	// MaxModelLen is the most tokens in a prompt with its answer.
	MaxModelLen int
	// KVMemory is the most bytes that the cache may take.
	KVMemory int64
}

// Model is a model on a device. It is safe for concurrent use: requests are batched, and
// those that start alike share their cache.
type Model struct {
	service *engine.Service
	stop    []int32
	close   func() error
	// text is nil if the model has no tokenizer, and noText then says so.
	text   *engine.Text
	noText error
}

// Open loads a model from a folder, or by its Hugging Face name. The context covers only the loading.
func Open(ctx context.Context, name string, options Options) (*Model, error) {
	opened, err := engine.Open(ctx, engine.Options{
		Model: name, Device: options.Device, KV: options.KV, Weights: options.Weights,
		Limits: batch.Limits{Context: options.MaxModelLen}, KVMemory: options.KVMemory, PrefixCache: true,
	})
	if err != nil {
		return nil, err
	}
	text, noText := opened.Text(ctx)
	if noText != nil && !errors.Is(noText, fs.ErrNotExist) {
		return nil, noText
	}
	started, err := opened.Start(ctx, nil)
	if err != nil {
		return nil, err
	}
	service := started.Serve(engine.ServiceOptions{})
	if err := service.Err(); err != nil {
		return nil, errors.Join(err, started.Close())
	}
	return &Model{service: service, stop: opened.Config.Stop, close: sync.OnceValue(started.Close), text: text, noText: noText}, nil
}

// Encode returns the ids of a text, in which special tokens may be written out. With framed it
// adds those that start a sequence, such as BOS. It fails for a model without a tokenizer.json.
func (m *Model) Encode(text string, framed bool) ([]int32, error) {
	if m.text == nil {
		return nil, m.noText
	}
	return m.text.Prompt(text, framed)
}

// Decode returns the text of ids, without special tokens. One token may be only part of a
// character. It fails for a model without a tokenizer.json.
func (m *Model) Decode(ids []int32) (string, error) {
	if m.text == nil {
		return "", m.noText
	}
	return m.text.Decode(ids, true), nil
}

// Close ends the requests under way, and frees the model's memory.
func (m *Model) Close() error { return m.close() }
