// Package llm runs a language model inside a Go program. A prompt is token ids, which Encode and
// EncodeChat make of text. It may bring embeddings of its own, such as a vision encoder's.
package llm

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/chat"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// ErrClosed ends the requests of a model that is closed.
var ErrClosed = errors.New("the model is closed")

// Options are those of `kerf serve` with the like names. Zero values are its defaults.
type Options struct {
	// Device is "cpu" or "cuda". The default is a GPU if there is one.
	Device string
	// KV is the cache's format, such as "vq4" or "vq4/vq3", or the path of a plan. The default is the exact cache.
	KV string
	// Calibration is a file from `kerf calibrate`, if the plan names none.
	Calibration string
	// Select is the most tokens of the cache that a generated token reads, and Evict the most that a
	// sequence keeps, which needs a calibration. Both default to the plan's, or else to all.
	Select, Evict int
	// Weights is the format of the layers' matrices, such as "int8". The default is the checkpoint's own.
	Weights string
	// Adapter is the folder of a PEFT LoRA adapter for all requests.
	Adapter string
	// Kernels lists folders from `kerfc build`, which come before the built-in kernels.
	Kernels []string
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
	// template reads the chat template when it is first needed.
	template func() (*chat.Template, error)
}

// Open loads a model from a folder, or by its Hugging Face name. The context covers only the loading.
func Open(ctx context.Context, name string, options Options) (*Model, error) {
	opened, err := engine.Open(ctx, engine.Options{
		Model: name, Device: options.Device, Weights: options.Weights, Adapter: options.Adapter, Kernels: options.Kernels,
		KV: options.KV, Calibration: options.Calibration, Select: unlessZero(options.Select), Evict: unlessZero(options.Evict),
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
	return &Model{
		service: service, stop: opened.Config.Stop, close: sync.OnceValue(started.Close),
		text: text, noText: noText, template: sync.OnceValues(text.Template),
	}, nil
}

func unlessZero(budget int) *int {
	if budget == 0 {
		return nil
	}
	return &budget
}

// Close ends the requests under way, and frees the model's memory.
func (m *Model) Close() error { return m.close() }
